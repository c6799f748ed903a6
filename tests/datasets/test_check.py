import json
import tomllib
from pathlib import Path

import pytest

from all.datasets import read_dataset

KNOWN = "observation_t,observation_mode,action,reward,terminated\n"
KNOWN += "1,idle,{},1,0\n2,heat,{},2,1\n3,idle,{},3,0\n4,idle,{},4,0\n"


def test_it_shows_what_was_understood(command):
    Path("log.csv").write_text(KNOWN.format(100, 900, 100, 500))
    status, output, _ = command("check --dataset log.csv")
    assert status == 0
    for text in ("2 episodes, 3 transitions; 1 terminated", "Discrete(3), inferred", "action: 100 66.7%, 900 33.3%"):
        assert text in output
    report = json.loads(command("check --dataset log.csv --json")[1])
    assert (report["returns"]["mean"], report["truncated"], report["actions"][0]["distinct"]) == (3, 1, 2)
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


@pytest.mark.parametrize("actions", [(100, 900, 100, 500), (0.1, 1 / 3, -2, 1), "abab", (-1, 0, 1, 0), (1, 1, 1, 1)])
def test_the_file_that_it_writes_reads_the_same(command, actions):
    Path("log.csv").write_text(KNOWN.format(*actions))
    assert command("check --dataset log.csv --out columns.toml")[0] == 0
    plain, told = read_dataset("log.csv"), read_dataset("log.csv", "columns.toml")
    assert (plain.fingerprint(), plain.schema) == (told.fingerprint(), told.schema)
    assert "columns.toml exists" in command("check --dataset log.csv --out columns.toml")[2]


def test_unknown_names_get_guesses_and_stay_text(command):
    odd = 'a"\\\n# b'
    header = 'Batch,temp,"a""\\\n# b",valve,score.py:x,failed,notes\n'
    Path("log.csv").write_text("Line 3\n" + header + "A,1,2,0,1,N,ok\nA,2,3,1,1,Y,\nB,3,1,0,2,N,\nB,4,1,1,2,N,hm\n")
    status, _, message = command("check --dataset log.csv")
    assert (status, "--out columns.toml writes" in message) == (2, True)
    status, output, _ = command("check --dataset log.csv --out columns.toml")
    assert (status, "2 episodes" in output, "It guesses reward, action" in output) == (0, True, True)
    keys = tomllib.loads(Path("columns.toml").read_text())
    assert (keys["observation"], keys["episode"], keys["terminated"]) == (["temp", odd], ["Batch"], ["failed"])
    assert keys["reward"] == ["score.py:x"]  # in a list, it is a column and no function


def test_what_cannot_be_guessed_is_left_to_fill_in(command):
    Path("log.csv").write_text("x,u,r\n1,0,1\n2,1,1\n")
    status, _, message = command("check --dataset log.csv --out columns.toml")
    assert (status, "column action is missing" in message, "Wrote columns.toml" in message) == (2, True, True)
    assert '# action = "NAME"' in Path("columns.toml").read_text()
    assert command("check --dataset absent.csv --out other.toml")[0] == 2
    assert not Path("other.toml").exists()
