"""Columns and cells as plants and databases write them."""

import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from all.core import InputError
from all.datasets import Dataset, read_dataset
from tests.datasets import formats

PLAIN = "observation,action,reward,terminated\n1,0,1,0\n2,1,2,1\n3,1,3,0\n4,0,4,0\n"
OWN = "temp,valve,score,done\n1,0,1,0\n2,1,2,1\n3,1,3,0\n4,0,4,0\n"
NAMES = 'observation = "temp"\naction = "valve"\nreward = "score"\n'


def beside(text, name, *cells):
    return "".join(f"{line},{cell}\n" for line, cell in zip(text.splitlines(), [name, *cells], strict=True))


def actions(*values):
    return "observation,action,reward\n" + "".join(f"0,{value},1\n" for value in values)


def steps(data):
    """Each transition's observation, reward and next observation, and whether it terminates."""
    at, seen = np.flatnonzero(~data.done), data.observations[:, 0]
    return list(zip(seen[at], data.rewards[at + 1], seen[at + 1], data.mask[at + 1] == 0, strict=True))


def test_done_ends_episodes(read):
    assert read(OWN, NAMES).fingerprint() == read(PLAIN).fingerprint()
    assert read(beside(OWN, "truncated", 0, 1, 0, 0), NAMES).mask.all()
    limited = "temp,valve,score,done\n" + ("1,0,1,0\n" * 9 + "1,1,1,1\n") * 3
    with pytest.raises(InputError, match=r'after exactly 10 steps.*truncated = "done"'):
        read(limited, NAMES)
    assert read(limited, NAMES + 'truncated = "done"').lengths.tolist() == [9, 9, 9]


@pytest.mark.parametrize("name", ["failed", "Alarm"])
def test_a_flag_under_another_name_is_a_question(read, name):
    text = OWN.replace("done", name)
    with pytest.raises(InputError, match=f'{name} looks like a flag.*terminated = "{name}"'):
        read(text, NAMES)
    assert read(text, NAMES + f'terminated = "{name}"').fingerprint() == read(PLAIN).fingerprint()
    assert read(text, NAMES + f'ignore = "{name}"').episodes == read(text, NAMES + 'ignore = "*"').episodes == 1


def test_a_feature_that_is_left_out_is_a_question(read):
    text = beside(PLAIN, "pressure", 1.5, 2.5, 2, 1)
    with pytest.raises(InputError, match=r'pressure looks like a feature.*ignore = \["pressure"\]'):
        read(text)
    settled = [read(text, 'ignore = ["pressure"]'), read(text, 'observation = "observation"')]
    settled.append(read(text, spaces=(Box(0, 9, (1,)), Discrete(2))))
    assert {data.fingerprint() for data in settled} == {read(PLAIN).fingerprint()}


@pytest.mark.parametrize("name", ["action_prob", "action_p", "action_id", "Action Log Prob", "row_id", "Unnamed: 0"])
def test_the_action_is_action(read, name):
    expected = read(PLAIN).fingerprint()
    assert read(beside(PLAIN, name, 0.5, 7, 0.25, 3)).fingerprint() == expected
    assert read(beside(PLAIN.replace("action", "action_0"), name, 0.5, 7, 0.25, 3)).fingerprint() == expected


def test_a_gain_called_p_is_part_of_the_action(read):
    assert read(beside(PLAIN.replace("action", "action_i"), "action_p", 0.5, 7, 0.25, 3)).action_space.shape == (2,)


def test_successors_go_by_name(read):
    text = "observation_temp,observation_flow,action,reward,next_observation_flow,next_observation_temp\n"
    text += "1,10,0,1,20,2\n2,20,1,1,30,3\n"
    own = 'observation = ["temp", "flow"]\nnext_observation = "next_*"'
    for data in (read(text), read(text.replace("observation_", ""), own)):
        assert data.observations.tolist() == [[1, 10], [2, 20], [3, 30]]
    with pytest.raises(InputError, match=r"next_observation_heat.*next_observation = \["):
        read(text.replace("next_observation_temp", "next_observation_heat"))


