"""Which row follows which. Logs run newest first, interleave machines, reuse ids and leave gaps."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from all.core import InputError
from all.datasets.log import Labels

STEADY = 0.1  # how far from the usual interval most of a regular log's are
REGULAR_GAP, IRREGULAR_GAP = 1.5, 20  # usual intervals, beyond which a row is missing
SHORTEST_PAUSE = 10  # seconds; the wall clock of a quick simulator stalls for less than this
OWN_PACE = 5  # intervals, from which an episode is judged by its own usual one
RARE = 0.05


@dataclass(frozen=True)
class Clock:
    name: str
    values: np.ndarray
    is_stated: bool  # by the user, and not found by its name or its looks
    is_calendar: bool  # so its unit is the second
    max_gap: float | None = None
    is_local: bool = False  # so it may change for summer time
    changes: tuple[datetime, ...] = ()  # the hours that it skipped or repeated, which `values` no longer do


@dataclass(frozen=True)
class Arrangement:
    order: np.ndarray | None  # None if that is the file's own
    last: np.ndarray  # in that order, the rows after which the id changes or time breaks
    gaps: int = 0
    is_sorted: bool = False  # by time, against the file's order
    is_shuffled: bool = False  # which took more than reading from the bottom
    clock: Clock | None = None

    def is_like(self, other: "Arrangement") -> bool:
        if self.order is None or other.order is None:
            return self.order is other.order and np.array_equal(self.last, other.last)
        return np.array_equal(self.order, other.order) and np.array_equal(self.last, other.last)

    def notes(self) -> list[str]:
        notes = []
        if self.clock and self.is_sorted:
            notes.append(f"rows are put in the order of their times, in {self.clock.name}")
        if self.clock and self.clock.changes:
            hours = ", ".join(f"{hour:%Y-%m-%d %H:%M}" for hour in self.clock.changes)
            notes.append(f"{self.clock.name} is read as local time, whose clocks changed at {hours}")
        if self.gaps:
            notes.append(f"gaps in time, each of which ends an episode: {self.gaps:,}")
        return notes


def arrange(
    ids: np.ndarray,
    ended: np.ndarray,
    labels: Labels,
    interleaved: bool | None = None,
    clock: Clock | None = None,
    is_chained: bool = False,
) -> Arrangement:
    """`ids` are whole numbers from 0, `ended` has the flags, and `is_chained` means next observations are logged."""
    if interleaved is False:
        ids = np.cumsum(np.diff(ids, prepend=ids[0]) != 0)
    order = grouped(ids)
    last = np.append(np.diff(ids[order]) != 0, True)
    gaps, is_sorted, is_shuffled, is_settled = 0, False, False, is_chained
    if clock and not ended.all():
        order, is_sorted, is_shuffled = _by_time(order, ids, ended, clock, labels)
        last = np.append(np.diff(ids[order]) != 0, True)
        inside, steps = ~(last | ended[order])[:-1], np.diff(clock.values[order])
        breaks, is_regular = _breaks(steps, inside, last, clock)
        if is_sorted and not (clock.is_stated or is_regular or (clock.is_calendar and not is_shuffled)):
            raise _unsure(clock, "does not rise down the file, and its steps are uneven")
        if clock.is_stated or not is_chained:
            last[:-1] |= breaks
            gaps = int(breaks.sum())
        is_settled |= is_shuffled or clock.max_gap is not None or (is_regular and bool(steps[inside].all()))
    if interleaved is None and not is_settled:
        _require_no_reuse(ids, order, last | ended[order], labels)
    return Arrangement(order if (np.diff(order) != 1).any() else None, last, gaps, is_sorted, is_shuffled, clock)


def _runs(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = np.append(0, np.flatnonzero(np.diff(ids)) + 1)
    return starts, np.diff(starts, append=len(ids))


def grouped(ids: np.ndarray) -> np.ndarray:
    """Each id's rows together, in the order in which the ids first appear."""
    starts, lengths = _runs(ids)
    _, firsts, groups = np.unique(ids[starts], return_index=True, return_inverse=True)
    if len(firsts) == len(starts):
        return np.arange(len(ids))
    return np.argsort(np.repeat(firsts[groups], lengths), kind="stable")


