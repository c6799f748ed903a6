"""Time zones, as logs write them after a time."""

import re
import zoneinfo
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd

from all.datasets.clock_changes import HOUR

_OFFSET = re.compile(r"\(?(?:UTC?|GMT)?\s*([-+])(\d\d?):?(\d\d)?(?!\d)", re.IGNORECASE)
_SUMMER = re.compile("daylight|summer|sommer|MESZ", re.IGNORECASE)


def without_zones(wall: np.ndarray, labels: pd.Series) -> tuple[np.ndarray, bool]:
    """Seconds on one clock, and whether that is a local one. NaN where a zone leaves the instant open."""
    codes, names = pd.factorize(labels.str.replace("−", "-").str.strip(" ()[]"))
    offsets = [_stated_offset(name) for name in names]
    if len(names) == 1 and offsets[0] is None:  # many programs write `CET` or `Eastern Time` all year round
        return wall, True
    if None in offsets and np.isfinite(wall).any():
        year = pd.Timestamp(np.nanmin(wall), unit="s").year
        open_names = [name for name, offset in zip(names, offsets, strict=True) if offset is None]
        known = _named_offsets(open_names, year, is_whole=len(open_names) == len(names))
        offsets = [known.get(name, offset) for name, offset in zip(names, offsets, strict=True)]
    seconds = wall - np.array([*offsets, None], float)[codes]
    for at, name in enumerate(names):
        if "/" in name and name in zoneinfo.available_timezones():
            local = pd.to_datetime(pd.Series(wall[codes == at]), unit="s")
            seconds[codes == at] = seconds_of(local.dt.tz_localize(name, ambiguous="NaT", nonexistent="NaT"))
    return seconds, False


def seconds_of(times: pd.Series) -> np.ndarray:
    """Since 1970, for times, or in all, for durations."""
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, unit="s", tz=None if times.dt.tz is None else "UTC")
    return times.dt.total_seconds().to_numpy(float, na_value=np.nan)


def _stated_offset(label: str) -> float | None:
    if found := _OFFSET.match(label):
        return int(f"{found[1]}1") * (int(found[2]) * HOUR + int(found[3] or 0) * 60)
    return 0 if re.fullmatch(r"(?i)Z(\[.*)?|(Etc/)?(UTC?|GMT)", label) else None


def _named_offsets(names: Sequence[str], year: int, is_whole: bool) -> dict[str, float]:
    """`CST` is three offsets. Where one zone has every name in the log, any such zone puts them as far apart."""
    zones = _abbreviations(year)
    if is_whole:
        for zone in zones:
            if zone.keys() >= set(names):
                return zone
        if len(names) == 2 and names[0][:2] == names[1][:2]:  # `Eastern Standard Time` and `Eastern Daylight Time`
            summer = [name for name in names if _SUMMER.search(name)]
            if len(summer) == 1:
                return {name: HOUR if name in summer else 0 for name in names}
    meanings = {name: {zone[name] for zone in zones if name in zone} for name in names}
    return {name: offsets.pop() for name, offsets in meanings.items() if len(offsets) == 1}


@cache
def _abbreviations(year: int) -> list[dict[str, float]]:
    """Each zone's, for winter and summer."""
    zones = map(zoneinfo.ZoneInfo, sorted(zoneinfo.available_timezones()))
    seasons = [[datetime(year, month, 15, tzinfo=zone) for month in (1, 7)] for zone in zones]
    return [{str(day.tzname()): (day.utcoffset() or timedelta()).total_seconds() for day in days} for days in seasons]
