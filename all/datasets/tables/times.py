"""The column that says when each row was, and the order that follows from it."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from all.core import InputError
from all.datasets.columns import Columns
from all.datasets.names import plain
from all.datasets.ordering import Arrangement, Clock
from all.datasets.tables.cells import Cells

# Best first: a step's number is exact, where a simulator's wall clock is not.
NAMES = (
    r"(time_?)?step(_(id|index|number|no))?",
    r"time_?stamp(_.*)?|date_?time(_.*)?|ts",
    r"time(_?\(\w+\)|_(s|ms|sec|seconds|utc|local))?",
    "t",
    "date",
)
STAMP = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T]\d\d?:\d\d.*")
TIME_OF_DAY = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"
DAY = 86_400


def time_columns(header: Sequence[str], head: Any, free: Sequence[int], observed: Sequence[int]) -> list[list[int]]:
    """The columns that may hold the time, best first. A date and a time of day go together."""
    names = {at: plain(header[at]) for at in [*free, *observed]}
    firsts = {at: str(next(iter(head[at].dropna()), "")).strip() for at in free}
    # Among observations, `t` may be a temperature and `time` may wrap.
    found = [
        [at] for name in NAMES for at in names if re.fullmatch(name, names[at]) and (at in free or name == NAMES[1])
    ]
    clocks = [at for at in free if re.fullmatch(TIME_OF_DAY, firsts[at])]
    dates = [at for at in free if names[at] in ("date", "day", "datum")]
    if dates and clocks and not any(re.fullmatch(NAMES[0], name) for name in names.values()):
        found.insert(0, [dates[0], clocks[0]])
    return found + [[at] for at in free if STAMP.fullmatch(firsts[at]) and [at] not in found][:1]


def clocks(candidates: Sequence[Sequence[Cells]], columns: Columns, mark: str) -> list[Clock]:
    """The readings of the first candidate that holds times. There are two where day and month could be swapped."""
    for parts in candidates:
        name, is_stated = " and ".join(part.name for part in parts), bool(columns.time)
        readings = [_readings(part, columns.time_format, mark, is_stated) for part in parts]
        if not all(readings):
            continue
        is_calendar = readings[0][0][1]
        if len(parts) > 1:
            of_day = readings[1][0][0] % DAY if readings[1][0][1] else readings[1][0][0] * 3600
            if not is_calendar or of_day.max() > DAY:
                raise InputError(f"time in --columns must be one column, or a date and a time of day, not {name}")
            readings[0] = [(values + of_day, True) for values, _ in readings[0]]
        # A number that mostly stands still is a phase, as a recipe's step is.
        if is_stated or is_calendar or np.mean(np.diff(readings[0][0][0][:10_000], append=np.inf) == 0) < 0.9:
            return [Clock(name, values, is_stated, is_calendar, columns.max_gap) for values, _ in readings[0]]
    if columns.max_gap is not None:
        raise InputError('max_gap needs a column of times; in --columns, time = "NAME" names it')
    return []


def arranged(readings: Sequence[Clock], arrange: Callable[[Clock | None], Arrangement]) -> Arrangement:
    """Whether 01/02 is in January matters only if the rows then fall differently."""
    if len(readings) < 2:
        return arrange(readings[0] if readings else None)
    first, second = map(arrange, readings)
    for each, other in ((first, second), (second, first)):
        if not each.gaps and (other.gaps or not each.is_sorted):
            return each
    if np.array_equal(first.last, second.last) and np.array_equal(first.order, second.order):  # type: ignore[arg-type]
        return first
    raise InputError(
        f"column {readings[0].name} could have the day or the month first; in --columns, give its form, such as "
        'time_format = "%d/%m/%Y %H:%M"'
    )


def _readings(cells: Cells, form: str | None, mark: str, is_stated: bool) -> list[tuple[np.ndarray, bool]]:
    """Each way to read it, and whether that is in a calendar's seconds."""
    values = cells.values
    if values.dtype.kind in "mM":
        readings = [(_seconds(values), True)]
    elif cells.is_numeric and not form:
        readings = [(values.to_numpy(float, na_value=np.nan), False)]
    else:
        readings = _from_text(cells, form, mark)
    unread = [int((~np.isfinite(times)).sum()) for times, _ in readings]
    if not is_stated and not form and min(unread) > len(values) / 2:
        return []
    best = readings[unread.index(min(unread))][0]
    hint = "in --columns, time_format gives the form of its times, and time = [] keeps the file's order"
    cells.refuse(~np.isfinite(best), f"is not a time; {hint}")
    whole = [reading for reading, count in zip(readings, unread, strict=True) if not count]
    return whole[:1] if np.array_equal(whole[0][0], whole[-1][0]) else whole


def _from_text(cells: Cells, form: str | None, mark: str) -> list[tuple[np.ndarray, bool]]:
    text = cells.values.astype(str).str.strip()
    first = next(iter(text[:1000].dropna()), "")
    if form:
        return [(_parsed(text, form), True)]
    if re.match(r"\d{4}-\d\d-\d\d", first):
        return [(_parsed(text, "ISO8601"), True)]
    if re.fullmatch(TIME_OF_DAY, first):
        times = cells.spread(_parsed("2000-01-01 " + cells.distinct[1].astype(str).str.strip(), "mixed") % DAY)
        return [(np.unwrap(times, 0.75 * DAY, period=DAY) if np.isfinite(times).all() else times, True)]  # midnight
    with warnings.catch_warnings(action="ignore"):
        forms = {guess_datetime_format(first, day) for day in ([False] if re.match(r"\d{4}", first) else [False, True])}
    if "." in first[:3]:  # nobody writes the month first with points
        forms = {each for each in forms if each and each.startswith("%d")}
    if not re.search(r"\d[-/ ]\w+[-/ ,]+\d|\d\.\d+\.\d|^[A-Za-z]{3,9}\.? \d", first):
        return [(cells.parsed(mark)[0], False)]
    readings = [(_parsed(text, each), True) for each in sorted(filter(None, forms))]
    if any(np.isfinite(times).all() for times, _ in readings):
        return readings
    # Row by row, which is slow, for forms that pandas cannot name, or that vary.
    slowly = [_parsed(cells.distinct[1].astype(str), "mixed", day) for day in (False, True)]
    return [(cells.spread(times), True) for times in slowly]


def _parsed(text: Any, form: str, day_first: bool = False) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _seconds(pd.to_datetime(text, format=form, dayfirst=day_first, errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        raise InputError(f"time_format in --columns cannot be used: {error}") from None


def _seconds(times: Any) -> np.ndarray:
    return (times - times.min()).dt.total_seconds().to_numpy(float, na_value=np.nan) + (
        0 if times.dtype.kind == "m" or times.isna().all() else times.min().timestamp()
    )
