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
from all.environments.names import batched_attribute

Columns = dict[str, list[Any]]  # info, with `None` where an environment gave no value
# By environment, since training and evaluation each adapt the same one.
_OWED_RESETS: WeakKeyDictionary[VectorEnv, np.ndarray] = WeakKeyDictionary()


class WrapperStack:
    """Takes and gives NumPy values, and gives info as columns, with the masks of any `action_masks` method.

    Observations that are tensors on `kept_device` stay so.
    """

    kept_device: torch.device | None = None

    def __init__(self, env: VectorEnv, name: str, mode: AutoresetMode | None) -> None:
        while getattr(env, "_env_xp", None) is np:  # converting from NumPy gains nothing, and fails on a final_obs
            env = env.env  # type: ignore[attr-defined]
        self._env, self._base, self._name = env, env.unwrapped, name
        self._layers = [env]
        while self._layers[-1] is not self._base:
            self._layers.append(getattr(self._layers[-1], "env", self._base))
        self.mode, self.size = mode, batched_attribute(env, "num_envs")
        self.has_copies = isinstance(self._base, (SyncVectorEnv, AsyncVectorEnv))
        self._masks = self._mask_method()
        self._device: torch.device | None = None  # where its arrays are, if they are tensors
        self.latest: Tree = None
        self.ending: Any = None  # the last step's final observations: one for each copy, or a batch

    def reset(self, seed: int | None) -> tuple[Tree, Columns]:
        self._settle_resets(np.ones(self.size, bool))
        observations, info = self._env.reset(seed=seed)
        self._device = next((leaf.device for leaf in tree_leaves(observations) if torch.is_tensor(leaf)), None)
        return self._read(observations, info)

    def reset_some(self, chosen: np.ndarray) -> tuple[Tree, Columns]:
        before, shown = self.latest, self._partly_reset(chosen)
        if not (self.has_copies or _same_rows(~chosen, before, self.latest)):
            raise InputError(f"{self._name} ignores reset_mask, so it cannot end one episode while others go on")
        return shown

    def can_reset_some(self, actions: Tree) -> bool:
        """Whether, after a step, resetting the first copy leaves the others as they were."""
        before, chosen = self.step(actions)[0], np.arange(self.size) == 0
        try:
            return _same_rows(~chosen, before, self._partly_reset(chosen)[0])
        except Exception:  # it may take no options, or give only the chosen rows
            return False

    def _partly_reset(self, chosen: np.ndarray) -> tuple[Tree, Columns]:
        self._settle_resets(chosen)
        options: dict[str, Any] = {"reset_mask": chosen}
        if self._device:
            options["env_idx"] = torch.tensor(np.flatnonzero(chosen), device=self._device)  # ManiSkill's name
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
            return self._read(*self._env.reset(options=options))

    def step(self, actions: Tree) -> tuple[Tree, np.ndarray, np.ndarray, np.ndarray, Columns]:
        actions = tree_map(partial(torch.tensor, device=self._device) if self._device else np.copy, actions)
        with ExitStack() as patches:
            if self.mode is AutoresetMode.SAME_STEP and isinstance(self._base, SyncVectorEnv):
                patches.enter_context(_replaced(self._base, "envs", [_KeepsEnding(one) for one in self._base.envs]))
            observations, rewards, terminated, truncated, info = self._env.step(actions)
        terminated, truncated = _flags(terminated), _flags(truncated)
        if self.mode is AutoresetMode.NEXT_STEP and not getattr(self._base, "shared_memory", True):
            _OWED_RESETS[self._base] = terminated | truncated
        observations, columns = self._read(observations, info)
        self.ending = None if isinstance(info, list) else info.get("final_obs", info.get("final_observation"))
        self.ending = columns.pop("final_obs", None) if self.ending is None else self.ending
        return observations, _numpy(rewards), terminated, truncated, columns

    def own(self, observations: Tree) -> Tree:
        """A copy, since simulators write into the same arrays again."""

        def copied(leaf: Any) -> Any:
            return leaf.clone() if torch.is_tensor(leaf) and leaf.device == self.kept_device else np.copy(_numpy(leaf))

        return tree_map(copied, observations)

    def _settle_resets(self, chosen: np.ndarray) -> None:
        """Without shared memory, an `AsyncVectorEnv` does not count our reset, and would spend a step on its own."""
        if (owed := _OWED_RESETS.get(self._base)) is not None:
            for index in np.flatnonzero(owed & chosen):
                pipe = self._base.parent_pipes[index]  # type: ignore[attr-defined]
                pipe.send(("step", self._base.single_action_space.sample()))
                pipe.recv()
            owed &= ~chosen

    def _read(self, observations: Tree, info: Any) -> tuple[Tree, Columns]:
        self.latest, columns = self.own(observations), _columns(info, self.size)
        if self._masks and "action_mask" not in columns:
            columns["action_mask"] = [copy.deepcopy(mask) for mask in _numpy(self._masks())]
        return self.latest, columns

    def _mask_method(self) -> Any:
        for layer in self._layers:
            if callable(method := getattr(layer, "action_masks", None)):
                return method
        call: Any = getattr(self._base, "call", None)
        if self.has_copies and all(call("has_wrapper_attr", "action_masks")):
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


def _same_rows(rows: np.ndarray, first: Tree, second: Tree) -> bool:
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return not any(_numpy((old != new).reshape(len(rows), -1).any(1))[rows].any() for old, new in pairs)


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
        if str(key).startswith("_") or key in ("final_obs", "final_observation"):
            continue
        # There may be thousands of rows, so every loop over them is one of Python's own.
        if isinstance(values := _numpy(values), dict) and (inner := _columns(values, n)):
            values = list(map(dict, map(partial(zip, inner), zip(*inner.values(), strict=True))))
        if (isinstance(values, list) or (isinstance(values, np.ndarray) and values.ndim)) and len(values) == n:
            column = np.fromiter(values.copy() if isinstance(values, np.ndarray) else values, object, n)
            column[~np.asarray(_numpy(info.get(f"_{key}", np.ones(n, bool))), bool)] = None
            columns[key] = column.tolist()
    return columns


def _flags(values: Any) -> np.ndarray:
    """Some simulators give 0 and 1, which as an index would pick the first two copies."""
    return np.asarray(_numpy(values), bool).ravel()


def _numpy(value: Any) -> Any:
    return value.numpy(force=True) if torch.is_tensor(value) else value
