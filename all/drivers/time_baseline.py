"""A value for each step of an episode, beside the critic's for each state.

Many simulators follow a schedule that the observation does not show: a load that peaks at noon, a set point that moves
every 100 steps. A critic then reads the time from whatever goes with it, such as how many machines are running, and
takes that for a cause. The policy follows the false slope, and gets worse as it trains. With the time's own effect
held here, the critic learns from differences between states at the same time.

It enters as a potential (Ng, Harada and Russell, ICML 1999), so the best policy is the same. No policy sees it.
"""

from typing import Any

import torch
from torch import Tensor

from all.core import Stateful, setting
from all.functional import weighted_mean

CLOCK = "__clock__"  # the stored field with the number of a row in its episode
LONGEST = 4_096  # later steps share the last value


def time_baseline_setting() -> Any:
    return setting(
        False, "learn a value for each step of an episode too, so that a hidden schedule cannot mislead the critic"
    )


class TimeBaseline(Stateful):
    """Each fit moves a step's value towards its mean error, as if `inertia` more samples had had none."""

    saved = ("values", "_next")
    _next: Tensor

    def __init__(self, inertia: float, device: torch.device | str = "cpu") -> None:
        self._inertia = inertia
        self.values = torch.zeros(LONGEST, device=device)
        self.cut()

    def tick(self, done: Tensor) -> Tensor:
        """The clock of each environment's new row."""
        clock = self._next.expand(len(done)).contiguous()
        self._next = (clock + 1).clamp_(max=LONGEST - 1).masked_fill_(done, 0)
        return clock

    def cut(self) -> None:
        self._next = torch.zeros((), dtype=torch.int64)

    def shaping(self, clock: Tensor, next_clock: Tensor, discount: Tensor) -> Tensor:
        return discount * self.values[next_clock] - self.values[clock]

    @torch.no_grad()
    def fit(self, clock: Tensor, errors: Tensor, weights: Tensor) -> None:
        """From flat columns. The mean error is left to the critic."""
        errors = weights * (errors - weighted_mean(errors, weights))
        sums, counts = (torch.zeros_like(self.values).index_add_(0, clock, each) for each in (errors, weights))
        self.values += sums / (counts + self._inertia)
