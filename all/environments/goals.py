"""Rewards and terminations for relabelled goals, from a goal-conditioned environment's own functions."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from all.core import InputError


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
    """The convention asks for batches, but many of these functions take one goal, and give a batch one value."""

    def __init__(self, function: Callable[..., Any], dtype: type) -> None:
        self._function, self._dtype, self._takes_batches = function, dtype, True

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        if self._takes_batches and len(achieved) > 1:
            try:
                values: np.ndarray = np.asarray(
                    self._function(achieved, desired, np.full(len(achieved), {})), self._dtype
                )
            except Exception:  # a real fault comes again below
                values = np.zeros(0)
            self._takes_batches = values.shape == (len(achieved),)
            if self._takes_batches:
                return values
        try:
            return np.array(
                [self._function(*pair, {}) for pair in zip(achieved, desired, strict=True)], self._dtype
            ).ravel()
        except Exception as error:
            raise InputError(
                f"{self._function.__name__} raised {type(error).__name__}: {error}. Hindsight calls it with an empty "
                "info; --hindsight 0 turns that off"
            ) from error
