import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from all.cli import main
from all.core import InputError
from all.datasets.tables import delimited

CLEAN = """\
episode,observation_0,observation_1,action,reward,terminated,truncated
1,0.5,1250.25,0,1.5,false,false
1,-0.25,2,1,-0.5,true,false
2,0.75,-4.5,1,0.25,false,false
2,1.5,1e-3,0,7,false,true
"""
PLANT = """\
Batch,Date,Temp (°C),Flow,Valve,Profit,Failed
A,2024-01-15,20.5,1,open,1.5,no
B,2024-01-15,19.75,4,Shut,0.25,no
A,2024-01-16,21.5,2,shut,-0.5,yes
B,2024-01-16,18.5,0.5,shut,0,no
"""
NAMES = """\
episode = "batch"
observation = ["Temp*", "Flow"]
reward = "Profit"
terminated = "Failed"
action = "Valve"
"""


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


def test_a_rows_reward_follows_its_action(read):
    data = read(CLEAN)
    assert data.observations[:, 0].tolist() == [0.5, -0.25, -0.25, 0.75, 1.5]
    assert data.actions[~data.done].tolist() == [0, 1, 1]
    assert data.rewards.tolist() == [0, 1.5, -0.5, 0, 0.25]
    assert (data.done.tolist(), data.mask.tolist()) == ([0, 0, 1, 0, 1], [1, 1, 0, 1, 1])