@pytest.mark.parametrize(
    ("values", "space", "labels"),
    [
        ([100, 900, 500], Discrete(3), (100, 500, 900)),
        ([0, 10, 5], Discrete(3), (0, 5, 10)),
        ([0, 3, 1], Discrete(4), ()),
        (range(0, 1000, 7), Box(0, 994, (1,)), ()),
        (["open", "Shut", "OPEN"], Discrete(2), ("open", "Shut")),
        (["Y", "N", "Y"], Discrete(2), ("N", "Y")),
    ],
)
def test_what_actions_are_inferred(read, values, space, labels):
    data = read(actions(*values))
    assert (data.action_space, data.schema.actions[0].labels) == (space, labels)
    assert f"actions: {space}, inferred from the data" in data.summary()


def test_whole_numbers_can_be_amounts(read):
    data = read(actions(100, 900, 500))
    assert "action_low and action_high" in data.summary()
    for amounts in (read(actions(100, 900, 500), amounts=True), read_dataset(data, amounts=True)):
        assert (amounts.action_space, amounts.actions[:2].tolist()) == (Box(100, 900, (1,)), [[100], [900]])
    assert "inferred" not in read(actions(0, 1), spaces=(Box(0, 1, (1,)), Discrete(2))).summary()


def test_inferred_set_points_give_way_to_an_environments_space():
    data = Dataset.from_arrays(np.zeros(3), [4, 2, 0], np.ones(3))
    assert read_dataset(data, spaces=(None, Discrete(5))).actions[:2].tolist() == [4, 2]


def test_several_columns_of_set_points(read):
    data = read("observation,action_a,action_b,reward\n0,100,1,1\n0,900,2,1\n0,500,1,1\n")
    assert data.action_space == MultiDiscrete([3, 2], start=[0, 1])
    assert data.schema.action(data.actions[:2]).tolist() == [[100, 1], [900, 2]]


def test_tabs_do_not_say_which_mark_is_decimal(read):
    text = "observation\taction\treward\n" + "998\t0\t1\n" * 1001 + "1.002\t1\t1\n1.250\t0\t1\n"
    with pytest.raises(InputError, match=r"row 1003, column observation: 1\.002 could be thousands.*decimal = "):
        read(text)
    assert read(text, 'decimal = ","').observations[-3:, 0].tolist() == [998, 1002, 1250]
    assert read(text + "0.5\t0\t1\n").observations[-2:, 0].tolist() == [1.25, 0.5]


@pytest.mark.parametrize(
    ("cell", "decimal"),
    [
        ("-1,234.5", "."),
        ("-1.234,5", ","),
        ("−1\u00a0234,5", ","),
        ("(1,234.5)", "."),
        ("1'234.5-", "."),
        ("－１２３４．５", "."),
    ],
)
def test_numbers_as_people_write_them(read, cell, decimal):
    for columns in (None, f'decimal = "{decimal}"'):
        assert read(PLAIN.replace("\n1,", f'\n"{cell}",'), columns).observations[0] == -1234.5


def test_epoch_seconds_keep_their_variation(read):
    text = "observation_at,action,reward\n" + "".join(f"{1_700_000_000 + at},0,1\n" for at in range(3))
    data = read(text)
    assert data.observations[:, 0].tolist() == [0, 1, 2]
    assert data.schema.observation({"at": 1_700_000_007}) == data.schema.observation([1_700_000_007]) == [7]
    assert read(text.replace("000,", "009,"), schema=data.schema).observations[:, 0].tolist() == [9, 1, 2]
    with pytest.raises(InputError, match="column observation_at varies too little"):
        read(text, spaces=(Box(0, np.inf, (1,)), None))
    assert Dataset.from_arrays(1_700_000_000 + np.arange(3), [0] * 3, [1] * 3).fingerprint() == data.fingerprint()


@pytest.mark.parametrize(
    "notes",
    [('"5 inch', "a", '3"', "b"), ("a", '"never closed', "b", "c"), ('"two, 3,\nlines"', '5"', "", "nul\0")],
)
def test_no_quote_loses_a_row(read, notes):
    assert read(beside(PLAIN, "notes", *notes)).fingerprint() == read(PLAIN).fingerprint()


def test_a_stray_quote_among_needed_ones_is_named(read):
    with pytest.raises(InputError, match='row 3 has a stray "'):
        read(beside(PLAIN, "notes", '"a,b"', '"5 inch', "c", "d"))


