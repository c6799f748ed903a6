"""A column of dates, times or durations as seconds. A cell that is none becomes NaN.

pandas guesses no form for many stamps, and reads them one by one with day and month in either order. So a stamp is cut
into its date, its time of day and its zone, and the dates are read in one order at a time.
"""

import re
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from all.core import InputError
from all.datasets.clock_changes import HOUR
from all.datasets.ordering import REGULAR_GAP, pace
from all.datasets.tables.cells import Cells
from all.datasets.tables.zones import seconds_of, without_zones

DAY = 86_400
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d{4}|\d\d(?!\d|:\d\d(?::\d\d)?(?![:\d])))"
DATE = "|".join(
    [
        r"\d{1,4}[-/._年] ?\d\d?[-/._月] ?\d{1,4}[.日]?",
        r"(?:19|20)\d\d[01]\d[0-3]\d",
        rf"\d{{4}}[-/. ]*{_MONTH}[-/. ]*\d\d?",
        rf"(?:{_DAY}[-/. ]*{_MONTH}|{_MONTH}[-/. ]*{_DAY}(?!\d))(?:[-/., ]*{_YEAR})?",
        rf"(?:\d{{4}}[-/]\d\d?|{_MONTH}[-/. ]*\d{{4}})$",
    ]
)
_STAMP = re.compile(
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
    rf"(?:(?P<date>{DATE})(?:\s+at\s+|[\sT_,@:-]*)|(?=\d\d?[:h]|.*m\.?$))"
    r"(?:(?P<hour>\d\d?)(?:(?P<mark>[:.h-]?)(?P<minute>\d\d)"
    r"(?:(?P=mark)(?P<second>\d\d)(?:[.,:]?(?P<fraction>\d+))?)?)?)?"
    r"\s*(?:(?P<half>[ap])\.?\s?m\b\.?|uhr\b)?\s*(?P<zone>(?:[-+−(\[a-z].*)?)$",
    re.IGNORECASE,
)
_ISO = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
_NUMBER = r"\s*[-+]?(\d*|\d{1,3}([ ,.]\d{3})+)([.,]\d*)?([eE][-+]?\d+)?\s*"
_LONG_DIGITS = r"20\d\d[01]\d[0-3]\d{7}(\d{3}|\d{6,9})"
_PLAIN_DATES = ("%Y %m %d", "%Y%m%d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%b %d %y", "%Y %m", "%b %Y")
_ORDERS = (("%d %m %Y", "%d %m %y", "%d %b %y"), ("%m %d %Y", "%m %d %y", "%d %b %y"), ("%y %m %d", "%y %b %d"))
# Forms of bare digits, with their widths. One with a century is no mere number, where the others may be.
_WITH_CENTURY = {"%Y%m%d%H%M%S": 14, "%Y%m%d%H%M": 12, "%Y%m%d%H": 10, "%Y%m%d": 8}
_WITH_CENTURY |= {"%d%m%Y": 8, "%m%d%Y": 8, "%d%m%Y%H%M": 12, "%m%d%Y%H%M": 12, "%d%m%Y%H%M%S": 14, "%m%d%Y%H%M%S": 14}
_SHORT = {"%y%m%d": 6, "%Y%m": 6, "%Y%j": 7, "%y%m%d%H%M": 10, "%y%m%d%H%M%S": 12, "%H%M": 4, "%H%M%S": 6}


@dataclass(frozen=True)
class Reading:
    """One way to read a column."""

    values: np.ndarray
    is_calendar: bool = True  # so its unit is the second
    is_local: bool = False
    period: float | None = None  # of times that lack a date, or a year


def from_format(text: pd.Series, form: str) -> Reading:
    try:
        return Reading(_parsed(text, form), is_local="%z" not in form.lower())
    except (ValueError, re.error) as error:
        raise InputError(f"time_format in --columns cannot be used: {error}") from None