def _require_no_reuse(ids: np.ndarray, order: np.ndarray, last: np.ndarray, labels: Labels) -> None:
    """Machines that take turns leave many lone rows. An id that comes back after whole blocks may be a new episode."""
    resumed = ~last[:-1] & (abs(np.diff(order)) != 1)
    lone = _runs(ids)[1] == 1
    if resumed.any() and lone.sum() < max(2, len(lone) / 3):
        before, after = order[resumed.argmax() :][:2]
        raise InputError(
            f"{labels.row(after)}, column {labels.column('episodes')}: the id of {labels.row(before)} comes back after "
            "others. In --columns, give interleaved = false if a new episode starts there, or true if that one goes on"
        )


def _by_time(
    order: np.ndarray, ids: np.ndarray, ended: np.ndarray, clock: Clock, labels: Labels
) -> tuple[np.ndarray, bool, bool]:
    """The order; whether that is a new one; and whether it took more than reading from the bottom."""
    same, steps = np.diff(ids[order]) == 0, np.diff(clock.values[order])
    is_reversed = bool((same & (steps < 0)).sum() > (same & (steps > 0)).sum())
    if is_reversed:
        closing = np.append(~same, True)  # newest first, a flag would be on each id's first row
        if not clock.is_stated and ended[order][closing].all() and not ended[order][np.roll(closing, 1)].any():
            raise _unsure(clock, "falls down the file, though the flags are on the last rows")
        upward = np.argsort(ids[::-1], kind="stable") if (np.diff(ids) >= 0).all() else grouped(ids[::-1])
        order = len(ids) - 1 - upward
        same, steps = np.diff(ids[order]) == 0, np.diff(clock.values[order])
    back = np.flatnonzero(same & (steps < 0) & ~ended[order][:-1]) + 1
    if not len(back):
        return order, is_reversed, False
    times = clock.values[order]
    rising = np.lexsort((times, ids[order]))
    together = np.diff(ids[order][rising]) == 0
    is_rare = len(back) < RARE * len(order)
    # A few late rows sort into place. Sorting two spans that overlap would weave them together.
    is_woven = is_rare and (together & (np.diff(rising) != 1)).sum() > 4 * len(back)
    if not is_woven and not (together & (np.diff(times[rising]) == 0)).any():
        return order[rising], True, True
    starts, lengths = _runs(ids[order])
    is_restart = times[back] == np.repeat(np.minimum.reduceat(times, starts), lengths)[back]
    if is_rare or is_restart.all():
        return order, is_reversed, False
    problem = f"goes back at {labels.row(order[back[is_restart.argmin()]])}, and has one time twice in an episode"
    raise _unsure(clock, problem, 'episode = ["machine", "day"], or whichever columns tell those rows apart')


def _breaks(steps: np.ndarray, inside: np.ndarray, last: np.ndarray, clock: Clock) -> tuple[np.ndarray, bool]:
    """Where time goes back or skips, and whether it otherwise keeps a steady pace."""
    usual, is_regular = pace(steps[inside & (steps > 0)])
    limit = longest_step(usual, is_regular)
    if clock.is_calendar and not clock.is_stated and usual < 0.5:
        limit = max(limit, SHORTEST_PAUSE)
    skips = inside & (steps > (limit if clock.max_gap is None else clock.max_gap))
    if clock.max_gap is None and skips.any():  # one machine may log less often than the others
        edges = np.append(0, np.flatnonzero(last) + 1)
        counts = np.add.reduceat(np.append(skips, False), edges[:-1], dtype=int)
        for episode in np.flatnonzero(counts >= np.maximum(OWN_PACE, np.diff(edges) / 4)):
            own = slice(edges[episode], edges[episode + 1] - 1)
            skips[own] &= steps[own] > longest_step(*pace(steps[own][inside[own]]))
    return skips | (inside & (steps < 0)), is_regular


def longest_step(usual: float, is_regular: bool) -> float:
    return usual * (REGULAR_GAP if is_regular else IRREGULAR_GAP)


def pace(steps: np.ndarray) -> tuple[float, bool]:
    """The usual step, and whether most are near it. It reorders `steps`, so as to copy no long log again."""
    if not len(steps):
        return np.inf, True
    middle = (len(steps) - 1) // 2
    steps.partition(middle)
    usual = float(steps[middle])
    return usual, bool(np.mean((steps >= (1 - STEADY) * usual) & (steps <= (1 + STEADY) * usual)) >= 0.5)


def _unsure(clock: Clock, problem: str, hint: str = "") -> InputError:
    hint = hint or f'time = "{clock.name}" to order the rows by it'
    return InputError(f"column {clock.name} {problem}. In --columns, give {hint}; time = [] keeps the file's order")
