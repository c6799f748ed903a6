"""Gymnasium's vector environments, in any autoreset mode."""

import copy
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from all.core import InputError, StateArray
from all.core.spaces import choices, lowest, space_tree
from all.core.state import Device
from all.core.tree import Tree, tree_leaves, tree_map
from all.environments.conversion import StateReader
from all.environments.copies import Copies
from all.environments.text import readable
from all.environments.vector import Seeds, VectorEnvironment
from all.environments.wrapper_stack import Columns, WrapperStack


def GymVectorEnvironment(
    env: VectorEnv, name: str | None = None, device: Device = "cpu", **options: Any
) -> VectorEnvironment:
    """Adapt a Gymnasium vector environment. It stays the caller's to close."""
    name = name or getattr(env.spec, "id", type(env.unwrapped).__name__)
    if type(env) is SyncVectorEnv:
        # Its own loop adds nothing, and in SAME_STEP mode lets a reset overwrite the final observation.
        return Copies(name, [partial(_itself, one) for one in env.envs], borrowed=True, device=device, **options)
    return _Adapter(env, name, device=device, **options)


class _Adapter(VectorEnvironment):
    """NEXT_STEP is our own convention. The other modes leave no call free for an episode's last row, and cannot skip
    one environment, so there it takes a step that is thrown away, and is then reset again.
    """

    def __init__(self, env: VectorEnv, name: str, **options: Any) -> None:
        super().__init__(name, env.num_envs, env.single_observation_space, env.single_action_space, **options)
        self._stack = WrapperStack(env, name)
        self._ended = np.zeros(env.num_envs, bool)
        self._shown: Any = None  # observations and info of the simulators as they now stand
        if self._stack.mode is AutoresetMode.SAME_STEP and isinstance(env.unwrapped, AsyncVectorEnv):
            _require_lasting_observations(env.unwrapped, name)

    def _reset(self, seeds: Seeds) -> StateArray:
        chosen = np.array([index in seeds for index in range(self.num_envs)])
        self._ended &= ~chosen
        if chosen.all():
            self._shown = self._stack.reset(next(iter(seeds.values())))
        else:
            observations, columns = self._stack.reset_some(chosen)
            for index in np.flatnonzero(~chosen).tolist():  # of which a reset tells nothing
                _put_row(columns, index, {key: old[index] for key, old in self._shown[1].items()}, self.num_envs)
            self._shown = observations, columns
        return self._first_rows(chosen)

    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        mode = self._stack.mode
        restart = self._ended.copy() if mode is not AutoresetMode.NEXT_STEP else np.zeros_like(self._ended)
        seeds: Seeds = dict.fromkeys(np.flatnonzero(restart).tolist())
        if restart.all():
            return self._reset(seeds)
        if seeds and mode is AutoresetMode.DISABLED:
            self._reset(seeds)
        if seeds and self.reader.is_masked:  # the agent chose for the old episode, and this is played in a new one
            actions, masks = tree_map(np.copy, actions), self._first_rows(restart)["action_mask"].numpy()
            for index in seeds:
                tree_map(partial(_assign, index), actions, _legal_action(self.action_space, masks[index]))
        observations, rewards, terminated, truncated, columns = self._stack.step(actions)
        final_observations, final_infos = columns.pop("final_obs", None), columns.pop("final_info", None)
        self._shown, self._ended = (observations, columns), terminated | truncated
        if mode is AutoresetMode.SAME_STEP and self._ended.any():
            if final_observations is None:
                raise InputError(f"{self.name} is in SAME_STEP mode, but its info has no final_obs")
            observations, columns = tree_map(np.copy, observations), {key: list(x) for key, x in columns.items()}
            for index in np.flatnonzero(self._ended).tolist():
                tree_map(partial(_assign, index), observations, final_observations[index])
                _put_row(columns, index, (final_infos and final_infos[index]) or {}, self.num_envs)
        state = self.reader.from_batch(observations, rewards, terminated, truncated, columns)
        return state.with_rows(restart.tolist(), self._reset(seeds)) if seeds else state

    def _first_rows(self, chosen: np.ndarray) -> StateArray:
        """The other rows are marked as ended, since they are ignored, and may rightly have no legal action."""
        never = np.zeros(self.num_envs, bool)
        return self.reader.from_batch(self._shown[0], never, ~chosen, never, self._shown[1])


def _require_lasting_observations(env: AsyncVectorEnv, name: str) -> None:
    """Its workers are out of reach, so one more copy is tried here, as Gymnasium builds one to read the spaces."""
    with closing(env.env_fns[0]()) as trial:
        observation, info = trial.reset(seed=0)
        if trial.has_wrapper_attr("action_masks"):
            info = {"action_mask": trial.get_wrapper_attr("action_masks")(), **info}
        reader = StateReader(readable(trial.observation_space), trial.action_space)
        state = reader.from_rows([(observation, 0, False, False, info)])
        last = trial.step(_legal_action(trial.action_space, state["action_mask"][0] if reader.is_masked else None))[0]
        kept = copy.deepcopy(last)
        first = trial.reset(seed=1)[0]
        for old, original, new in zip(*map(tree_leaves, (last, kept, first)), strict=True):
            if not np.array_equal(old, original) or (isinstance(old, np.ndarray) and np.shares_memory(old, new)):
                raise InputError(
                    f"the environments in {name} reuse their observation's array, so in SAME_STEP mode a reset "
                    "overwrites the final one; leave autoreset_mode at NEXT_STEP, or have step() return a copy"
                )


def _legal_action(space: Any, mask: Any) -> Tree:
    """The first that `mask` allows."""
    flags = iter(() if mask is None else mask.tolist())

    def legal(leaf: Any) -> Any:
        if not choices(leaf):
            return np.clip(np.zeros(leaf.shape, leaf.dtype), leaf.low, leaf.high)
        firsts = [np.argmax([next(flags, True) for _ in range(count)]) for count in choices(leaf)]
        return (lowest(leaf) + np.reshape(firsts, leaf.shape)).astype(leaf.dtype)[()]

    return tree_map(legal, space_tree(space))


def _put_row(columns: Columns, index: int, row: dict[str, Any], n: int) -> None:
    for key in columns | row:
        columns.setdefault(key, [None] * n)[index] = row.get(key)


def _assign(index: int, batch: np.ndarray, value: Any) -> None:
    batch[index] = value


def _itself(env: Any) -> Any:
    return env
