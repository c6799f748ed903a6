"""Times as exports spell them. The observation is each row's true place in time."""

import numpy as np
import pandas as pd
import pytest

from all.core import InputError
from all.datasets import read_dataset


def table(times, name="timestamp"):
    columns = times if isinstance(times, dict) else {name: times}
    frame = pd.DataFrame({key: list(values) for key, values in columns.items()})
    return frame.assign(observation=range(len(frame)), action=np.arange(len(frame)) % 2, reward=1.0)


def episodes(data):
    return [part.tolist() for part in np.split(data.observations[:, 0], np.flatnonzero(data.done)[:-1] + 1)]


def instants(start, count=60, every="30min", zone="Europe/Berlin"):
    return pd.date_range(start, periods=count, freq=every, tz=zone)


def by_turns(*zones):
    return [each.tz_convert(zones[at % 2]) for at, each in enumerate(TIMES)]


# They pass noon, midnight and a month's end, and lack five rows after the fortieth.
TIMES = instants("2025-06-30 08:00", 65).delete(range(40, 45))
DAYS = instants("2025-06-01", 65, "D").delete(range(40, 45))
PARTS = [[*range(40)], [*range(40, 60)]]
ISO = "%Y-%m-%d %H:%M:%S"
FORMS = [
    *(ISO + end for end in (" UTC", ",123", " %Z", " Europe/Berlin", "%z", " %z %Z", ".%f+02:00[Europe/Berlin]")),
    *(ISO + end for end in (" GMT+2", " (CEST)", " W. Europe Daylight Time", ":123", "Z")),
    *("%Y-%m-%d %I:%M:%S %p", "%m/%d/%Y %I:%M\u202f%p", "%m/%d/%y %I:%M %p %Z", "%d/%m/%y %H:%M", "%y-%m-%d %H:%M"),
    *("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H%M%S123", "%Y%m%dT%H%M", "%Y%m%dT%H%M%SZ", "%Y%m%d_%H%M%S", "%d%m%Y%H%M"),
    *("%d-%b-%y %I.%M.%S.%f %p", "%d/%b/%Y:%H:%M:%S %z", "%d%b%y:%H:%M:%S", "%a, %d %b %Y %H:%M:%S GMT"),
    *("%a %b %d %H:%M:%S %Z %Y", "%A, %B %dth, %Y at %I:%M %p", "%b %d, %Y @ %H:%M:%S.000", "%b %d %H:%M:%S"),
    *("%a %b %d %Y %H:%M:%S GMT%z (Central European Summer Time)", "%d.%m.%Y, %H.%M Uhr", "%Y-%m-%d_%H-%M-%S"),
    *("%Y年%m月%d日 %H:%M", "%Y%m%d %H%M%S", "%Y%m%d%H%M%S%f", f"[{ISO}]", "%H:%M %d/%m/%Y", "%I:%M:%S %p"),
]
SECONDS = (TIMES - pd.Timestamp(0, tz="UTC")).total_seconds().astype("int64")
SPELLINGS = {
    **{form: TIMES.strftime(form) for form in FORMS},
    **{form: DAYS.strftime(form) for form in ("%Y%m%d", "%d%m%Y", "%B %d, %Y", "%d.%m.%y", "%Y/%m/%d")},
    **{f"epoch times {unit}": SECONDS * unit for unit in (1, 10**3, 10**6, 10**9)},
    "mixed epoch units": [each * 1000 ** (at % 2) for at, each in enumerate(SECONDS)],
    "mixed offsets": by_turns("UTC", "Asia/Kolkata"),
    "mixed abbreviations": [f"{each:{ISO} %Z}" for each in by_turns("America/New_York", "UTC")],
    "mixed zones": [f"{each:{ISO}} {each.tz}" for each in by_turns("Asia/Tokyo", "America/Denver")],
    "joined files": [*TIMES[:20].strftime(ISO), *TIMES[20:].strftime("%d/%m/%Y %H:%M")],
}
NAMED = {
    **{form: {"time": TIMES.strftime(form)} for form in ("%H%M", "%H%M%S", "%y%m%d%H%M")},
    "short dates": {"date": DAYS.strftime("%y%m%d")},
    "durations": {"time": (TIMES - TIMES[0]).astype(str)},
    **{
        f"{date} and {time}": {"Date": TIMES.strftime(date), "Time": TIMES.strftime(time)}
        for date in ("%Y%m%d", "%m/%d/%Y", "%Y-%m-%d 00:00:00")
        for time in ("%H%M", "%H%M%S", "%I:%M %p", "%H:%M:%S,123 %Z", "1899-12-30 %H:%M:%S")
    },
    "other names": {"Fecha": TIMES.strftime("%d/%m/%Y"), "Hora": TIMES.strftime("%H:%M")},
    "objects": {"date": TIMES.date, "time": TIMES.time},
    "hours": {"date": TIMES.date, "hour": TIMES.hour, "minute": TIMES.minute},
    "parts": {name: getattr(TIMES, name) for name in ("year", "month", "day", "hour", "minute")},
    "serial numbers": {"date": SECONDS // 86400 + 25569, "time": SECONDS % 86400 / 86400},
    "beside a constant": {"timestamp_export": [TIMES[-1]] * 60, "logged": TIMES},
}


@pytest.mark.parametrize("case", [*SPELLINGS, *NAMED])
def test_every_spelling_gives_the_order_and_the_gap(read, case):
    frame = table(NAMED.get(case) or SPELLINGS[case])
    assert episodes(read(frame[::-1].to_csv(index=False))) == PARTS
    assert episodes(read_dataset(frame.rename(columns={"timestamp": "Messung"}))) == PARTS


@pytest.mark.parametrize(
    "times",
    [
        TIMES.strftime("%G-W%V-%u %H:%M"),
        TIMES.strftime("%d Okt %Y %H:%M"),
        [f"{each:{ISO}} {['IST', 'UTC'][at % 2]}" for at, each in enumerate(TIMES)],
        [*TIMES[:9].strftime(ISO), *TIMES[9:].strftime(f"{ISO}%z")],
        [*TIMES[:9].strftime("%Y%m%d%H%M"), "202506319999"],
    ],
)
@pytest.mark.parametrize("name", ["timestamp", "Messung"])
def test_a_time_that_cannot_be_read_is_refused_by_name(read, times, name):
    text = table(times, name).to_csv(index=False)
    with pytest.raises(InputError, match=rf"row \d+, column {name}: .* is not a time"):
        read(text)
    assert read(text, f'time = []\nignore = "{name}"').episodes == 1


@pytest.mark.parametrize("every", ["5min", "1h"])
@pytest.mark.parametrize(
    ("start", "zone", "form"),
    [
        ("2025-10-26", "Europe/Berlin", ISO),
        ("2025-10-26", "Europe/Berlin", f"{ISO} %Z"),
        ("2025-10-26", "Europe/London", f"{ISO} %Z"),
        ("2025-03-30", "Europe/Berlin", "%d.%m.%Y %H:%M"),
        ("2025-11-02", "America/Chicago", f"{ISO} %Z"),
        ("2025-11-02", "America/Chicago", f"{ISO} America/Chicago"),
        ("2025-11-02", "America/Chicago", "%m/%d/%Y %I:%M %p"),
        ("2024-03-10", "America/Chicago", "%Y%m%d%H%M"),
        ("2025-04-06", "Australia/Sydney", ISO),
    ],
)
def test_clock_changes_break_no_episode(start, zone, form, every):
    frame = table(instants(start, 60, every, zone).strftime(form))
    assert episodes(read_dataset(frame)) == episodes(read_dataset(frame[::-1])) == [[*range(60)]]


def test_a_year_of_local_times_from_machines_that_take_turns():
    times = instants("2025-01-01", 8760, "1h").tz_localize(None)
    frame = pd.concat([table(times).assign(episode=name) for name in "ab"]).sort_index(kind="stable")
    data = read_dataset(frame[::-1])
    assert episodes(data) == [[*range(8760)]] * 2
    assert "clocks changed at 2025-03-30 02:00, 2025-10-26 02:00" in data.summary()


@pytest.mark.parametrize(("start", "form"), [("2025-06-24", ISO), ("2025-03-30", f"{ISO} UTC")])
def test_a_missing_hour_is_a_gap_where_no_clock_changed(start, form):
    times = instants(start, 16, zone="UTC").delete([4, 5]).strftime(form)
    assert read_dataset(table(times)).lengths.tolist() == [3, 9]


@pytest.mark.parametrize("every", ["15min", "1h"])
def test_a_repeated_hour_whose_order_is_lost_is_refused(every):
    frame = table(instants("2025-10-25 22:00", 40, every).tz_localize(None))
    lost = [frame.sample(frac=1, random_state=0)]
    if every != "1h":
        lost.append(frame.sort_values("timestamp"))
    for each in lost:
        with pytest.raises(InputError, match=r"column timestamp: clocks went back .* 2025-10-26 02:00"):
            read_dataset(each)


def test_events_keep_their_order_through_the_repeated_hour():
    seconds = np.random.default_rng(0).exponential(300, 100).cumsum().round()
    times = (pd.Timestamp("2025-10-26", tz="Europe/Berlin") + pd.to_timedelta(seconds, "s")).tz_localize(None)
    assert episodes(read_dataset(table(times)[::-1])) == [[*range(100)]]
    assert episodes(read_dataset(table(1_750_000_000_000 + 1000 * seconds, "created")[::-1])) == [[*range(100)]]


def test_many_machines_at_each_step_are_read_newest_first():
    frame = table({"step": np.repeat(range(3), 20), "episode": np.tile(range(20), 3)})
    assert episodes(read_dataset(frame[::-1])) == [[at, at + 20, at + 40] for at in range(20)]


@pytest.mark.parametrize(
    "cells",
    [["1.12.30", "1.2.10", "1.2.10"], ["10.0.0.1"] * 3, ["1:10", "1:50", "1:20"], ["may 5 be", "dec 3 units", "ok"]],
)
def test_what_only_resembles_a_time_orders_nothing(cells):
    assert episodes(read_dataset(table(cells, "remark"))) == [[0, 1, 2]]


def test_times_in_an_index_with_no_name(read, tmp_path):
    for index in (TIMES, TIMES.strftime(ISO), TIMES.tz_localize(None).to_period("min")):
        frame = table(TIMES).drop(columns="timestamp").set_axis(index)[::-1]
        frame.to_parquet(tmp_path / "log.parquet")
        for data in (read(frame.to_csv()), read_dataset(frame), read_dataset(tmp_path / "log.parquet")):
            assert episodes(data) == PARTS


def test_digits_that_a_spreadsheet_rounded_are_refused(read):
    with pytest.raises(InputError, match=r"row 2, column timestamp: .* is not a time"):
        read(table(["2.02506E+13"] * 3).to_csv(index=False))


def test_a_time_format_may_span_two_columns(read):
    text = table({"d": TIMES.strftime("%j/%Y"), "h": TIMES.strftime("%H%M")})[::-1].to_csv(index=False)
    for form in ("%j/%Y %H%M", "%j/%Y"):
        assert episodes(read(text, f'time = ["d", "h"]\ntime_format = "{form}"')) == PARTS


def test_commands_order_the_rows_or_name_the_column(command):
    table(SPELLINGS[f"{ISO} UTC"])[::-1].to_csv("log.csv", index=False)
    status, output, _ = command("check --dataset log.csv")
    assert (status, "2 episodes" in output, "order of their times, in timestamp" in output) == (0, True, True)
    table(TIMES.strftime("week %V, %H:%M")).to_csv("log.csv", index=False)
    for line in ("check --dataset log.csv", "train dqn --dataset log.csv --out run"):
        status, _, message = command(line)
        assert (status, "row 2, column timestamp" in message) == (2, True)