def readings(cells: Cells, mark: str) -> list[Reading]:
    """There are several where day, month and year could be in several orders."""
    if cells.values.dtype.kind in "mM":
        return [Reading(seconds_of(cells.values), is_local=pd.api.types.is_datetime64_dtype(cells.values))]
    first = cells.values.dropna().head(100).astype(str)
    is_long = _are_most(first.str.fullmatch(_LONG_DIGITS).to_numpy())  # a float would round the last of them
    if not is_long and (cells.is_numeric or _are_most(first.str.fullmatch(_NUMBER).to_numpy())):
        return _from_numbers(cells.parsed(mark)[0])
    text = cells.distinct[1].astype(str).str.strip().str.replace("[\u00a0\u202f]", " ", regex=True)
    text = text.str.replace(r"""^[=["']+(.*?)[]"']*$""", r"\1", regex=True)
    return [replace(each, values=cells.spread(each.values)) for each in _from_text(text)]


def epoch_seconds(numbers: np.ndarray) -> np.ndarray | None:
    """If these count seconds, or a thousandth, millionth or billionth of one, from 1970 to a time in 2001 to 2100."""
    if not (numbers >= 1e9).all():
        return None
    seconds = numbers / 1000.0 ** (np.log10(numbers) // 3 - 3)
    return seconds if (seconds < 4.1e9).all() else None


def skips(values: np.ndarray) -> int:
    """How often the values pass over what their usual step would give. The right reading does so least."""
    steps = np.diff(np.unique(values))
    return int((steps > REGULAR_GAP * pace(steps)[0]).sum())


def from_digits(numbers: np.ndarray, form: str, width: int) -> np.ndarray:
    """Numbers lose their leading zeros, which the form needs."""
    codes, distinct = pd.factorize(numbers // 1)
    fractions = numbers % 1 if form.endswith("%S") else np.where(numbers % 1, np.nan, 0)
    text = pd.Series([f"{number:0{width}.0f}" for number in distinct], dtype=str)
    times = pd.to_datetime(text.where(text.str.len() == width), format=form, errors="coerce")
    times = times.where(times.dt.year.between(1900, 2099) & (times.dt.second < 60))
    return np.append(seconds_of(times), np.nan)[codes] + fractions


def _from_numbers(numbers: np.ndarray) -> list[Reading]:
    some = numbers[:: len(numbers) // 200 + 1]
    some = some[np.isfinite(some)]
    dated = [
        Reading(from_digits(numbers, form, width), is_local=True)
        for form, width in _WITH_CENTURY.items()
        if _are_most(some >= 10 ** (width - 2)) and _are_most(np.isfinite(from_digits(some, form, width)))
    ]
    if dated:
        return dated
    if _are_most((some // 1e12 == 20) & (some % 1e8 == 0)):  # a spreadsheet left only 2.02506E+13 of the digits
        return [Reading(np.full(len(numbers), np.nan))]
    found = [Reading(numbers, is_calendar=False)]
    # A count from 0 that skips once has a gap, though 50, 100 could be 0:50, 1:00.
    if not np.isfinite(numbers).all() or skips(numbers) <= (numbers.min() == 0):
        return found
    for form, width in _SHORT.items():
        if np.isfinite(from_digits(some, form, width)).all():
            values = from_digits(numbers, form, width)
            if np.isfinite(values).all():
                found.append(Reading(values, is_local=True, period=DAY if form.startswith("%H") else None))
    return [min(found, key=lambda each: skips(each.values))]


def _are_most(flags: np.ndarray) -> bool:
    return bool(2 * flags.sum() > len(flags))


def _from_text(text: pd.Series) -> list[Reading]:
    for zone in ("", r"(Z|[-+]\d\d:\d\d)"):  # most logs, and ten times as fast
        if text.str.fullmatch(_ISO + zone).all() and np.isfinite(values := _parsed(text, "ISO8601")).all():
            return [Reading(values, is_local=not zone)]
    # `date` puts the year last, and some put the time first.
    ordered = text.str.replace(r"^(.*[A-Za-z] +\d\d?) (\d\d?:\d\d.*) (\d{4})$", r"\1 \3 \2", regex=True)
    ordered = ordered.str.replace(r"^(\d\d?:[\d:.]+(?: ?[AaPp][Mm])?),? (\d+[-/.]\w+[-/.]\d+)$", r"\2 \1", regex=True)
    parts = ordered.astype(object).str.extract(_STAMP)
    of_day, found = _time_of_day(parts), list[Reading]()
    if parts["date"].notna().any():
        for dates in _dates(parts["date"]):
            values, is_local = without_zones(dates.values + of_day, parts["zone"])
            found.append(Reading(values, is_local=is_local, period=dates.period))
    elif parts["hour"].notna().any():
        is_time = parts["minute"].notna() | parts["half"].notna()
        values, is_local = without_zones(np.where(is_time, of_day, np.nan), parts["zone"])
        found.append(Reading(values, is_local=is_local, period=DAY))
    if not any(np.isfinite(each.values).all() for each in found):
        with warnings.catch_warnings(action="ignore"):
            durations = pd.to_timedelta(text.where(text.str.contains(r"\d[:a-zA-Z]|\d [a-z]")), errors="coerce")
        found.append(Reading(seconds_of(durations)))
    return found


def _time_of_day(parts: pd.DataFrame) -> np.ndarray:
    hour, minute, second = (parts[name].astype(float).fillna(0).to_numpy() for name in ("hour", "minute", "second"))
    fraction = parts["fraction"].dropna().map("0.{}".format).astype(float).reindex(parts.index, fill_value=0)
    has_half = parts["half"].notna().to_numpy()
    is_time = (hour <= np.where(has_half, 12, 24)) & (minute < 60) & (second <= 60)
    hour = np.where(has_half, hour % 12 + 12 * parts["half"].isin(["p", "P"]).to_numpy(), hour)
    return np.where(is_time, hour * HOUR + minute * 60 + second + fraction.to_numpy(), np.nan)


def _dates(written: pd.Series) -> list[Reading]:
    codes, distinct = pd.factorize(written)
    spaced = (re.sub(r"(?<=\d)(st|nd|rd|th)", "", date.lower()) for date in distinct)
    text = pd.Series([" ".join(re.findall(r"\d+|(?<![a-z])[a-z]{3}", date)) for date in spaced])
    if not text.str.contains(r"\d{4}| .* ").any():  # no year
        year, days = (2000, 366) if text.isin(["29 feb", "feb 29"]).any() else (2001, 365)
        return [Reading(np.append(_first_of(text + f" {year}", _PLAIN_DATES), np.nan)[codes], period=days * DAY)]
    has_points = all("." in date[:3] for date in distinct)  # nobody writes the month first with points
    orders = [forms for forms in _ORDERS if not (has_points and forms[0].startswith("%m"))]
    found = [_first_of(text, (*_PLAIN_DATES, *forms)) for forms in orders]
    # Of 24.06.25 and its like, the year is the part that varies least.
    ranks = [(np.isnan(days).sum(), pd.to_datetime(days, unit="s").year.nunique()) for days in found]
    best = min(ranks)
    return [Reading(np.append(days, np.nan)[codes]) for days, rank in zip(found, ranks, strict=True) if rank == best]


def _first_of(text: pd.Series, forms: tuple[str, ...]) -> np.ndarray:
    """Each cell in the first form that fits it, since files that were joined may differ."""
    seconds = np.full(len(text), np.nan)
    for form in forms:
        if (unread := np.isnan(seconds)).any():
            seconds[unread] = _parsed(text[unread], form)
    return seconds


def _parsed(text: pd.Series, form: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        return seconds_of(pd.to_datetime(text, format=form, errors="coerce", utc=True))
