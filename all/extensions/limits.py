"""Bounds on the mean episode sum of a cost, by a Lagrange multiplier under PID control (arXiv 2007.03964)."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from all.core import InputError, Settings, StateArray, Stateful, setting
from all.drivers.extension import Extension
from all.drivers.rewards import RewardScaler
from all.logging import Logger
from all.memory import Batch
from all.parts import Kit

ADJUSTMENTS = 200  # in a run
PROPORTIONAL, INTEGRAL, DERIVATIVE, SMOOTHING = 0.3, 0.06, 0.3, 0.3
GREATEST_CONTROL = 6.0
MARGIN = 0.02  # or every other run would end just over its limit


class Limits(Extension):
    """The agent learns from (r − Σλ·c) / (1 + Σλ), for each cost c. The divisor keeps returns of one size."""

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        cost: tuple[str, ...] = setting(
            (), "keys of the environment's info that are costs, whose episode sums are constrained"
        )
        cost_limit: tuple[float, ...] = setting((), "limit on the mean episode sum of each --cost")

        def __post_init__(self) -> None:
            super().__post_init__()
            if len(self.cost) != len(self.cost_limit) or len(set(self.cost)) < len(self.cost):
                came = f"{len(self.cost)} keys and {len(self.cost_limit)} limits"
                raise InputError(f"each --cost needs a key of its own and one --cost-limit, but there are {came}")

        @property
        def limits(self) -> dict[str, float]:
            return dict(zip(self.cost, self.cost_limit, strict=True))

    unsaved = ("optional_info",)
    reads_observations = False

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        return bool(kit.settings[Limits.Config].cost)

    def build(self, kit: Kit) -> None:
        self.limits = {key: Limit(limit, kit.task.schedule_steps) for key, limit in self.config.limits.items()}
        self.optional_info = dict.fromkeys(self.limits, 0.0)  # a cost may be absent where it is 0

    @property
    def reward_worth(self) -> float:  # type: ignore[override]
        return 1 + sum(limit.multiplier for limit in self.limits.values())

    def observe(self, states: StateArray) -> None:
        agent = self.agent
        for key, limit in self.limits.items():
            limit.scaler.discount_factor = agent.discount_factor
            costs, done, masks = agent.of_every_rank(states[key], states.done, states.mask)
            limit.observe(costs.tolist(), done.tolist(), masks.tolist(), agent.steps)

    def cut(self) -> None:
        for limit in self.limits.values():
            limit.cut()

    def transform_scaled(self, batch: Batch) -> Batch:
        penalty = sum(limit.multiplier * limit.scaler(batch.info[key]) for key, limit in self.limits.items())
        return batch.replace(rewards=(batch.rewards - penalty) / self.reward_worth)

    def log(self, logger: Logger) -> None:
        for key, limit in self.limits.items():
            logger.add_info(f"multiplier/{key}", limit.multiplier)


class Limit(Stateful):
    """The error is relative to the limit, and the cost is scaled as rewards are, so the cost's units never matter.

    The controller sets log(1 + λ), so it reaches a large multiplier soon, and still sets a small one finely.
    """

    saved = ("multiplier", "_running", "_finished", "_smoothed", "_integral", "_adjusted_at")

    def __init__(self, limit: float, run_steps: int) -> None:
        self.limit, self._interval = limit - MARGIN * abs(limit), run_steps / ADJUSTMENTS
        self.scaler = RewardScaler("adaptive")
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
        self._running = np.full(1, np.nan)
        self.scaler.cut()

    def _adjust(self, cost: float, intervals: float) -> None:
        before = cost if self._smoothed is None else self._smoothed
        self._smoothed = before + SMOOTHING * (cost - before)
        unit = (abs(self.limit) + abs(self._smoothed)) / 2 or 1.0
        error, rise = (self._smoothed - self.limit) / unit, max(self._smoothed - before, 0) / unit
        self._integral = min(max(self._integral + INTEGRAL * intervals * error, 0), GREATEST_CONTROL)
        self.multiplier = math.expm1(max(self._integral + PROPORTIONAL * error + DERIVATIVE * rise, 0))