SAVED = {
    "semicolons": semicolons(CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "capitals": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , ").replace("_", " ").title(),
    "numbers as flags": CLEAN.replace("false", "0").replace("true", "1"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "blank rows": CLEAN.replace("\n", "\n  \n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "title": "Reward log, line 3\n\n" + CLEAN,
    "title with a line break": '"Reward log,\nline 3",,\n' + CLEAN,
    "windows code page": ("Kühlung;;\n" + semicolons(CLEAN)).replace("\n", "\r\n").encode("cp1252"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "unmarked end": CLEAN.replace("false,true", "false,false"),
    "everything": "\ufeffsep=;\r\nTitle;;\r\n;;\r\n" + semicolons(CLEAN).upper().replace("\n", "\r\n;;;;;;\r\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_spreadsheets_give_the_clean_files_result(read, form):
    assert read(SAVED[form]).fingerprint() == read(CLEAN).fingerprint()


def test_chunks_do_not_show(read, monkeypatch):
    expected = read(CLEAN).fingerprint()
    monkeypatch.setattr(delimited, "CHUNK_CELLS", 1)
    assert read(SAVED["everything"]).fingerprint() == expected
    with pytest.raises(InputError, match="row 5, column reward"):
        read(CLEAN.replace(",7,", ",,"))


def test_numbered_columns_go_by_their_numbers(read):
    order = sorted(range(12), key=str)
    row = ",".join(map(str, order)) + ",0,0\n"
    data = read(",".join(f"observation_{index}" for index in order) + ",action,reward\n" + row * 2)
    assert data.observations[0].tolist() == list(range(12))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-4.5", "NaN", "row 6, column observation_1: 'NaN' is not a number"),
        ("-4.5", "inf", "row 6, column observation_1: inf is not a finite"),
        ("-4.5", "", "row 6, column observation_1: the cell is empty"),
        ("-4.5", "#DIV/0!", "row 6, column observation_1: '#DIV/0!'"),
        ("1250.25", '"12,50.25"', "row 4, column observation_1: .* not a number with the decimal mark"),
        ("-4.5", "-4,5", "row 6 has more cells"),
        ("0.5,1250.25", "0,5,1250,25", "row 4 has more cells"),
        (",7,false,true", "", "row 7, column reward: the cell is empty"),
        (",true,", ",maybe,", "row 5, column terminated: 'maybe' is neither true nor false"),
        ("-4.5,1", "-4.5,2", r"row 6, column action: 2 is outside the space Discrete\(2\)"),
        ("reward", "profit", "column reward is missing; there are .*'profit'"),
        ("observation_1", "observation_2", "column observation_1 is missing"),
        ("observation_1", "Observation_0", "appears twice"),
        ("observation_1", "note", r"observation_0: each row has shape \(1,\), but .* needs \(2,\)"),
    ],
)
def test_bad_cells_are_named_as_a_spreadsheet_numbers_them(read, old, new, message):
    with pytest.raises(InputError, match=f"log.csv: .*{message}"):
        read("Title\n\n" + CLEAN.replace(old, new), spaces=(Box(-np.inf, np.inf, (2,)), Discrete(2)))


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), (CLEAN.split("\n")[0], "no rows"), (CLEAN.encode("utf-16"), "UTF-8"), ("a\nb\n", "missing")],
)
def test_what_is_no_table(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_mark_that_could_group_thousands_is_never_guessed(read):
    text = "observation;action;reward\n1.250;0;1\n2.500;1;1\n"
    with pytest.raises(InputError, match=r"row 2, column observation: 1\.250 could be thousands"):
        read(text)
    assert read(text, 'decimal = "."').observations.tolist() == [[1.25], [2.5]]


def test_columns_that_are_not_used_are_reported(read, caplog):
    read(CLEAN.replace("truncated", "remark"))
    assert "not used: remark" in caplog.text


def test_a_table_fills_nested_spaces(read):
    text = "observation_size,observation_arm_0,observation_arm_1,action_0,action_1,reward\n" + "2,0.5,0.25,1,15,1\n" * 2
    spaces = Dict(arm=Box(0, 1, (2,)), size=Discrete(3)), Tuple([Discrete(2), Box(10, 20)])
    data = read(text, spaces=spaces)
    assert (data.observations["arm"][0].tolist(), data.observations["size"][0]) == ([0.5, 0.25], 2)
    assert (data.actions[0][0], data.actions[1][0].tolist()) == (1, [15])
    with pytest.raises(InputError, match="row 2, column observation_size: 7 is outside"):
        read(text.replace("\n2,", "\n7,"), spaces=spaces)
    with pytest.raises(InputError, match="column observation_size is missing"):
        read(text.replace("size", "sise"), spaces=spaces)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_columns_file_maps_names_and_words(read, encoding):
    data = read(PLANT, NAMES + 'action_choices = ["shut", "open", "vent"]', encoding)
    assert data.observations[~data.done].tolist() == [[20.5, 1], [21.5, 2], [19.75, 4]]
    assert data.actions[~data.done].tolist() == [1, 0, 0]
    assert (data.action_space, data.returns().tolist()) == (Discrete(3), [1, 0.25])


@pytest.mark.parametrize(
    ("columns", "space"),
    [
        ("action_low = -1\naction_high = 5", Box(-1, 5, (1,))),
        ("action_choices = 4", Discrete(4)),
        ("action_choices = [-1, 0, 1]", Discrete(3, start=-1)),
        ("\ufeffAction-Choices = [1, 10, 0]", Discrete(3)),
    ],
)
def test_a_columns_file_gives_the_space(read, columns, space):
    data = read(CLEAN, columns)
    assert data.action_space == space
    assert data.actions[:2].flatten().tolist() == ([2, 0] if "10" in columns else [0, 1])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("rewrd = 'a'", "did you mean 'reward'"),
        ("reward = 3", "must be a column's name"),
        ("reward = ''", "must be a column's name"),
        ("reward = 'gain'", "column gain is missing"),
        ("reward = ", "not valid TOML"),
        ("action_low = 0", "give both action_low and action_high"),
        ("action_low = 1\naction_high = 0", "action_low below action_high"),
        ("action_low = [0, 0]\naction_high = 1", r"list of shape \(1,\)"),
        ("action_low = 0\naction_high = 0.5", "row 3, column action: 1 is outside"),
        ("action_choices = 0", "from 1 up"),
        ("action_choices = 1_000_000_000", "10,000"),
        ("action_choices = [0, 5]", "row 3, column action: 1 is not among"),
        ("action_choices = [0, 1, 0]", "twice"),
        ("action_choices = ['shut', 'open']", "row 2, column action: '0' is not among"),
        ("reward = 'action'\naction = 'action'", "column action cannot be both"),
    ],
)
def test_bad_columns_files(read, columns, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, columns)


def test_data_that_does_not_fit_exits_2_and_leaves_nothing(tmp_path, capsys):
    (tmp_path / "log.csv").write_text(CLEAN)
    words = ["train", "dqn", "CartPole-v1", "--dataset", str(tmp_path / "log.csv"), "--out", str(tmp_path / "run")]
    assert main(words) == 2
    assert re.search(r"observation_0, observation_1: .* needs \(4,\)", capsys.readouterr().err)
    assert not (tmp_path / "run").exists()
