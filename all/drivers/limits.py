"""Bounds on the mean episode sum of a cost, by a Lagrange multiplier under PID control (arXiv 2007.03964)."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from all.core import Stateful
from all.drivers.rewards import RewardScaler

ADJUSTMENTS = 200  # in a run
PROPORTIONAL, INTEGRAL, DERIVATIVE, SMOOTHING = 0.3, 0.06, 0.3, 0.3
GREATEST_CONTROL = 6.0
MARGIN = 0.02  # or every other run would end just over its limit


class Limit(Stateful):
    """The error is relative to the limit, and the cost is scaled as rewards are, so the cost's units never matter.

    The controller sets log(1 + λ), so it reaches a large multiplier soon, and still sets a small one finely.
    """

    saved = ("multiplier", "_running", "_finished", "_smoothed", "_integral", "_adjusted_at")

    def __init__(self, limit: float, run_steps: int, discount_factor: float) -> None:
        self.limit, self._interval = limit - MARGIN * abs(limit), run_steps / ADJUSTMENTS
        self.scaler = RewardScaler("adaptive", 1.0, discount_factor)
        self.multiplier = self._integral = 0.0
        self._running = np.full(1, np.nan)  # NaN where the next row starts an episode
        self._finished: list[float] = []
        self._smoothed: float | None = None
        self._adjusted_at = 0

    def observe(self, costs: list[float], done: list[bool], masks: list[float], steps: int) -> None:
        """Count one row of each environment."""
        self.scaler.observe(costs, done, masks)
        totals = self._running + costs
        self._running = np.where(np.isnan(totals), 0, totals)
        if True in done:
            self._finished += totals[done & ~np.isnan(totals)].tolist()
            self._running[done] = np.nan
        if self._finished and steps >= self._adjusted_at + self._interval:
            self._adjust(statistics.fmean(self._finished), min((steps - self._adjusted_at) / self._interval, 4))
            self._finished, self._adjusted_at = [], steps

    def cut(self) -> None:
        self._running, self.scaler.returns = np.full(1, np.nan), []

    def _adjust(self, cost: float, intervals: float) -> None:
        before = cost if self._smoothed is None else self._smoothed
        self._smoothed = before + SMOOTHING * (cost - before)
        unit = (abs(self.limit) + abs(self._smoothed)) / 2 or 1.0
        error, rise = (self._smoothed - self.limit) / unit, max(self._smoothed - before, 0) / unit
        self._integral = min(max(self._integral + INTEGRAL * intervals * error, 0), GREATEST_CONTROL)
        self.multiplier = math.expm1(max(self._integral + PROPORTIONAL * error + DERIVATIVE * rise, 0))


def penalized(rewards: Any, info: Mapping[str, Any], limits: Mapping[str, Limit]) -> Any:
    """(r − Σλ·c) / (1 + Σλ), for scaled rewards. The divisor keeps returns of one size."""
    penalty = sum(limit.multiplier * limit.scaler(info[key]) for key, limit in limits.items())
    return (rewards - penalty) / (1 + sum(limit.multiplier for limit in limits.values()))
