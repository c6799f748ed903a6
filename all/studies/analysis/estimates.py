"""Statistics for a handful of runs (Agarwal et al. 2021, arXiv 2108.13264).

A *stratum* is the scores of one agent's runs in one environment. Runs are resampled within their stratum.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES, PROFILE_RESAMPLES = 20_000, 2_000
Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]


class Estimate(NamedTuple):
    """A value, and the ends of its 95% percentile-bootstrap interval. They are NaN where no stratum has two runs, since
    resampling then gives an interval of no width, which would read as certainty."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> list[float] | None:
        return None if math.isnan(self.low) else [self.low, self.high]


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Along the last axis. A quarter of the scores, rounded down, is dropped from each end."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def _pooled(strata: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(strata, -1)


def _means(strata: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([scores.mean(-1) for scores in strata], -1)


# Each takes strata whose last axis is their runs. The optimality gap is the mean shortfall from a score of 1.
AGGREGATES: dict[str, Statistic] = {
    "median": lambda strata: np.median(_means(strata), -1),
    "mean": lambda strata: _means(strata).mean(-1),
    "iqm": lambda strata: interquartile_mean(_pooled(strata)),
    "optimality_gap": lambda strata: 1 - np.minimum(_pooled(strata), 1).mean(-1),
}


def estimate(statistic: Statistic, strata: Sequence[np.ndarray], resamples: int = RESAMPLES) -> Estimate:
    return _estimate(statistic(strata), statistic(_resampled(strata, resamples)), strata)


def estimate_iqm(strata: Sequence[np.ndarray], resamples: int = RESAMPLES) -> Estimate:
    return estimate(AGGREGATES["iqm"], strata, resamples)


def estimate_profile(strata: Sequence[np.ndarray], thresholds: Iterable[float]) -> list[Estimate]:
    """The performance profile: the fraction of runs that score above each threshold."""
    scores, drawn = _pooled(strata), _pooled(_resampled(strata, PROFILE_RESAMPLES))
    return [_estimate((scores > each).mean(), (drawn > each).mean(-1), strata) for each in thresholds]


def _resampled(strata: Sequence[np.ndarray], resamples: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)  # the same runs always give the same interval
    return [random.choice(scores, (resamples, len(scores))) for scores in strata]


def estimate_improvement(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of ours beats one of theirs, in an environment picked at random. A tie counts half."""
    random = np.random.default_rng(0)

    def shares(count: int) -> np.ndarray:
        """How much of each resample each run makes up."""
        return random.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count

    wins = [(np.sign(np.subtract.outer(x, y)) + 1) / 2 for x, y in zip(ours, theirs, strict=True)]
    drawn = [(shares(table.shape[0]) @ table * shares(table.shape[1])).sum(1) for table in wins]
    return _estimate(np.mean([table.mean() for table in wins]), np.mean(drawn, axis=0), ours, theirs)


def _estimate(value: np.ndarray | np.floating, drawn: np.ndarray, *agents: Sequence[np.ndarray]) -> Estimate:
    has_spread = all(max(map(len, strata)) > 1 for strata in agents)
    low, high = np.percentile(drawn, [2.5, 97.5]) if has_spread else (math.nan, math.nan)
    return Estimate(float(value), float(low), float(high))
