"""The column that says when each row was, and the order that follows from it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from all.core import InputError
from all.datasets.clock_changes import HOUR
from all.datasets.columns import Columns
from all.datasets.names import plain
from all.datasets.ordering import Arrangement, Clock, grouped, pace
from all.datasets.tables.cells import Cells
from all.datasets.tables.stamps import DATE, DAY, Reading, epoch_seconds, from_digits, from_format, readings, skips
from all.datasets.tables.zones import seconds_of

_UNIT = r"(_?[(\[].*[)\]]|_(s|ms|us|ns|secs?|seconds|millis|utc|gmt|local|epoch|unix))?"
STEP = r"(time_?)?step(_(id|index|number|no))?"
STAMP = rf"time_?stamp(_.*)?|date_?time(_.*)?|(@?time_?stamp|date[_/&]+time|ts){_UNIT}"
TIME, DATED = f"_?time{_UNIT}", f"date{_UNIT}"
HINT = r"time|date|stamp|epoch|unix|utc|clock|created|zeit|(^|_)(ts|at|when)($|_)"
COUNTER = r"(^|_)(id|index|no|number|serial|count|total)$"
# Text that is surely meant as a time, where `1.12.30` and `1:20` may not be.
SURE = re.compile(
    rf"^\W*([a-z]+[., ]+)?((?=.*(19|20)\d\d)({DATE}|\d\d?\W+[a-z]{{3,}}\W+\d{{4}})|({DATE}).+\d:\d\d)"
    r"|(19|20)\d\d.*\d:\d\d|^\d{6}[ T]\d{4}|^/Date\(",
    re.IGNORECASE,
)
UNITS = {"hour": HOUR, "minute": 60, "second": 1}
_ADVICE = "in --columns, time_format gives the form of its times, and time = [] keeps the file's order"


def time_columns(
    head: Mapping[int, Cells], free: Sequence[int], observed: Sequence[int], has_ends: bool = True
) -> list[list[int]]:
    """The columns that may hold the time, best first. A date and a time of day go together. An observed step is
    needed only where the log `has_ends` in no id or flag."""
    names = {at: plain(head[at].name) for at in [*free, *observed]}
    kinds = {at: kind for at in free if (kind := _kind(head[at]))}

    def named(pattern: str, among: Sequence[int] = free) -> list[int]:
        return [at for at in among if re.fullmatch(pattern, names[at])]

    def looking(kind: str) -> list[int]:
        return sorted((at for at in kinds if kinds[at] == kind), key=lambda at: not re.search(HINT, names[at]))

    def parts(*wanted: str) -> list[int]:
        return [at for name in wanted for at in named(f"{name}s?", list(names))[:1] if _counts(head[at])]

    dates = [*named(f"{DATED}|day|datum"), *looking("date")]
    of_day = [*(at for at in looking("time of day") if head[at].values.nunique() > 1), *named(f"{TIME}|hhmm(ss)?|zeit")]
    split = [[date, time] for date in dates[:1] for time in of_day[:1] if date != time]
    if parts("hour"):
        split += [[date, *parts(*UNITS)] for date in looking("date")[:1]]
    if len(calendar := parts("year", "month", "day")) == 3:
        split.append(calendar + (of_day[:1] or parts(*UNITS)))
    # A step's number is exact, where a simulator's wall clock is not. Among observations, `t` may be a temperature
    # and `time` may wrap.
    best = [[at] for at in [*named(STEP), *named(STAMP, list(names))]]
    first = [each for each in best if kinds.get(each[0]) not in ("date", "time of day")]
    rest = [*named(TIME), *named("t"), *looking("stamp")]
    rest += [at for at in looking("time of day") if _runs_one_way(head[at])]
    rest += [*named(DATED), *(at for at in looking("date") if _is_sure(head[at]) or _runs_one_way(head[at]))]
    rest += [at for at in named(STEP, [] if has_ends else observed) if _counts_steps(head[at])]
    return [list(each) for each in dict.fromkeys(map(tuple, [*first, *split, *best, *([at] for at in rest)]))]


def _counts(cells: Cells) -> bool:
    """Below a row of units, numbers may be stored as text."""
    return not cells.parsed(".")[1].any()


def _counts_steps(cells: Cells) -> bool:
    """Up by one, or back to the start."""
    numbers = cells.parsed(".")[0]
    return bool(((np.diff(numbers) == 1) | (numbers[1:] == numbers.min())).all() and len(set(numbers)) > 2)


def _kind(cells: Cells) -> str | None:
    """What a column's first rows look like."""
    name, values = plain(cells.name), cells.values
    if values.isna().mean() > 0.5 or values.dtype.kind == "b" or re.fullmatch(STEP, name):
        return None
    if cells.is_numeric and (float(values.max()) < 1e6 or re.search(COUNTER, name)):
        return None
    reading = _likeliest(cells)
    known = reading.values[np.isfinite(reading.values)]
    if len(known) <= values.count() / 2:
        return "stamp" if _is_sure(cells) else None  # to be refused
    if not reading.is_calendar:
        if (seconds := epoch_seconds(known)) is None:
            return None
        steps = np.diff(np.unique(seconds))
        return "stamp" if re.search(HINT, name) or (len(steps) > 1 and pace(steps)[1]) else None
    if reading.period == DAY or (known < DAY).all():  # spreadsheets date a time of day 1899
        return "time of day"
    return "stamp" if (known % DAY).any() else "date"


