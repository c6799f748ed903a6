"""Gymnasium's vector environments, in any autoreset mode."""

import copy
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from all.core import InputError, StateArray
from all.core.random import forked_random
from all.core.state import Device
from all.core.tree import Tree, tree_leaves, tree_map
from all.environments.autoreset import find_mode, named_mode
from all.environments.conversion import StateReader, legal_action
from all.environments.copies import Copies
from all.environments.envpool import with_conventional_pool
from all.environments.habits import Habits
from all.environments.learning_wrappers import require_fixed_wrappers
from all.environments.maniskill import follows_maniskill, with_success_as_truncation
from all.environments.names import BATCH_ATTRIBUTES, batched_attribute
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
    return _Adapter(with_conventional_pool(env), name, device=device, **options)


class _Adapter(VectorEnvironment):
    """Gives NEXT_STEP's order of observations in every autoreset mode. The other modes cannot skip one environment
    while it shows its final observation, so there it takes a step that is thrown away, and is then reset again.

    Where one copy cannot be reset alone, that step stays the new episode's first. Its action is then a neutral one, and
    its reward counts only in the episode's return.
    """

    def __init__(self, env: VectorEnv, name: str, **options: Any) -> None:
        super().__init__(name, *(batched_attribute(env, each) for each in BATCH_ATTRIBUTES), **options)
        self._env, self._stack = env, WrapperStack(env, name, named_mode(env))
        self.follows_maniskill = follows_maniskill(env)
        self._ended = np.zeros(self.num_envs, bool)
        self._shown: Any = None  # observations and info of the simulators as they now stand
        self._neutral = legal_action(self.action_space, None)
        self._resets_some: bool | None = None
        if self._stack.mode is AutoresetMode.SAME_STEP and isinstance(env.unwrapped, AsyncVectorEnv):
            _require_lasting_observations(env.unwrapped, name)

    def declared(self, name: str) -> Any:
        base = self._env.unwrapped
        if isinstance(base, (SyncVectorEnv, AsyncVectorEnv)) and base.call("has_wrapper_attr", name)[0]:
            return base.call(name)[0]
        return getattr(self._env, name, getattr(base, name, None))

    def leave_observations_on(self, device: torch.device) -> None:
        self._stack.kept_device = torch.zeros(0, device=device).device  # with its index

    def _examine(self) -> Habits:
        require_fixed_wrappers(self._env, self.name)
        if isinstance(base := self._env.unwrapped, AsyncVectorEnv):  # its workers' own are out of reach
            with forked_random(0), closing(base.env_fns[0]()) as spare:
                require_fixed_wrappers(spare, self.name)
        if self.follows_maniskill and self.num_envs == 1:  # an episode with no seed draws from torch's generator
            return Habits(may_differ=True, seed_every_episode=True)
        return Habits(may_differ=True, seed_once=True)  # no convention gives one copy a seed of its own

    def _reset(self, seeds: Seeds) -> StateArray:
        chosen = np.zeros(self.num_envs, bool)
        chosen[list(seeds)] = True
        self._ended &= ~chosen
        if self._resets_some is None:
            self._stack.mode = self._stack.mode or find_mode(self._env, self.name, self._stack, self._random_actions)
            self._resets_some = self._can_reset_some()
        if chosen.all():
            self._shown = self._stack.reset(next(iter(seeds.values())))
        else:
            observations, columns = self._stack.reset_some(chosen)
            self._shown = observations, _merged(chosen, columns, self._shown[1])  # it tells nothing of the others
        return self._first_rows(chosen)

    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        mode, stack = self._stack.mode, self._stack
        restart = self._ended.copy() if mode is not AutoresetMode.NEXT_STEP else np.zeros_like(self._ended)
        seeds: Seeds = dict.fromkeys(np.flatnonzero(restart).tolist())
        if restart.all():
            return self._reset(seeds)
        if seeds and mode is AutoresetMode.DISABLED:
            self._reset(seeds)
        if seeds and (self.reader.is_masked or not self._resets_some):
            actions = self._neutral_in(restart, actions)
        before = stack.latest
        observations, rewards, terminated, truncated, columns = stack.step(actions)
        final_infos = columns.pop("final_info", None)
        self._shown, self._ended = (observations, columns), terminated | truncated
        if not self._resets_some:  # an episode that its neutral step ended is left out
            rewards = np.array(rewards)
            rewards[restart & self._ended] = 0
            terminated, truncated, self._ended = terminated & ~restart, truncated & ~restart, self._ended & ~restart
        if mode is AutoresetMode.SAME_STEP and self._ended.any():
            observations = self._with_final_observations(observations, before)
            if final_infos or stack.has_copies:
                ended = np.flatnonzero(self._ended).tolist()
                rows = {index: (final_infos and final_infos[index]) or {} for index in ended}
                columns = _with_rows(columns, rows, self.num_envs)
        if self.follows_maniskill and terminated.any():
            flags = terminated, truncated, columns.get("success")
            terminated, truncated = with_success_as_truncation(np.ravel(rewards), *flags)
        state = self.reader.from_batch(observations, rewards, terminated, truncated, columns)
        return state.with_rows(restart.tolist(), self._reset(seeds)) if seeds and self._resets_some else state

    def _step_and_reset(self, actions: Tree, held: list[bool], seeds: Seeds) -> StateArray:
        """A truncated copy that cannot be reset alone waits, as do those that end after it, until all can be."""
        if self._resets_some or len(seeds) in (0, self.num_envs):
            return super()._step_and_reset(actions, held, seeds)
        waiting = [index in seeds for index in range(self.num_envs)]
        state = self._step(actions, held).with_rows(waiting, self._state.update("reward", 0.0))
        self._ending = state.done.tolist()
        return state

    def _can_reset_some(self) -> bool:
        """By a trial, which needs a seeded reset after it."""
        if self._stack.has_copies or self._stack.mode is AutoresetMode.DISABLED:
            return True
        return self._stack.can_reset_some(self._random_actions(0, *self._stack.reset(0)))

    def _random_actions(self, seed: int, observations: Tree, columns: Columns) -> Tree:
        """For trials, in which neutral actions might change nothing. A copy with no legal action has ended."""
        everyone, space = np.ones(self.num_envs, bool), batch_space(self.action_space, self.num_envs)
        space.seed(seed)
        actions = tree_map(_near, space.sample(), self._neutral)
        state = self.reader.from_batch(observations, ~everyone, ~everyone, everyone, columns)
        for index, mask in enumerate(state["action_mask"].numpy() if self.reader.is_masked else ()):
            tree_map(partial(_assign, index), actions, legal_action(self.action_space, mask))
        return actions

    def _neutral_in(self, rows: np.ndarray, actions: Tree) -> Tree:
        """The agent chose for the old episode, and this is played in a new one."""
        actions = tree_map(np.copy, actions)
        tree_map(partial(_assign, rows), actions, self._neutral)
        if self.reader.is_masked:
            masks = self._first_rows(rows)["action_mask"].numpy()
            for index in np.flatnonzero(rows).tolist():
                tree_map(partial(_assign, index), actions, legal_action(self.action_space, masks[index]))
        return actions

    def _with_final_observations(self, observations: Tree, before: Tree) -> Tree:
        """A simulator that keeps none has those from `before` the last step stand in."""
        final, observations = self._stack.ending, self._stack.own(observations)
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
            for index in np.flatnonzero(self._ended).tolist():
                tree_map(partial(_assign, index), observations, self._stack.own(final[index]))
        else:
            final = before if final is None else self._stack.own(final)
            tree_map(partial(_copy_rows, self._ended), observations, final)
        return observations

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
        last = trial.step(legal_action(trial.action_space, state["action_mask"][0] if reader.is_masked else None))[0]
        kept = copy.deepcopy(last)
        first = trial.reset(seed=1)[0]
        for old, original, new in zip(*map(tree_leaves, (last, kept, first)), strict=True):
            if not np.array_equal(old, original) or (isinstance(old, np.ndarray) and np.shares_memory(old, new)):
                raise InputError(
                    f"the environments in {name} reuse their observation's array, so in SAME_STEP mode a reset "
                    "overwrites the final one; leave autoreset_mode at NEXT_STEP, or have step() return a copy"
                )


def _near(actions: np.ndarray, neutral: np.ndarray) -> np.ndarray:
    return actions.clip(neutral - 1, neutral + 1) if actions.dtype.kind == "f" else actions


def _with_rows(columns: Columns, rows: dict[int, dict[str, Any]], n: int) -> Columns:
    columns = {key: list(column) for key, column in columns.items()}
    for index, row in rows.items():
        for key in columns | row:
            column = columns[key] if key in columns else columns.setdefault(key, [None] * n)
            column[index] = row.get(key)
    return columns


def _merged(chosen: np.ndarray, new: Columns, old: Columns) -> Columns:
    rows = {index: {key: column[index] for key, column in new.items()} for index in np.flatnonzero(chosen).tolist()}
    return _with_rows(old, rows, len(chosen))


def _copy_rows(rows: np.ndarray, batch: Any, source: Any) -> None:
    index = torch.from_numpy(rows) if torch.is_tensor(batch) else rows
    batch[index] = source[index]


def _assign(index: int | np.ndarray, batch: Any, value: object) -> None:
    batch[index] = value


def _itself(env: gymnasium.Env) -> gymnasium.Env:
    return env
