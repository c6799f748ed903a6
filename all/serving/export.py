"""A policy as a file that needs neither this library nor its run's folder: ONNX, C or a `torch.export` program."""

import builtins
import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium.vector.utils import batch_space
from torch import Tensor
from torch.export import ExportedProgram

from all.core import InputError, StateArray
from all.core.errors import choose
from all.core.extras import optional
from all.core.random import forked_random, random_state
from all.core.spaces import space_tree
from all.core.tree import Tree, tree_leaves, tree_map, tree_paths
from all.datasets import Schema
from all.drivers.learner import Learner
from all.policies.layout import ActionLayout
from all.presets.run_preset import RunPreset
from all.serving.c_files import c_files, header_beside
from all.serving.c_network import FlatPolicy, as_c
from all.serving.columns import described, with_columns, with_words
from all.serving.inspection import READINGS
from all.serving.prediction import TrainedAgent
from all.serving.readings import NO_RANGE
from all.serving.standalone import StandalonePolicy
from all.storage.files import write_atomically, writing_to

OPSET = 20  # the first with GELU
CHECKED_STEPS = 4
_log = logging.getLogger("all")


def export(
    preset: RunPreset, learner: Learner, masked: bool, path: Path, by_name: bool = False, outputs: Sequence[str] = ()
) -> None:
    """The file is written only once the traced policy has given the greedy actions of `predict`."""
    outputs = [choose("--outputs", name, READINGS) for name in outputs]
    sampled = getattr(learner, "acts_by_sampling", False)
    suffix = _require_writable(path)
    if suffix == ".c":
        _require_fit_for_c(preset, sampled, by_name, outputs)
    try:
        with forked_random(0), torch.no_grad(), _quietly():
            policy = _standalone(preset, learner, masked)
            program = _traced(policy)
            _require_same_actions(program.module(check_guards=False), policy, replace(preset, schema=None), learner)
            schema = preset.schema if preset.schema and not preset.schema.has_environment else None
            if sampled or outputs:
                policy = StandalonePolicy(preset, learner, masked, sampled, outputs).eval()
            if (outer := with_columns(policy, schema, by_name)) is not policy or sampled or outputs:
                program = _traced(outer)
            if suffix == ".c":
                files = _as_c(outer, policy, replace(preset, schema=schema), path)
            elif suffix == ".onnx":
                files = {path: _as_onnx(program, policy, preset, schema, by_name)}
            else:
                files = {path: _as_pt2(program, schema)}
    except Exception as error:  # users' networks and bodies can fail to trace in any way
        raise InputError(f"this {preset.name} policy cannot be exported: {_reason(error)}") from error
    for file, content in files.items():
        with writing_to(file):
            write_atomically(file, content)


def _require_writable(path: Path) -> str:
    """Returns the file's kind."""
    suffix = path.suffix.casefold()
    if suffix not in (".onnx", ".pt2", ".c"):
        raise InputError(f"cannot export to {path}: its name must end in .onnx, .pt2 or .c")
    if suffix == ".onnx":
        optional("onnxscript", "onnx")
    if suffix == ".c":
        header_beside(path)
        for module in ("onnxscript", "emx_onnx_cgen"):
            optional(module, "c")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    return suffix


def _require_fit_for_c(preset: RunPreset, sampled: bool, by_name: bool, outputs: Sequence[str]) -> None:
    if by_name or outputs:
        raise InputError(f"C takes and gives flat arrays, so {'--by-name' if by_name else '--outputs'} cannot apply")
    if sampled:
        raise InputError(
            "this policy samples its actions, and C draws no random numbers. --greedy exports its best ones; "
            "score those first, with all eval --greedy"
        )
    if preset.trained_range is None:
        _log.warning("policy_step cannot tell an unseen reading, since %s.", NO_RANGE)


def _as_c(outer: Any, policy: StandalonePolicy, preset: RunPreset, path: Path) -> dict[Path, bytes]:
    policy.requires_finite = False
    flat = FlatPolicy(outer, policy, preset.policy_space)
    program = torch.export.export(flat, flat.example_inputs(1))
    converted: Any = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    return c_files(path, as_c(converted.model_proto), flat, preset)


def _standalone(preset: RunPreset, learner: Learner, masked: bool) -> StandalonePolicy:
    policy = StandalonePolicy(preset, learner, masked).eval()
    before = _random_streams()
    policy(*policy.example_inputs(2))
    if _random_streams() != before:
        raise InputError("its actions are not deterministic: it draws random numbers even for its best action")
    for body in policy.bodies:
        body.require_unchanged()
    return policy


def _random_streams() -> Tree:
    return tree_map(lambda leaf: leaf.tolist() if isinstance(leaf, Tensor) else leaf, random_state())


def _traced(policy: Any) -> ExportedProgram:
    inputs, shapes, batch = policy.example_inputs(2), torch.export.ShapesCollection(), torch.export.Dim("batch")
    for leaf in tree_leaves(inputs):
        shapes[leaf] = {0: batch}
    plain_len = len

    def symbolic_len(value: Any) -> Any:
        """Python's own makes an `int` of the batch size, and so would fix it in the graph."""
        return value.shape[0] if isinstance(value, (Tensor, StateArray)) and value.shape else plain_len(value)

    def forward(observation: Tree, *others: Tensor) -> Any:
        with mock.patch.object(builtins, "len", symbolic_len):
            return type(policy).forward(policy, observation, *others)

    with mock.patch.object(policy, "forward", forward):
        return torch.export.export(policy, inputs, dynamic_shapes=shapes.dynamic_shapes(policy, inputs))