def test_words_are_categories(read):
    text = beside(PLAIN, "observation_mode", "idle", "heating", " Idle", "idle\0")
    assert read(text).observations[:2].tolist() == [[1, 0, 1], [2, 1, 0]]
    listed = read(text, 'categories.observation_mode = ["idle", "cooling", "heating"]')
    assert listed.observations[:2].tolist() == [[1, 1, 0, 0], [2, 0, 0, 1]]
    for cells in (["1", "2", "high", "3"], ["20 °C"] * 4):
        with pytest.raises(InputError, match="is not a number; if the column holds labels, categories"):
            read(beside(PLAIN, "observation_mode", *cells))


@pytest.mark.parametrize(("no", "yes"), [("N", "Y"), ("f", "t"), ("off", "ON"), ("", "1")])
def test_flags_as_databases_write_them(read, no, yes):
    assert (
        read(PLAIN.replace(",0\n", f",{no}\n").replace(",1\n", f",{yes}\n")).fingerprint() == read(PLAIN).fingerprint()
    )


@pytest.mark.parametrize(
    ("rows", "ends"),
    [
        ("a,2,1,2,0\na,3,,,\n", False),
        ("a,2,1,2,0\na,3,NULL,NULL,1\n", True),
        ("a,2,1,2,1\na,3,,,\n", True),
    ],
)
def test_a_last_row_with_no_action_is_the_last_observation(read, rows, ends):
    data = read("episode,observation,action,reward,terminated\na,1,0,1,0\n" + rows + "b,7,1,5,0\nb,8,,,\n")
    assert steps(data) == [(1, 1, 2, False), (2, 2, 3, ends), (7, 5, 8, False)]


def test_rows_that_are_no_steps(read):
    header, *rows = PLAIN.splitlines(keepends=True)
    data = read("".join([header, "°C,-,EUR,\n", *rows[:2], "\ufeff" + header, *rows[2:], "Total,2,10,1\n"]))
    assert data.fingerprint() == read(PLAIN).fingerprint()
    assert data.notes == ("row 2 is units, and is skipped", "row 8 is a footer, and is skipped")
    with pytest.raises(InputError, match="row 6 is a header in another order"):
        read(PLAIN + "action,observation,reward,terminated\n0,5,1,0\n")


def test_missing_readings_are_held_or_cut(read):
    text = "episode,observation,action,reward\n"
    text += "a,1,0,1\na,2,0,2\na,n/a,0,3\na,4,0,4\na,5,0,5\nb,,0,6\nb,7,0,7\nb,8,0,8\n"
    with pytest.raises(InputError, match=r'row 4, column observation: .*missing = "hold".*missing = "cut"'):
        read(text)
    held, cut = (read(text, f'missing = "{how}"') for how in ("hold", "cut"))
    assert [step[:3] for step in steps(held)] == [(1, 1, 2), (2, 2, 2), (2, 3, 4), (4, 4, 5), (7, 7, 8)]
    assert steps(cut) == [(1, 1, 2, False), (4, 4, 5, False), (7, 7, 8, False)]
    assert "rows left out for a missing reading: 2" in cut.summary()
    no_reward = read(PLAIN.replace("2,1,2,1", "2,1,,0"), 'missing = "hold"')
    assert steps(no_reward) == [(1, 1, 2, False), (3, 3, 4, False)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_one_key(read, encoding):
    text, names = OWN.replace("temp", "Wärme").encode(encoding), NAMES.replace("temp", "Wärme")
    with pytest.raises(InputError, match='encoding = "cp1252"'):
        read(text, names)
    assert read(text, names + f'encoding = "{encoding}"').fingerprint() == read(PLAIN).fingerprint()


DAYS = """\
timestamp,episode,observation_temp,observation_mode,action,reward,terminated
2024-01-09 23:00:00,1,20.5,idle,100,0.1,False
2024-01-10 00:00:00,1,21.3,heating,500,-1,False
2024-01-10 01:00:00,1,22,heating,900,2.5,True
2024-01-10 02:00:00,2,19,idle,100,1,False
2024-01-10 03:00:00,2,18,idle,500,0,False
"""


def test_every_kind_of_table_gives_the_same_transitions(read, tmp_path):
    frame = pd.read_csv(io.StringIO(DAYS), parse_dates=["timestamp"])
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(DAYS.encode()))
    frame[::-1].set_index("timestamp").to_parquet(tmp_path / "a.parquet")
    frame.to_parquet(tmp_path / "parts", partition_cols=["episode"])
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Line 3"]}).to_excel(book, sheet_name="Cover")
        frame[::-1].to_excel(book, sheet_name="Log", startrow=2, index=False)
    (tmp_path / "days").mkdir()
    frame[:1].to_csv(tmp_path / "days/day9.csv", index=False)
    frame.iloc[1:, ::-1].to_csv(tmp_path / "days/day10.csv", sep=";", decimal=",", index=False)
    frame[:0].to_csv(tmp_path / "days/day11.csv", index=False)
    sources = [*tmp_path.iterdir(), frame, frame.convert_dtypes(), frame.astype({"observation_mode": "category"})]
    assert [read_dataset(source).fingerprint() for source in sources] == [read(DAYS).fingerprint()] * 9

    frame[1:].assign(reward="x").to_csv(tmp_path / "days/day10.csv", index=False)
    with pytest.raises(InputError, match=r"days: day10\.csv, row 2, column reward: 'x'"):
        read_dataset(tmp_path / "days")
    frame[1:].drop(columns="terminated").to_csv(tmp_path / "days/day10.csv", index=False)
    with pytest.raises(InputError, match=r"day10\.csv: column terminated is in some"):
        read_dataset(tmp_path / "days")