def _likeliest(cells: Cells) -> Reading:
    return min(readings(cells, "."), key=lambda each: np.isnan(each.values).sum())


def _is_sure(cells: Cells) -> bool:
    return bool(np.mean([bool(SURE.search(str(cell).strip())) for cell in cells.values.dropna().head(20)]) > 0.5)


def _runs_one_way(cells: Cells) -> bool:
    """As time does, and a duration, a ratio or a version does not."""
    turns = np.sign(np.diff(_likeliest(cells).values))
    return bool(abs(np.nansum(turns)) > max(1, np.count_nonzero(turns) / 2))


def clocks(candidates: Sequence[Sequence[Cells]], columns: Columns, mark: str, ids: np.ndarray) -> list[Clock]:
    """Each reading of the first candidate that tells an episode's rows apart. Times that cannot be read are refused."""
    is_stated = bool(columns.time)
    order = grouped(ids)[:100_000] if candidates else ids[:0]
    same = np.diff(ids[order]) == 0
    for parts in candidates:
        name = " and ".join(part.name for part in parts)
        if not (is_stated or all(map(_may_be_time, parts))):
            continue
        form = columns.time_format
        found = _joined(parts, form, mark) if len(parts) > 1 else _read(parts[0], form, mark)
        if is_stated and not found:
            raise InputError(f"time in --columns must be one column, or a date and a time of day, not {name}")
        if not found:
            continue
        moves = np.diff(found[0].values[order])[same] != 0
        is_phase = re.fullmatch(f"{STEP}|t", plain(name)) and moves.sum() < len(moves) / 10  # as a recipe's step is
        if is_stated or (moves.any() and not is_phase) or not len(moves):
            return [_clock(name, each, columns) for each in found]
    if columns.max_gap is not None:
        raise InputError('max_gap needs a column of times; in --columns, time = "NAME" names it')
    return []


def _may_be_time(cells: Cells) -> bool:
    """`time` may be `night`, and `step` may be `Rinse 2`."""
    name, text = plain(cells.name), cells.values.dropna().head(1000).astype(str)
    if re.fullmatch(f"{STEP}|t", name):
        return bool(text.str.match(r"\s*[-+]?[.,]?\d").mean() > 0.5)
    return bool(text.str.contains(r"\d" if not re.fullmatch(STAMP, name) else r"\w").any())


def _clock(name: str, reading: Reading, columns: Columns) -> Clock:
    values, is_calendar = reading.values, reading.is_calendar
    if reading.period:  # past midnight, or the new year
        values = np.unwrap(values, 0.75 * reading.period, period=reading.period)
    elif not is_calendar and columns.max_gap is None and (seconds := epoch_seconds(values)) is not None:
        values, is_calendar = seconds, True
    return Clock(
        name, values, bool(columns.time), is_calendar, columns.max_gap, reading.is_local and not reading.period
    )


def _read(cells: Cells, form: str | None, mark: str) -> list[Reading]:
    """The readings that fit every cell."""
    if form and cells.values.dtype.kind not in "mM":
        found = [from_format(cells.values.astype(str).str.strip(), form)]
    elif cells.is_numeric and re.fullmatch(STEP, plain(cells.name)):
        found = [Reading(cells.numbers(mark), is_calendar=False)]
    else:
        found = readings(cells, mark)
    unread = [~np.isfinite(each.values) for each in found]
    cells.refuse(min(unread, key=np.sum), f"is not a time that can be read; {_ADVICE}")
    whole = [each for each, bad in zip(found, unread, strict=True) if not bad.any()]
    return [each for at, each in enumerate(whole) if not any(np.array_equal(each.values, x.values) for x in whole[:at])]