def _require_same_actions(exported: Any, policy: StandalonePolicy, preset: RunPreset, learner: Learner) -> None:
    """Tracing silently freezes Python state, so compare the trace with `predict`."""
    agent = TrainedAgent(preset, learner)
    for rows in (1, 5):
        observations, state, memory = _observations(preset, policy, rows), None, policy.example_inputs(rows)[1:]
        _require_independent_of_rewards(preset, policy, observations)
        for observation in observations:
            expected, state = agent.predict(
                tree_map(Tensor.numpy, observation), state, memory[0] if policy.takes_mask else None, deterministic=True
            )
            actions = exported(observation, *memory)
            if policy.takes_state:
                actions, memory = actions[0], (*memory[:-1], actions[1])
            for ours, theirs in zip(tree_leaves(actions), tree_leaves(expected), strict=True):
                if not np.allclose(ours.numpy(), theirs, rtol=1e-4, atol=1e-4):
                    raise InputError("its actions depend on Python state that changes from call to call")


def _observations(preset: RunPreset, policy: StandalonePolicy, rows: int) -> list[Tree]:
    space = batch_space(copy.deepcopy(preset.policy_space), rows)
    space.seed(0)

    def draw() -> Tree:
        observation = tree_map(lambda dtype, drawn: torch.tensor(drawn).to(dtype), policy.input_dtypes, space.sample())
        if policy.observes_mask:
            observation["action_mask"] = tree_map(torch.ones_like, observation["action_mask"])
        return observation

    return [draw() for _ in range(CHECKED_STEPS)]


def _require_independent_of_rewards(preset: RunPreset, policy: StandalonePolicy, observations: list[Tree]) -> None:
    """A body may change rewards, but not show them to its agent."""
    if not policy.bodies:
        return
    rows, seen = len(tree_leaves(observations[0])[0]), []
    actions = ActionLayout(preset.action_space).random(rows)

    def act(states: StateArray) -> Tree:
        seen.append(tree_map(Tensor.tolist, states.observation))
        return actions

    for rewards in ([0.0] * CHECKED_STEPS, np.linspace(-2, 2, CHECKED_STEPS).tolist()):
        agent = replace(preset.bodies, frame_stack=1).wrap(SimpleNamespace(act=act), preset.environment, fires=False)
        agent = preset.with_past(agent)
        for observation, reward in zip(observations, rewards, strict=True):
            agent.act(StateArray({"observation": observation}, (rows,), reward=reward))
    if seen[:CHECKED_STEPS] != seen[CHECKED_STEPS:]:
        raise InputError("a body shows rewards to the agent, and an exported policy is given none")


def _as_pt2(program: ExportedProgram, schema: Schema | None) -> bytes:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # these hold this machine's paths
    if any(set(str(key)) & set("'\"") for path, _ in tree_paths(program.example_inputs) for key in path):
        program.example_inputs = None  # loading would write their keys, unescaped, into the source of a check
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"columns": described(schema)} if schema else None)
    return file.getvalue()


def _as_onnx(
    program: ExportedProgram, policy: StandalonePolicy, preset: RunPreset, schema: Schema | None, by_name: bool
) -> bytes:
    others, outputs = [], _names("action", space_tree(preset.action_space))
    if policy.takes_mask:
        others.append("action_mask")
    if policy.takes_state:
        others.append("state")
        outputs.append("next_state")
    observations = space_tree(preset.policy_space)
    inputs = _names("observation", observations)
    if isinstance(observations, dict):
        keys = [name.removeprefix("observation.") for name in inputs]
        inputs = [name if key in others + outputs else key for name, key in zip(inputs, keys, strict=True)]
    if schema and by_name:
        inputs = [each.name for each in schema.observations]
        outputs = [each.name for each in schema.actions]
        # A column may itself be called `state`.
        others = [f"policy_{name}" if name in inputs + outputs else name for name in others]
        outputs += [f"next_{others[-1]}"] if policy.takes_state else []
    converted: Any = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    graph = converted.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()  # these hold this machine's paths
    for index, value in enumerate(value for node in graph for value in node.outputs):
        value.name = f"/{index}"  # so that no key of an observation clashes with one
    for value, name in zip([*graph.inputs, *graph.outputs], [*inputs, *others, *outputs, *policy.outputs], strict=True):
        value.name, value.shape = name, value.shape.copy()
        value.shape[0] = "batch"
    model = converted.model_proto
    if schema:
        with_words(model, schema, by_name)
        model.metadata_props.add(key="columns", value=described(schema))
    return model.SerializeToString()


def _names(root: str, tree: Tree) -> list[str]:
    return [".".join(map(str, (root, *path))) for path, _ in tree_paths(tree)]


@contextmanager
def _quietly() -> Iterator[None]:
    """torch's exporters talk about their own workings, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _reason(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    while error.__cause__ is not None:
        error = error.__cause__
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        return "a network or a body branches in Python on a tensor's values"
    cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    return f"a network or a body cannot be traced ({cause:.220})"
