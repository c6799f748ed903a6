"""Logs whose meaning depends on a simulator's spaces and time limit, or on how its last rows are written."""

import pandas as pd
import pytest
from gymnasium.spaces import Discrete

from all.core import InputError
from all.datasets import read_dataset, write_minari

EVEN = "episode,observation_x,observation_clock,action,reward\n" + "".join(
    f"{row // 6},{row % 5},{1_750_000_000 + 10 * row},{row % 3 * 2},1\n" for row in range(12)
)


@pytest.mark.parametrize(("choices", "expected"), [(5, [0, 2, 4]), (3, [0, 1, 2])])
def test_listed_numbers_stand_for_a_simulators_choices_only_if_there_are_as_many(read, choices, expected):
    spaces = None, Discrete(choices)
    assert read(EVEN, "action_choices = [0, 2, 4]", spaces=spaces).actions[:3].tolist() == expected
    assert read(EVEN, spaces=spaces, schema=read(EVEN).schema).actions[:3].tolist() == expected


def test_a_table_keeps_its_meaning_as_a_minari_dataset(read, tmp_path):
    table = read(EVEN)
    write_minari(tmp_path / "stored", table)
    stored = read_dataset(tmp_path / "stored")
    assert (stored.fingerprint(), stored.schema) == (table.fingerprint(), table.schema)
    assert read_dataset(tmp_path / "stored", schema=table.schema).observations[:2, 1].tolist() == [0, 10]
    assert read_dataset(tmp_path / "stored", spaces=(None, Discrete(5))).actions[:3].tolist() == [0, 2, 4]


@pytest.mark.parametrize("limit", [None, 2])
def test_a_closing_row_pays_and_is_no_step(read, limit):
    data = read("observation,action,reward,terminated\n" + "1,0,1,0\n2,1,2,0\n3,,100,1\n" * 2, max_episode_steps=limit)
    assert (data.rewards.tolist(), data.mask.tolist()) == ([0, 1, 102] * 2, [1, 1, 0] * 2)


@pytest.mark.parametrize("closing", ["1,0,0", "0,,"])
def test_a_closing_row_need_allow_nothing(read, closing):
    header = "observation,action,reward,terminated,action_mask_0,action_mask_1\n"
    data = read(f"{header}1,0,1,0,1,0\n2,1,1,0,0,1\n3,,,{closing}\n")
    assert data.extras["action_mask"].tolist() == [[1, 0], [0, 1], [1, 1]]


def test_masks_go_with_the_words_that_they_name(read):
    header = "observation,action,reward,action_mask_wait,action_mask_sell,action_mask_buy\n"
    data = read(f"{header}1,buy,0,1,0,1\n2,sell,0,1,1,0\n3,wait,0,1,0,0\n")
    assert data.schema.actions[0].labels == ("buy", "sell", "wait")
    assert data.extras["action_mask"].tolist() == [[1, 0, 1], [0, 1, 1], [0, 0, 1]]


def test_a_label_may_come_only_as_a_next_observation(read):
    data = read("observation,action,reward,next_observation,terminated\nnew,0,1,worn,0\nworn,1,-5,broken,1\n")
    assert [data.schema.observations[0].labels[at] for at in data.observations.argmax(1)] == ["new", "worn", "broken"]


@pytest.mark.parametrize("gap", ["", "n/a"])
def test_a_held_word_reaches_the_reward_function_as_a_word(read, tmp_path, gap):
    (tmp_path / "goal.py").write_text("def draught(table):\n    return -10.0 * (table['door'] == 'Y')\n")
    columns = 'observation = ["temp", "door"]\nmissing = "hold"\nreward = "goal.py:draught"'
    data = read(f"temp,door,action\n20,Y,0\n21,{gap},1\n22,N,0\n23,N,1\n", columns)
    assert data.rewards.tolist() == [0, -10, -10, 0]


def test_times_in_several_columns_are_found_below_a_row_of_units(read):
    rows = "".join(f"2025,1,30,{hour},{hour + 0.5},{hour % 2},1\n" for hour in (3, 2, 1, 0))
    data = read("year,month,day,hour,observation,action,reward\n-,-,-,h,degC,kW,EUR\n" + rows)
    assert data.observations[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5]


def test_a_step_that_is_observed_still_ends_episodes(read):
    text = "step,x,action,reward\n" + "".join(f"{row % 6},{row},{row % 2},1\n" for row in range(18))
    assert read(text, 'observation = ["step", "x"]').lengths.tolist() == [5, 5, 5]


def test_a_countdown_is_not_taken_for_a_log_that_runs_newest_first(read):
    rows = [f"{row // 4},{4 - row % 4},{row},{row % 2},1,{int(row % 4 == 3)}\n" for row in range(12)]
    text = "episode,t,observation,action,reward,terminated\n" + "".join(rows)
    with pytest.raises(InputError, match=r"t falls down the file.*time = \[\]"):
        read(text)
    assert read(text, "time = []").lengths.tolist() == [4, 4, 4]


def test_rooms_that_share_each_time_are_not_woven_into_one_episode(read):
    times = pd.date_range("2025-01-30", periods=5, freq="h")
    rows = [f"{time},{room},{len(room)},0,1\n" for time in times for room in ("kitchen", "attic")]
    text = "timestamp,room,observation,action,reward\n" + "".join(rows)
    with pytest.raises(InputError, match='episode = "room"'):
        read(text)
    assert read(text, 'episode = "room"').observations[:, 0].tolist() == [7] * 5 + [5] * 5
    assert read(text, 'time = "timestamp"').episodes == 1


def test_files_that_each_call_their_episode_0_stay_apart(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("episode,observation,action,reward\n0,1,0,1\n0,2,1,1\n0,3,0,1\n")
    assert read_dataset(tmp_path).lengths.tolist() == [2, 2]
