"""All that `predict` does, as one module of tensor operations."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from all.core import InputError, StateArray
from all.core.imports import import_object
from all.core.padding import empty_row, marks_in
from all.core.spaces import all_choices, choices, lowest, space_tree, tensor_dtype
from all.core.tree import Tree, tree_at, tree_leaves, tree_like, tree_map, tree_paths
from all.drivers.learner import Learner
from all.memory.batch import network_inputs
from all.parts.task import example_observation
from all.presets.run_preset import RunPreset
from all.serving.inspection import READINGS
from all.serving.traced_bodies import TracedBody, where_started


class StandalonePolicy(nn.Module):
    """`(observation[, action_mask][, state])` gives `action`, or `(action, next_state)`, followed by the
    `outputs` asked for. All are batch first.

    `state` concatenates the last action under `--max-change`, running averages, the memory of bodies, stacked frames
    and recurrent hidden states. A row of zeros starts an episode, so a caller needs to know nothing but its width.
    """

    def __init__(
        self, preset: RunPreset, learner: Learner, masked: bool, sampled: bool = False, outputs: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.sampled, self.outputs, self._past = sampled, outputs, preset.past
        self.requires_finite = True  # unless its caller sees to that
        if not isinstance(learner, Learner):
            raise InputError("each of its players has a policy of its own; --share-policy trains one")
        if getattr(preset.environment, "raw_frames", False):
            raise InputError("its --raw-frames bodies press buttons and skip frames; train with the preset atari")
        if "values" in outputs and preset.policy_space is not preset.observation_space:
            raise InputError("its values need what only the critic sees")
        self._learner, self._frames = learner, preset.bodies.frame_stack
        self._observations, self._actions = space_tree(preset.policy_space), space_tree(preset.action_space)
        self.bodies = [TracedBody(import_object(body)(SimpleNamespace())) for body in reversed(preset.bodies.body)]
        self.choices = sum(all_choices(preset.action_space))
        is_observed = isinstance(self._observations, dict) and "action_mask" in self._observations
        self.observes_mask = bool(self.choices) and is_observed
        self.takes_mask = bool(self.choices) and masked and not is_observed
        self._example = example_observation(preset.policy_space)
        self._offsets = {path: values.tolist() for path, values in preset.offsets.by_path.items()}
        self.has_offsets = bool(self._offsets)
        self.input_dtypes = tree_like(
            self._observations,
            [input_dtype(leaf, path in self._offsets) for path, leaf in tree_paths(self._observations)],
        )
        with _NetworksUsed(learner) as used:
            self._layout = self._step(*self._example_inputs(2), None)[1]
        self.networks = used  # critics are left out, unless acting uses them
        self._widths = [math.prod(leaf.shape[1:]) for leaf in tree_leaves(self._layout)]
        self.takes_state = len(self._widths) > 1  # one only tells that an episode has started
        if self.takes_state:
            self.register_buffer("initial_state", torch.zeros(1, sum(self._widths)))

    def example_inputs(self, rows: int) -> tuple[Tree, ...]:
        observation, mask = self._example_inputs(rows)
        inputs = [observation]
        if self.takes_mask:
            inputs.append(mask)
        if self.takes_state:
            inputs.append(torch.zeros(rows, sum(self._widths)))
        return tuple(inputs)

    def forward(self, observation: Tree, *others: Tensor) -> Any:
        mask = others[0] if self.takes_mask else None
        if not self.takes_state:
            actions, _, readings = self._step(observation, mask, None)
            return (actions, *readings) if readings else actions
        parts = zip(others[-1].split(self._widths, 1), tree_leaves(self._layout), strict=True)
        memory = [part.reshape(-1, *like.shape[1:]).to(like.dtype, copy=True) for part, like in parts]
        actions, memory, readings = self._step(observation, mask, tree_like(self._layout, memory))
        columns = zip(tree_leaves(memory), self._widths, strict=True)
        return actions, torch.cat([leaf.reshape(-1, width).float() for leaf, width in columns], 1), *readings

    def _example_inputs(self, rows: int) -> tuple[Tree, Any]:
        observation = tree_map(
            lambda dtype, leaf: torch.stack([leaf] * rows).to(dtype), self.input_dtypes, self._example
        )
        return observation, torch.ones(rows, self.choices, dtype=torch.bool) if self.takes_mask else None

    def _step(self, observation: Tree, mask: Tensor | None, memory: Tree) -> tuple[Tree, Tree, list[Tensor]]:
        leaves = [self._read(path, space, tree_at(observation, path)) for path, space in tree_paths(self._observations)]
        observation = tree_like(self._observations, leaves)
        mask = self._flat_mask(observation["action_mask"]) if self.observes_mask else mask
        fields = {"observation": observation, **({} if mask is None else {"action_mask": mask.bool()})}
        states = StateArray(fields, tree_leaves(observation)[0].shape[:1])
        before = memory or {}
        after: dict[str, Tree] = {"started": torch.ones(states.shape, dtype=torch.bool)}
        started: Any = before.get("started")

        readings: list[Tensor] = []

        def choose(states: StateArray) -> Tree:
            readings.extend(READINGS[name](self._learner, states) for name in self.outputs)
            return self._learner.sample_actions(states) if self.sampled else self._learner.exploit(states)

        def ask(states: StateArray, depth: int = 0) -> Tree:
            if depth < len(self.bodies):
                key = f"body {depth}"
                actions, after[key] = self.bodies[depth].act(
                    states, lambda inner: ask(inner, depth + 1), before.get(key), started
                )
                return actions
            inputs = network_inputs(states)
            if self._frames > 1:
                inputs["observation"], after["frames"] = self._stacked(states, before.get("frames"), started)
            core_states = self._learner.core_states
            if not core_states:
                return choose(StateArray(inputs, states.shape))
            actions, hidden = core_states.read(choose, {**inputs, "hidden": before.get("hidden", {})})
            after["hidden"] = core_states.with_actions(hidden, actions)
            return actions

        if self._past:
            shown, remembered = self._past.shown(observation, before.get("past", {}))
            actions, remembered = self._past.taken(ask(states.update("observation", shown)), remembered)
            after = {"past": remembered, **after}
        else:
            actions = ask(states)
        return tree_map(_in_own_units, self._actions, actions), after, readings

    def _read(self, path: tuple[Any, ...], space: Any, values: Tensor) -> Tensor:
        """What `StateReader` gives."""
        if marks_in(path):
            values = _with_padding_as_trained(values, space)
        if path in self._offsets:
            values = values - torch.tensor(self._offsets[path], dtype=values.dtype)
        values = values.to(_torch_dtype(tensor_dtype(space)))
        if self.requires_finite and values.dtype.is_floating_point:
            # A graph cannot raise an error, but an index that is out of range stops the call.
            faults = torch.where(values.abs() < math.inf, 0.0, 1.0).reshape(-1, math.prod(space.shape)).sum(1)
            values = values + torch.zeros(1).index_select(0, faults.long()).reshape(-1, *[1] * len(space.shape))
        return values

    def _stacked(self, states: StateArray, earlier: Tree, started: Tensor) -> tuple[Tree, Tree]:
        """What `FrameStack` gives, and all of it but the oldest frame."""
        frames = tree_map(lambda leaf: leaf if leaf.ndim > 1 else leaf.unsqueeze(1), states.observation)
        filled = tree_map(lambda leaf: torch.cat([leaf] * (self._frames - 1), 1), frames)
        earlier = filled if earlier is None else where_started(started, earlier, filled)
        stack = tree_map(lambda old, new: torch.cat([old, new], 1), earlier, frames)
        return stack, tree_map(lambda whole, new: whole[:, new.shape[1] :], stack, frames)

    def _flat_mask(self, mask: Tree) -> Tensor:
        """A mask laid out as a nested action space is read by its keys."""
        if isinstance(mask, (dict, tuple)) and isinstance(self._actions, (dict, tuple)):
            mask = tuple(tree_at(mask, path) for path, leaf in tree_paths(self._actions) if choices(leaf))
        return torch.cat([leaf.reshape(leaf.shape[0], -1).bool() for leaf in tree_leaves(mask)], 1)


class _NetworksUsed:
    """While entered, gathers the networks that are called, as a whole or in part."""

    def __init__(self, learner: Learner) -> None:
        self._networks, self._used = learner.networks(), nn.ModuleDict()

    def __enter__(self) -> nn.ModuleDict:
        self._hooks = [
            layer.register_forward_hook(lambda *_, name=name: self._used.add_module(name, self._networks[name]))
            for name, network in self._networks.items()
            for layer in network.modules()
            if layer is network or list(layer.parameters(recurse=False))  # not scalers, which networks share
        ]
        return self._used

    def __exit__(self, *exception: object) -> None:
        for hook in self._hooks:
            hook.remove()


def _with_padding_as_trained(table: Tensor, space: Box) -> Tensor:
    """Averages and stacked frames keep what a row held while it was padding."""
    first = torch.cat([torch.zeros_like(table[:, :1, :1]), table[:, :1, 1:]], 2)
    padding = torch.where(table[:, :1, :1] > 0, first, torch.tensor(empty_row(space), dtype=table.dtype))
    return torch.where(table[:, :, :1] > 0, table, padding)


def input_dtype(space: Any, has_offset: bool = False) -> torch.dtype:
    """The space's own, so that observations pass as they come; but networks see float32."""
    return _torch_dtype(space.dtype) if space.dtype.kind != "f" else torch.float64 if has_offset else torch.float32


def _torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def _in_own_units(space: Any, actions: Tensor) -> Tensor:
    """What `ActionWriter` gives."""
    actions, dtype = actions.reshape(-1, *space.shape), _torch_dtype(space.dtype)
    if not isinstance(space, Box):
        return (actions + torch.tensor(lowest(space))).to(dtype)
    exact = torch.float64 if dtype == torch.float64 else torch.float32
    actions = (actions if dtype.is_floating_point else actions.round()).to(exact)
    low, high = (torch.tensor(bound, dtype=exact) for bound in (space.low, space.high))
    return actions.maximum(low).minimum(high).to(dtype)
