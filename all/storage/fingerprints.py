"""Notices that a run's networks, factories or data are no longer those that it began with.

Source text is not compared, so a comment, or a fix inside a simulator, changes nothing here.
"""

import contextlib
import functools
import hashlib
import inspect
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn

from all.core import InputError, StateArray
from all.core.imports import is_users, reference_to
from all.core.random import forked_random
from all.core.spaces import choices, lowest, space_tree, tensor_dtype
from all.core.tree import tree_map
from all.datasets import Dataset
from all.environments.names import spec_of
from all.environments.source import Source
from all.presets.run_preset import RunPreset
from all.presets.team import TeamPreset
from all.storage.record import UNRECORDED, recordable

WAY_ON = "Undo that, or continue anyway with --allow-changes (allow_changes=True)"


def identities(objects: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each input that config.json cannot spell out."""
    found = {}
    for name in ("env", "wrapper", "env_kwargs", "dataset"):
        value = objects.get(name)
        if isinstance(value, Source):
            value = None if value.reference else value.given
        elif name == "dataset" and isinstance(value, str):
            value = Path(value) if Path(value).exists() else None
        elif name == "env_kwargs" and value and recordable(value) is value:
            value = json.dumps(value, sort_keys=True).encode()  # as it will come back
        elif name == "wrapper" and all(reference_to(each) for each in value or ()):
            value = None
        if value is not None and not isinstance(value, str):
            digest = hashlib.sha256()
            for word in _words(value):
                digest.update(word if isinstance(word, bytes) else repr(word).encode())
            found[name] = digest.hexdigest()[:16]
    return found


def computations(preset: RunPreset) -> dict[str, Any]:
    """Each network's kinds of layer, and its output for fixed weights and inputs. Only for users' code."""
    preset = preset.for_seat(0) if isinstance(preset, TeamPreset) else preset
    if not (is_users(preset.agent_type) or preset.hyperparameters["model"] or preset.bodies.body):
        return {}
    with forked_random(preset.run.seed), torch.no_grad():
        learner = preset.with_run(device="cpu", compile="off", precision="float32").learner()
        found: dict[str, Any] = {}
        for name, network in learner.networks().items():
            kinds = {type(layer).__name__ for layer in network.modules() if not list(layer.children())}
            found[name] = {"layers": sorted(kinds & set(dir(nn))), "gives": []}
            for number, weight in enumerate(network.parameters()):
                draws = np.random.RandomState(number).standard_normal(tuple(weight.shape))
                weight.copy_(torch.as_tensor(draws / max(weight[:1].numel() if weight.ndim else 1, 1) ** 0.5))
            for layer in network.modules():
                if not type(layer).__module__.startswith("all."):
                    layer.register_forward_hook(functools.partial(_note, found[name]))
        for wrap, space in ((preset.wrap, preset.observation_space), (_bare, preset.task().observation_space)):
            with contextlib.suppress(Exception):  # a user's body may need more than an observation
                _act_twice(wrap(learner.for_evaluation(), noops=False), space)
                break
    return found


def require_same_inputs(stored: Mapping[str, str], now: Mapping[str, str]) -> None:
    for name in stored.keys() & now.keys():
        if stored[name] != now[name]:
            note = "; the run keeps the data that it began with" if name == "dataset" else ""
            raise InputError(f"this run's {name} is not the one that it began with. {WAY_ON}{note}")


def require_same_computations(stored: Mapping[str, Any], now: Mapping[str, Any], layers_too: bool, code: str) -> None:
    for name in [name for name in stored if name in now]:
        old, new = (np.array(each[name]["gives"]) for each in (stored, now))
        differs = old.size and old.shape == new.shape and np.abs(old - new).max() > 1e-2 * np.abs(old).max() + 1e-6
        if differs or (layers_too and stored[name]["layers"] != now[name]["layers"]):
            raise InputError(f"the network {name} no longer computes what was saved: {code} has changed. {WAY_ON}")


def own_code(record: Mapping[str, Any]) -> str:
    settings = record["settings"]
    named = {"model": settings.get("model"), "body": " ".join(settings.get("body", ()))}
    named["agent"] = record["agent"] if ":" in record["agent"] or record["agent"] == UNRECORDED else ""
    return " or ".join(f"its {role} {name.replace(UNRECORDED, '')}".strip() for role, name in named.items() if name)


def _act_twice(agent: Any, space: gymnasium.Space) -> None:
    random = np.random.RandomState(0)
    for _ in range(2):
        agent.act(StateArray({"observation": tree_map(lambda leaf: _inputs(leaf, random), space_tree(space))}, (2,)))


def _bare(agent: Any, noops: bool) -> Any:
    return agent


def _note(entry: dict[str, Any], layer: nn.Module, inputs: Any, output: Any) -> None:
    """Keeps a random projection of the output of the layer that runs last."""
    if isinstance(output, torch.Tensor) and output.numel() and output.isfinite().all():
        values = output.double().flatten().numpy()
        mixed = np.random.RandomState(0).standard_normal((4, len(values))) @ values / len(values) ** 0.5
        entry["gives"] = [float(f"{each:.5g}") for each in mixed]


def _inputs(leaf: Any, random: np.random.RandomState) -> torch.Tensor:
    shape = (2, *leaf.shape)
    if choices(leaf):
        values = lowest(leaf) + random.random_sample(shape) * np.reshape(choices(leaf), leaf.shape) // 1
    else:
        spread = random.standard_normal(shape) if leaf.dtype.kind == "f" else random.randint(256, size=shape)
        values = np.clip(spread, leaf.low, leaf.high)
    return torch.from_numpy(np.asarray(values).astype(tensor_dtype(leaf)))


def _words(value: Any, depth: int = 0) -> Iterator[Any]:
    """What tells `value` from another, and is the same in every process."""
    if value is None or isinstance(value, (bool, int, float, str)):
        yield value
    elif isinstance(value, Path) and not depth:
        for file in sorted(value.rglob("*")) if value.is_dir() else [value]:
            if file.is_file() and not file.name.startswith(".") and file.suffix != ".pyc":
                with file.open("rb") as content:
                    yield hashlib.file_digest(content, "sha256").digest()
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield zlib.crc32(np.ascontiguousarray(value).data)
    elif depth < 6:
        for part in _parts(value):
            yield from _words(part, depth + 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (Mapping, list, tuple)):
        return list(value.items() if isinstance(value, Mapping) else value)
    if isinstance(value, Dataset):
        return [value.observations, value.actions, value.rewards, value.done, value.mask]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.isfunction(value) and not reference_to(value):
        # Of what it captures, lists and objects are left out: they change as it runs.
        captured = inspect.getclosurevars(value)
        fixed = [each for each in (*captured.nonlocals.values(), *captured.globals.values()) if _is_fixed(each)]
        constants = [each for each in value.__code__.co_consts if each is not None and each is not value.__doc__]
        return [value.__code__.co_names, constants, value.__defaults__, fixed]
    if isinstance(value, (gymnasium.Env, gymnasium.vector.VectorEnv)):
        spec = spec_of(value.unwrapped)
        return [type(value.unwrapped).__name__, spec and (spec.id, spec.kwargs)]
    return [getattr(value, "__name__", type(value).__name__)]


def _is_fixed(value: Any) -> bool:
    return isinstance(value, (bool, int, float, str, tuple, type)) or inspect.isfunction(value)
