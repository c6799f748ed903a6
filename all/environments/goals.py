"""Rewards and terminations for relabelled goals, from a goal-conditioned environment's own functions."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from all.core import InputError

UNUSUAL_VALUES = 500  # those other than the commonest in their batch
COMPARE_EVERY = 50  # batches


def judges_goals(env: gymnasium.Env) -> bool:
    return env.has_wrapper_attr("compute_reward")


class GoalJudge:
    """Calls `compute_reward` and, if there is one, `compute_terminated`, with an empty `info`."""

    def __init__(self, env: gymnasium.Env) -> None:
        if not judges_goals(env):
            raise InputError("--hindsight needs the environment's compute_reward(achieved_goal, desired_goal, info)")
        self.rewards = _Batched(env.get_wrapper_attr("compute_reward"), np.float32)
        has_own = env.has_wrapper_attr("compute_terminated")
        self._terminations = _Batched(env.get_wrapper_attr("compute_terminated"), np.bool_) if has_own else None

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return self._terminations(achieved, desired) if self._terminations else np.zeros(len(achieved), bool)

    def explains_termination(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Whether an episode that terminated here did so for its goal."""
        if self._terminations:
            return self._terminations(achieved, desired)
        return self.rewards(achieved, desired) >= self.rewards(desired, desired)


class _Batched:
    """The convention asks for batches, but many of these functions are right for one goal only. So batches are compared
    with single goals: all of them until enough unusual values have agreed, and a few from then on."""

    def __init__(self, function: Callable[..., Any], dtype: type) -> None:
        self._function, self._dtype, self._takes_batches = function, dtype, True
        self._calls = self._unusual_agreed = 0

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if not self._takes_batches or len(achieved) <= 1:
            return self._one_by_one(achieved, desired)
        self._calls += 1
        try:
            values = self._at_once(achieved, desired)
        except Exception:  # a real fault comes again below
            values = np.zeros(0)
        has_shape = values.shape == (len(achieved),)
        if has_shape and self._unusual_agreed >= UNUSUAL_VALUES and self._calls % COMPARE_EVERY:
            return values
        expected = self._one_by_one(achieved, desired)
        self._takes_batches = has_shape and np.allclose(values, expected, 1e-4, 1e-6 * np.abs(expected).max())
        if not self._takes_batches:
            return expected
        self._unusual_agreed += len(expected) - np.unique_counts(expected).counts.max()
        return values

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.asarray(self._function(achieved.copy(), desired.copy(), np.full(len(achieved), {})), self._dtype)

    def _one_by_one(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        try:
            values = [self._function(*pair, {}) for pair in zip(achieved.copy(), desired.copy(), strict=True)]
            return np.array(values, self._dtype).reshape(len(achieved))
        except Exception as error:
            with suppress(Exception):  # some take nothing but batches
                values = [self._at_once(*pair) for pair in zip(achieved[:, None], desired[:, None], strict=True)]
                return np.array(values).reshape(len(achieved))
            raise InputError(
                f"{self._function.__name__} raised {type(error).__name__}: {error}. Hindsight calls it with an empty "
                "info; --hindsight 0 turns that off"
            ) from error
