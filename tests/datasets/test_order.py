"""Which row follows which. In these logs the observation is the row's number in the file."""

import numpy as np
import pytest

from all.core import InputError
from all.datasets import Dataset


def log(**columns):
    rows = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
    return f"{','.join(columns)},observation,action,reward\n" + "".join(f"{x},{i},0,1\n" for i, x in enumerate(rows))


def episodes(data):
    return [part.tolist() for part in np.split(data.observations[:, 0], np.flatnonzero(data.done)[:-1] + 1)]


def stamps(form, *hours):
    return [f"{np.datetime64('2024-02-01T00', 's').item() + np.timedelta64(hour, 'h').item():{form}}" for hour in hours]


ISO = "%Y-%m-%d %H:%M:%S"
CASES = {
    "newest first": (log(episode=[2, 2, 2, 1, 1], step=[2, 1, 0, 1, 0]), [[4, 3], [2, 1, 0]]),
    "newest first in each episode": (log(episode=[1, 1, 2, 2], step=[1, 0, 1, 0]), [[1, 0], [3, 2]]),
    "newest first with flags": (log(step=[1, 0, 1, 0], truncated=[1, 0, 1, 0]), [[3, 2], [1, 0]]),
    "newest first by an unknown name": (log(Zeit=stamps(ISO, 2, 1, 0)), [[2, 1, 0]]),
    "shuffled": (log(episode=[10, 9, 10, 9, 10], step=[1, 1, 2, 0, 0]), [[3, 1], [4, 0, 2]]),
    "ids reused, steps restart": (log(episode=[1, 1, 2, 2, 1, 1], step=[0, 1] * 3), [[0, 1], [4, 5], [2, 3]]),
    "ids reused, time goes on": (log(episode=[1, 1, 2, 2, 1, 1], time=range(6)), [[0, 1], [4, 5], [2, 3]]),
    "ids reused after flags": (log(episode=[1, 1, 2, 2, 1, 1], truncated=[0, 1] * 3), [[0, 1], [4, 5], [2, 3]]),
    "machines take turns": (log(episode="ababab"), [[0, 2, 4], [1, 3, 5]]),
    "machines upload blocks": (log(episode="aabbaa", step=[0, 1, 0, 1, 2, 3]), [[0, 1, 4, 5], [2, 3]]),
    "steps restart with no ids": (log(step=[0, 1, 2, 0, 1]), [[0, 1, 2], [3, 4]]),
    "a gap": (log(timestamp=stamps(ISO, 0, 1, 2, 5, 6)), [[0, 1, 2], [3, 4]]),
    "jitter is no gap": (log(time=[0, 61, 119, 182, 240]), [[0, 1, 2, 3, 4]]),
    "events are no gaps": (log(time=[0, 1, 7, 10, 25, 900, 902]), [[0, 1, 2, 3, 4], [5, 6]]),
    "a slower machine": (
        log(episode="a" * 9 + "b" * 7, time=[*range(9), *range(0, 35, 5)]),
        [[*range(9)], [*range(9, 16)]],
    ),
    "midnight": (log(time=["23:00", "23:30", "00:00", "00:30"]), [[0, 1, 2, 3]]),
    "a date and a time": (log(date=["2024-01-16"] * 2 + ["2024-01-15"], time=["1:00", "0:00", "23:00"]), [[2, 1, 0]]),
    "summer time": (log(time=[f"2024-03-31T0{at}:00+0{zone}:00" for at, zone in ("01", "11", "32")]), [[0, 1, 2]]),
    "day first": (log(timestamp=stamps("%d/%m/%Y %H:%M", 22, 23, 24, 25)), [[0, 1, 2, 3]]),
    "month first": (log(timestamp=stamps("%m/%d/%Y %I:%M %p", 25, 24, 23, 22)), [[3, 2, 1, 0]]),
    "points": (log(timestamp=stamps("%d.%m.%Y %H:%M", 25, 24, 23)), [[2, 1, 0]]),
    "a month's name": (log(date=stamps("%d %b %Y", 48, 24, 0)), [[2, 1, 0]]),
    "words are no times": (log(time=["night", "day", "night"]), [[0, 1, 2]]),
}


@pytest.mark.parametrize("case", CASES)
def test_rows_follow_their_time_and_their_ids(read, case):
    text, expected = CASES[case]
    assert episodes(read(text)) == expected


def test_an_id_that_comes_back_is_a_question(read):
    ids = [1, 1, 2, 2, 1, 1]
    with pytest.raises(InputError, match=r"row 6, column episode: the id of row 3 comes back.*interleaved = false"):
        read(log(episode=ids))
    assert episodes(read(log(episode=ids), "interleaved = false")) == [[0, 1], [2, 3], [4, 5]]
    assert episodes(read(log(episode=ids), "interleaved = true")) == [[0, 1, 4, 5], [2, 3]]
    arrays = np.arange(6.0), np.zeros(6), np.ones(6)
    with pytest.raises(InputError, match="comes back"):
        Dataset.from_arrays(*arrays, episodes=ids)
    assert Dataset.from_arrays(*arrays, episodes=ids, interleaved=False).episodes == 3


def test_several_columns_are_a_key_and_a_gap_ends_an_episode(read):
    text = log(machine="ABABAAAA", day=[1, 1, 1, 1, 1, 1, 2, 2], hour=[0, 0, 1, 1, 5, 6, 7, 8])
    columns = 'episode = ["machine", "day"]\ntime = "hour"\n'
    data = read(text, columns)
    assert episodes(data) == [[0, 2], [4, 5], [1, 3], [6, 7]]
    assert data.mask.all()
    assert "gaps in time, each of which ends an episode: 1" in data.summary()
    assert episodes(read(text, columns + "max_gap = 4")) == [[0, 2, 4, 5], [1, 3], [6, 7]]


@pytest.mark.parametrize(
    ("text", "question", "answer", "expected"),
    [
        (log(t=[0.3, 0.1, 7.5, 2]), 'time = "t"', "time = []", [[0, 1, 2, 3]]),
        (log(step=[0, 3, 1, 3, 2]), "has one time twice", "time = []", [[0, 1, 2, 3, 4]]),
        (log(timestamp=[*stamps(ISO, 0, 1), "soon"]), "row 4, .*'soon' is not a time", "time = []", [[0, 1, 2]]),
        (
            log(date=["02/01/24", "01/03/24", "01/02/24", "03/01/24"]),
            "time_format",
            'time = "date"\ntime_format = "%m/%d/%y"\nmax_gap = inf',
            [[2, 1, 0, 3]],
        ),
        (log(machine="abab"), 'episode = "machine"', 'episode = "machine"', [[0, 2], [1, 3]]),
    ],
)
def test_an_order_in_doubt_is_a_question(read, text, question, answer, expected):
    with pytest.raises(InputError, match=question):
        read(text)
    assert episodes(read(text, answer)) == expected