def test_lists_and_records_in_json_lines(tmp_path):
    lines = [f'{{"observation": [{at}, 5], "action": 0, "reward": 1, "info": {{"cost": {at}}}}}\n' for at in (1, 2)]
    (tmp_path / "a.jsonl").write_text("".join(lines))
    data = read_dataset(tmp_path / "a.jsonl", info_keys=["cost"])
    assert (data.observations.tolist(), data.extras["cost"].tolist()) == ([[1, 5], [2, 5]], [0, 1])


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.jsonl", "a.csv.gz"])
def test_damaged_tables_are_refused(tmp_path, name):
    (tmp_path / name).write_text("nonsense")
    with pytest.raises(InputError, match=name):
        read_dataset(tmp_path / name)


def test_a_reward_can_be_a_function_of_the_table(read, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "goal.py").write_text(
        "def near(table):\n    return -abs(table['temp'].shift(-1) - 20) - table.price\n"
        "def wrong(table):\n    return table['heat']\n"
        "def short(table):\n    return [1]\n"
    )
    text = "step;temp;action;price\n2;19,5;0;0\n1;;1;0,25\n0;22;0;1\n"
    columns = 'observation = "temp"\nmissing = "hold"\nreward = "goal.py:{}"'
    assert read(text, columns.format("near")).rewards.tolist() == [0, -3, -0.75]
    for name, message in [("wrong", "line 4: KeyError: 'heat'"), ("short", "each of the 3 rows"), ("naer", "'near'")]:
        with pytest.raises(InputError, match=message):
            read(text, columns.format(name))


def test_infos_lie_as_rewards_do(read, tmp_path):
    costs = np.array([10.0, 20, 30, 40])
    arrays = {"observations": costs, "actions": [0, 1, 1, 0], "rewards": costs / 10, "terminals": [0, 1, 0, 0]}
    episode = {
        "observations": np.zeros((3, 1), "f"),
        "actions": [0, 1],
        "rewards": [1, 2],
        "infos": {"cost": costs[:3] - 10},
    }
    spaces = {"observation_space": Box(0, 1, (1,)), "action_space": Discrete(2)}
    flags = {"terminations": [False, True], "truncations": [False, False]}
    read(beside(PLAIN, "Cost", *costs))
    for source in (
        tmp_path / "log.csv",
        Dataset.from_arrays(**arrays, infos={"cost": costs}),
        formats.write_hdf5(tmp_path / "a.h5", {**arrays, "infos/cost": costs}),
        formats.write_minari(tmp_path / "minari", [episode | flags], **spaces),
    ):
        data = read_dataset(source, spaces=(Box(0, 99, (1,)), None), info_keys=("cost",))
        assert data.extras["cost"].tolist() == (10 * data.rewards).tolist()
        with pytest.raises(InputError, match="it has no 'risk' for its steps"):
            read_dataset(source, info_keys=("risk",))


