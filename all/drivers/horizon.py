"""The discount factor, from how long episodes last and how they end."""

import numpy as np

from all.core import Stateful

LONGEST_HORIZON, USUAL_DISCOUNT, CRASH_DISCOUNT = 200, 0.99, 0.95
ROWS_PER_CHECK = 100


def discount_for(length: int) -> float:
    """For episodes that a time limit ends. The horizon 1 / (1 − γ) is a fifth of their length (arXiv 2310.16828), or
    for short ones half, up to 50. A longer one would rest values on states beyond the limit, which are never reached,
    and they would drift."""
    return round(1 - 1 / min(max(length / 5, min(length / 2, 50), 2), LONGEST_HORIZON), 4)


class Horizon(Stateful):
    """Watches the training's episodes. Once one has terminated, a reward may wait at the end, so γ is at least 0.99.

    Not so with `near_goals`: hindsight's are a few steps away, and a long horizon blurs their values. There, a
    termination with a negative reward caps γ, or crashing at once would cost less than trying to reach the goal.
    """

    saved = ("_rows", "_starts", "_longest", "_has_terminated", "discount_factor")

    def __init__(self, discount_factor: float, near_goals: bool = False) -> None:
        self._near_goals = near_goals
        self.discount_factor = self._first = discount_factor
        self._rows = self._longest = 0
        self._starts = np.zeros((), np.int64)  # the row at which each environment's episode began
        self._has_terminated = False

    def observe(self, rewards: list[float], done: list[bool], masks: list[float]) -> None:
        if True in done or (self._longest and self._rows % ROWS_PER_CHECK == 0):
            self._longest = max(self._longest, self._rows - int(np.min(self._starts)))
            if 0 in masks and not self._has_terminated:
                self._has_terminated = not self._near_goals or bool(np.less(rewards, 0)[np.equal(masks, 0)].any())
            self._starts = np.where(done, self._rows + 1, self._starts)
            self.discount_factor = discount_for(self._longest)
            if self._has_terminated and self._near_goals:
                self.discount_factor = min(self.discount_factor, CRASH_DISCOUNT)
            elif self._has_terminated:
                self.discount_factor = max(self.discount_factor, USUAL_DISCOUNT, self._first)
        self._rows += 1
