"""A Gymnasium vector environment in its wrappers, with the differences between them evened out."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorObservationWrapper
from gymnasium.wrappers.vector import NormalizeObservation

from all.core import InputError
from all.core.tree import Tree, tree_leaves, tree_map

Columns = dict[str, list[Any]]  # info, with `None` where an environment gave no value
# By environment, since training and evaluation each adapt the same one.
_OWED_RESETS: WeakKeyDictionary[VectorEnv, np.ndarray] = WeakKeyDictionary()


class WrapperStack:
    """Takes and gives NumPy values, and gives info as columns, with the masks of any `action_masks` method."""

    def __init__(self, env: VectorEnv, name: str) -> None:
        while getattr(env, "_env_xp", None) is np:  # converting from NumPy gains nothing, and fails on a final_obs
            env = env.env  # type: ignore[attr-defined]
        self._env, self._base, self._name = env, env.unwrapped, name
        self._layers = [env]
        while self._layers[-1] is not self._base:
            self._layers.append(self._layers[-1].env)  # type: ignore[attr-defined]
        # The attribute comes first, because all vector environments share one `metadata` dictionary.
        mode = getattr(self._base, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.mode = AutoresetMode(mode)
        self._has_copies = isinstance(self._base, (SyncVectorEnv, AsyncVectorEnv))
        self._masks = self._mask_method()
        self._device: torch.device | None = None  # where its arrays are, if they are tensors
        self._latest: Tree = None

    def reset(self, seed: int | None) -> tuple[Tree, Columns]:
        self._settle_resets(np.ones(self._env.num_envs, bool))
        observations, info = self._env.reset(seed=seed)
        self._device = next((leaf.device for leaf in tree_leaves(observations) if torch.is_tensor(leaf)), None)
        return self._read(observations, info)

    def reset_some(self, chosen: np.ndarray) -> tuple[Tree, Columns]:
        self._settle_resets(chosen)
        before = self._latest
        with ExitStack() as patches:
            for layer in self._layers:
                if isinstance(layer, NormalizeObservation):  # it refuses, so as not to count the other rows twice
                    patches.enter_context(_replaced(layer, "reset", partial(VectorObservationWrapper.reset, layer)))
                    patches.enter_context(_replaced(layer, "update_running_mean", False))
            # Gymnasium takes the mask out of the options, and then its wrappers think that all were reset.
            reset = self._base.reset
            patches.enter_context(
                _replaced(self._base, "reset", lambda seed=None, options=None: reset(seed=seed, options=dict(options)))
            )
            observations, info = self._read(*self._env.reset(options={"reset_mask": chosen}))
        if not self._has_copies:
            for now, old in zip(tree_leaves(observations), tree_leaves(before), strict=True):
                if not np.array_equal(now[~chosen], old[~chosen]):
                    raise InputError(f"{self._name} ignores reset_mask, so pass a factory of single environments")
        return observations, info

    def step(self, actions: Tree) -> tuple[Tree, np.ndarray, np.ndarray, np.ndarray, Columns]:
        actions = tree_map(partial(torch.tensor, device=self._device) if self._device else np.copy, actions)
        with ExitStack() as patches:
            if self.mode is AutoresetMode.SAME_STEP and isinstance(self._base, SyncVectorEnv):
                patches.enter_context(_replaced(self._base, "envs", [_KeepsEnding(one) for one in self._base.envs]))
            observations, rewards, terminated, truncated, info = self._env.step(actions)
        if self.mode is AutoresetMode.NEXT_STEP and not getattr(self._base, "shared_memory", True):
            _OWED_RESETS[self._base] = _numpy(terminated) | _numpy(truncated)
        observations, columns = self._read(observations, info)
        return observations, _numpy(rewards), _numpy(terminated), _numpy(truncated), columns

    def _settle_resets(self, chosen: np.ndarray) -> None:
        """Without shared memory, an `AsyncVectorEnv` does not count our reset, and would spend a step on its own."""
        if (owed := _OWED_RESETS.get(self._base)) is not None:
            for index in np.flatnonzero(owed & chosen):
                pipe = self._base.parent_pipes[index]  # type: ignore[attr-defined]
                pipe.send(("step", self._base.single_action_space.sample()))
                pipe.recv()
            owed &= ~chosen

    def _read(self, observations: Tree, info: Any) -> tuple[Tree, Columns]:
        self._latest = tree_map(lambda leaf: np.copy(_numpy(leaf)), observations)
        columns = _columns(info, self._env.num_envs)
        if self._masks and "action_mask" not in columns:
            columns["action_mask"] = [copy.deepcopy(mask) for mask in _numpy(self._masks())]
        return self._latest, columns

    def _mask_method(self) -> Any:
        for layer in self._layers:
            if callable(method := getattr(layer, "action_masks", None)):
                return method
        call: Any = getattr(self._base, "call", None)
        if self._has_copies and all(call("has_wrapper_attr", "action_masks")):
            return partial(call, "action_masks")
        return None


class _KeepsEnding(gymnasium.Wrapper):
    """In SAME_STEP mode a reset follows at once, and may overwrite the arrays that the last step gave."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
            if "action_mask" not in info and self.has_wrapper_attr("action_masks"):
                info = {**info, "action_mask": self.get_wrapper_attr("action_masks")()}
        return observation, reward, terminated, truncated, info


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """The environment is the caller's, so it is left as it was."""
    was_own, old = name in vars(owner), getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, old)
        if not was_own:
            vars(owner).pop(name, None)


def _columns(info: Any, n: int) -> Columns:
    if isinstance(info, list):  # as `DictInfoToList` gives it
        return {key: [_numpy(row.get(key)) for row in info] for key in {key: 0 for row in info for key in row}}
    columns = {}
    for key, values in info.items():
        if not key.startswith("_"):
            if isinstance(values := _numpy(values), dict):
                inner = _columns(values, n)
                values = [{name: column[row] for name, column in inner.items()} for row in range(n)]
            if isinstance(values, (list, np.ndarray)) and len(values) == n:
                given = info.get(f"_{key}", [True] * n)
                columns[key] = [value if is_given else None for value, is_given in zip(values, given, strict=True)]
    return columns


def _numpy(value: Any) -> Any:
    return value.numpy(force=True) if torch.is_tensor(value) else value
