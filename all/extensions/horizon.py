"""The discount factor, from how long episodes last and how they end."""

import numpy as np

from all.core import StateArray
from all.drivers.extension import Extension
from all.extensions.days import Days
from all.extensions.hindsight import Hindsight
from all.logging import Logger
from all.parts import Kit

LONGEST_HORIZON, USUAL_DISCOUNT, CRASH_DISCOUNT = 200, 0.99, 0.95
ROWS_PER_CHECK = 100


def discount_for(length: int) -> float:
    """For episodes that a time limit ends. The horizon 1 / (1 − γ) is a fifth of their length (arXiv 2310.16828), or
    for short ones half, up to 50. A longer one would rest values on states beyond the limit, which are never reached,
    and they would drift."""
    return round(1 - 1 / min(max(length / 5, min(length / 2, 50), 2), LONGEST_HORIZON), 4)


class Horizon(Extension):
    """Watches the training's episodes. Once one has terminated, a reward may wait at the end, so γ is at least 0.99.
    Where a day's last step pays, the horizon is twice the day.

    Not so with hindsight, whose goals are a few steps away, and a long horizon blurs their values. There, a
    termination with a negative reward caps γ, or crashing at once would cost less than trying to reach the goal.
    """

    saved = ("_rows", "_starts", "_longest", "_has_terminated", "discount_factor")
    unsaved = ("_near_goals", "_first")
    reads_observations = False

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        return bool(kit.config.adapt_discount)

    def build(self, kit: Kit) -> None:
        self._near_goals = Hindsight.is_wanted(kit)
        self._first = self.discount_factor = kit.config.discount_factor
        self.agent.discount_factor = self.agent.discount_factor  # graphs then take it as an input from the start
        self._rows = self._longest = 0
        self._starts = np.zeros((), np.int64)  # the row at which each environment's episode began
        self._has_terminated = False

    def observe(self, states: StateArray) -> None:
        rewards, done, masks = self.agent.of_every_rank(states.reward, states.done, states.mask)
        if True in done.tolist() or (self._longest and self._rows % ROWS_PER_CHECK == 0):
            self._longest = max(self._longest, self._rows - int(np.min(self._starts)))
            if not self._has_terminated and 0 in masks.tolist():
                self._has_terminated = not self._near_goals or bool((rewards[masks == 0] < 0).any())
            self._starts = np.where(done.numpy(), self._rows + 1, self._starts)
            if self.agent.discount_factor == self.discount_factor:  # or someone else has taken it over
                self.agent.discount_factor = self.discount_factor = self._discount_factor()
        self._rows += 1

    def cut(self) -> None:
        self._starts = np.array(self._rows)

    def log(self, logger: Logger) -> None:
        logger.add_schedule("discount_factor", self.agent.discount_factor)

    def _discount_factor(self) -> float:
        usual = discount_for(self._longest)
        if not self._has_terminated:
            return usual
        if self._near_goals:
            return min(usual, CRASH_DISCOUNT)
        pays_late = any(isinstance(each, Days) and each.pays_late for each in self.agent.extensions)
        return max(usual, USUAL_DISCOUNT, self._first, round(1 - 0.5 / self._longest, 4) if pays_late else 0)
