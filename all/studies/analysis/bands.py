"""From each run's own curve to one curve with an interval."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from all.experiments.reporting.curves import smoothed_returns
from all.studies.analysis.estimates import estimate_iqm
from all.studies.analysis.results import Result

POINTS = 50
RESAMPLES = 2_000  # for each point; more would not move a pixel


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Band(NamedTuple):
    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def curve(result: Result, column: str, is_training: bool) -> Curve:
    """Against `column`, which is `step` or `seconds`."""
    if is_training:
        return Curve(*smoothed_returns(result.episodes, POINTS, column))
    return Curve(*(np.array([row[key] for row in result.evaluations], float) for key in (column, "mean")))


def band(strata: Sequence[Sequence[Curve]]) -> Band:
    """The interquartile mean, over the span that every run covers: a run that dropped out would look like learning.

    Where no such span exists, as when each run has one evaluation, it is one point, of each run's nearest value.
    """
    curves = [each for stratum in strata for each in stratum]
    start, end = max(each.x[0] for each in curves), min(each.x[-1] for each in curves)
    grid = np.linspace(start, end, 2 * POINTS) if start < end else np.array([start])
    values = [np.array([np.interp(grid, *each) for each in stratum]) for stratum in strata]
    points = [estimate_iqm([runs[:, index] for runs in values], RESAMPLES) for index in range(len(grid))]
    return Band(grid, *np.array(points).T)
