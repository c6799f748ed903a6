"""Local times repeat an hour in autumn and skip one in spring. This undoes both."""

import zoneinfo
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache

import numpy as np

from all.core import InputError
from all.datasets.log import Labels
from all.datasets.ordering import Clock, grouped, longest_step, pace

HOUR = 3_600


def without_clock_changes(clock: Clock, ids: np.ndarray, labels: Labels) -> Clock:
    """A change is an hour's break in an id's pace, at just the time when some zone's clocks made that break."""
    if not clock.is_local:
        return clock
    order = grouped(ids)
    same, steps = np.diff(ids[order]) == 0, np.diff(clock.values[order])
    if (steps[same] < 0).sum() > (steps[same] > 0).sum():
        order, same, steps = order[::-1], same[::-1], -steps[::-1]
    rising = order[np.lexsort((clock.values[order], np.cumsum(np.append(False, ~same))))]
    rises = np.diff(clock.values[rising])
    usual, is_regular = pace(rises[same & (rises > 0)])
    if usual > 2 * HOUR:
        return clock
    wall, values, changes = clock.values, clock.values.copy(), set[float]()
    edges = np.concatenate([[0], np.flatnonzero(~same) + 1, [len(ids)]])

    def rows_around(at: int) -> slice:
        return slice(*edges[np.searchsorted(edges, at, side="right") - 1 :][:2])

    for at in np.flatnonzero(same & (rises > HOUR) & (rises - HOUR <= longest_step(usual, is_regular))).tolist():
        if HOUR in _shifts(hour := _hour_between(wall[rising[at : at + 2]])):
            values[rising[at + 1 : rows_around(at).stop]] -= HOUR
            changes.add(hour)

    # Only the file's order tells the two passes through an hour apart, and in a shuffled file half the steps go back.
    if (steps[same] < 0).sum() <= max(1, same.sum() / 3):
        back = same & (steps > -HOUR) & (steps < (usual - HOUR / 2 if is_regular else 0))
        turns: dict[tuple[int, float], list[int]] = {}
        for at in np.flatnonzero(back).tolist():
            turns.setdefault((ids[order[at]], _hour_between(wall[order[at : at + 2]])), []).append(at)
        for (_, hour), (at, *others) in turns.items():
            if not others and -HOUR in _shifts(hour):
                own = rows_around(at)
                rows, is_after = order[own], np.arange(own.start, own.stop) > at
                values[rows] += HOUR * ((wall[rows] > wall[order[at]]) | (is_after & (wall[rows] >= hour)))
                changes.add(hour)
    if is_regular and (rises[same] <= usual / 2).any():
        _require_one_pass(clock, values, ids, usual, labels)
    return replace(clock, values=values, changes=tuple(_time(hour) for hour in sorted(changes)))


def _require_one_pass(clock: Clock, values: np.ndarray, ids: np.ndarray, usual: float, labels: Labels) -> None:
    """Rows that were sorted by local time, or shuffled, leave twice as many in the repeated hour."""
    hours = (values // HOUR).astype(np.int64)
    hours -= hours.min()
    _, firsts, counts = np.unique(ids * (hours.max() + 1) + hours, return_index=True, return_counts=True)
    for row in firsts[counts > 1.5 * max(np.median(counts), HOUR / usual)]:
        if -HOUR in _shifts(hour := clock.values[row] // HOUR * HOUR):
            raise InputError(
                f"{labels.row(row)}, column {clock.name}: clocks went back and repeated the hour from "
                f"{_time(hour):%Y-%m-%d %H:%M}, and its rows do not show which came first. Export the times in UTC or "
                "with their offsets; in --columns, time = [] keeps the file's order"
            )


def _hour_between(pair: np.ndarray) -> float:
    return pair.mean() // HOUR * HOUR


def _time(seconds: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


@cache
def _shifts(hour: float) -> set[float]:
    """How far each zone's clocks moved to skip or repeat this hour."""
    first = _time(hour + HOUR / 2)
    second = first.replace(fold=1)
    pairs = {(zone.utcoffset(first), zone.utcoffset(second)) for zone in _zones()}
    return {(after - before).total_seconds() for before, after in pairs if before is not None and after is not None}


@cache
def _zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in zoneinfo.available_timezones()]