def test_a_folder_of_tables_may_have_its_own_metadata_json(read, tmp_path):
    expected = read(PLAIN).fingerprint()
    (tmp_path / "metadata.json").write_text('{"site": "north"}')
    assert read_dataset(tmp_path).fingerprint() == expected


def test_partitioned_csv_files_keep_their_decimal_mark(tmp_path):
    (tmp_path / "episode=a").mkdir()
    (tmp_path / "episode=a/part.csv").write_text("observation,action,reward\n998,0,1\n1.250,1,1\n")
    (tmp_path / "columns.toml").write_text('decimal = ","')
    assert read_dataset(tmp_path, tmp_path / "columns.toml").observations[:, 0].tolist() == [998, 1250]


def test_an_empty_path_does_not_read_the_working_folder(read, tmp_path, monkeypatch):
    read(PLAIN)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="path is empty"):
        read_dataset("")


@pytest.mark.parametrize("space", ["action_low = 0\naction_high = 100", "action_choices = [0, 50, 100]"])
def test_an_action_with_categories_takes_no_other_space(read, space):
    with pytest.raises(InputError, match="give action either categories"):
        read(actions(0, 50, 100), f"categories.action = [0, 50, 100]\n{space}")


def test_files_that_nothing_joins_are_episodes(tmp_path):
    header = "observation,action,reward,terminated\n"
    for name, rows in {"a": "1,0,1,0\n2,1,2,0\n", "b": "7,0,3,0\n8,1,4,1\n", "c": "4,0,5,0\n5,1,6,0\n"}.items():
        (tmp_path / f"{name}.csv").write_text(header + rows)
    assert steps(read_dataset(tmp_path)) == [(1, 1, 2, False), (7, 3, 8, False), (8, 4, 8, True), (4, 5, 5, False)]
    (tmp_path / "c.csv").write_text(header + "4,0,5,1\n5,1,6,0\n")
    assert (2, 2, 7, False) in steps(read_dataset(tmp_path)), "files that hold several episodes are parts of one log"


def test_done_without_terminated_is_a_time_limit(read, tmp_path):
    expected = read(beside(PLAIN, "truncated", 0, 0, 1, 0)).fingerprint()
    assert read(beside(PLAIN, "done", 0, 1, 1, 0)).fingerprint() == expected
    assert read(beside(PLAIN, "over", 0, 1, 1, 0), 'done = "over"').fingerprint() == expected
    arrays = {"observation": [1, 2, 3, 4], "action": [0, 1, 1, 0], "reward": [1, 2, 3, 4], "terminals": [0, 1, 0, 0]}
    np.savez(tmp_path / "log.npz", **arrays, dones=[0, 1, 1, 0])
    assert read_dataset(tmp_path / "log.npz").fingerprint() == expected


def test_an_array_of_ends_under_another_name_is_a_question(tmp_path):
    arrays = {"observation": [1, 2, 3, 4], "action": [0, 1, 1, 0], "reward": [1, 2, 3, 4], "terminals": [0, 0, 0, 1]}
    np.savez(tmp_path / "log.npz", **arrays, truncateds=[0, 1, 0, 0], is_last=[0, 0, 0, 1], final_info=[{}] * 4)
    with pytest.raises(InputError, match='truncated = "truncateds"'):
        read_dataset(tmp_path / "log.npz")
    for line, episodes in (('truncated = "truncateds"', 2), ('ignore = "truncateds"', 1)):
        (tmp_path / "columns.toml").write_text(line)
        assert read_dataset(tmp_path / "log.npz", tmp_path / "columns.toml").episodes == episodes


@pytest.mark.parametrize("late", [("1.1", "1.10"), (2**60, 2**60 + 1), ("7", "7a")])
def test_ids_that_numbers_would_merge_stay_apart_far_down_the_file(read, late):
    ids = [0] * 1_100 + [late[0]] * 2 + [late[1]] * 2
    text = "episode,observation,action,reward\n" + "".join(f"{each},1,0,1\n" for each in ids) + "\n"
    assert read(text).lengths.tolist() == [1_099, 1, 1]