def _joined(parts: Sequence[Cells], form: str | None, mark: str) -> list[Reading]:
    """A date, in one column or three, and a time of day, in one or in hours, minutes and seconds."""
    names = [plain(part.name).removesuffix("s") for part in parts]
    if form:
        text = [part.values.astype(str).str.strip() for part in parts]
        if np.isfinite((whole := from_format(text[0].str.cat(text[1:], " "), form)).values).any():
            return [whole]
    if names[:3] == ["year", "month", "day"]:
        frame = pd.DataFrame({name: part.numbers(mark) for name, part in zip(names[:3], parts, strict=False)})
        dates, rest = [Reading(seconds_of(pd.to_datetime(frame, errors="coerce")), is_local=True)], parts[3:]
        parts[2].refuse(np.isnan(dates[0].values), f"is no day of that row's year and month; {_ADVICE}")
    else:
        dates, rest = _read(parts[0], form, mark), parts[1:]
    if not dates[0].is_calendar:  # days are numbered, or are a spreadsheet's serial numbers
        seconds = epoch_seconds(dates[0].values)
        dates = [Reading(dates[0].values * DAY if seconds is None else seconds)]
    if not rest:
        return dates
    if len(rest) > 1:
        units = [UNITS.get(name, np.nan) for name in names[-len(rest) :]]
        times = [Reading(np.dot(units, [part.numbers(mark) for part in rest]), is_local=True)]
    else:
        times = _times_of_day(rest[0], dates[0].values, mark)
    times = [each for each in times if np.isfinite(each.values).all()]
    if not times:
        return []
    time = min(times, key=lambda each: skips(dates[0].values + each.values))
    if not time.is_calendar:
        return [time]
    starts = [each.values // DAY * DAY if each.is_local else each.values for each in dates]
    return [
        replace(date, values=start + time.values, is_local=date.is_local and time.is_local)
        for date, start in zip(dates, starts, strict=True)
    ]


def _times_of_day(cells: Cells, dates: np.ndarray, mark: str) -> list[Reading]:
    """Each that it could be: a number may count hours, days, minutes or seconds, or be the digits of a time."""
    numbers, bad = cells.parsed(mark)
    if bad.any() or cells.values.dtype.kind in "mM":
        time = _read(cells, None, mark)[0]
        if time.period or cells.values.dtype.kind == "m":
            return [Reading(time.values, is_local=time.is_local or cells.values.dtype.kind == "m")]
        return [replace(time, values=time.values % DAY)] if (time.values < DAY).all() else []
    cells.refuse(np.isnan(numbers), f"is not a time that can be read; {_ADVICE}")
    turns = np.sign(np.diff(dates))
    if turns.any() and (np.sign(np.diff(numbers)) == turns)[turns != 0].all() and numbers.max() > 24:
        return [Reading(numbers, is_calendar=False)]  # it runs on through midnight, so it needs no date
    digits = [from_digits(numbers, "%H%M", 4) % DAY, from_digits(numbers, "%H%M%S", 6) % DAY]
    found = [numbers * HOUR, numbers * DAY, *digits, numbers * 60, numbers]
    return [Reading(each, is_local=True) for each in found if each.min() >= 0 and each.max() <= DAY + HOUR]


def arranged(readings: Sequence[Clock], arrange: Callable[[Clock | None], Arrangement]) -> Arrangement:
    """Whether 01/02 is in January matters only if the rows then fall differently."""
    if len(readings) < 2:
        return arrange(readings[0] if readings else None)
    found, errors = [], []
    for clock in readings:
        try:
            found.append(arrange(clock))
        except InputError as error:
            errors.append(error)
    found = [each for each in found if not each.gaps] or found
    found = [each for each in found if not each.is_shuffled] or found
    if not found:
        raise errors[0]
    is_ambiguous = errors and found[0].is_shuffled
    if not is_ambiguous and all(each.is_like(found[0]) for each in found):
        return found[0]
    raise InputError(
        f"column {readings[0].name} could have the day, the month or the year first; in --columns, give its form, "
        'such as time_format = "%d/%m/%Y %H:%M"'
    )
