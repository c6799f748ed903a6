"""A user's own code beside a run: moved, edited, or written by someone else."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from all import Run, load, train
from all.agents import DQN
from all.core import InputError
from all.core.imports import imported_files
from tests.agents.forms import logged, small
from tests.experiments.runs import QUICK, start, stop

SIMULATOR = """
import pathlib, gymnasium
pathlib.Path("imported").touch()

def plant():
    return gymnasium.make("CartPole-v1")
"""
NETWORK = """
from torch import nn

def net(space):
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU())
"""
LINE = "train dqn sim.py:plant --model net.py:net --out runs/a --steps 40 --replay-start-size 10 --quiet"


def as_in_a_new_process():
    for module in imported_files():
        del sys.modules[module.__name__]


@pytest.fixture
def project(command, tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (folder / "sim.py").write_text(SIMULATOR)
    (folder / "net.py").write_text(NETWORK)
    assert command(LINE)[0] == 0
    (folder / "imported").unlink()
    as_in_a_new_process()
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    as_in_a_new_process()


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_project_works_where_it_is_moved_or_copied(move, project, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    move(project, tmp_path / "new name")
    if project.exists():
        (project / "net.py").write_text("raise ImportError('this one stayed behind')")
    assert load("new name/runs/a").predict(np.zeros(4))[0] in (0, 1)
    assert command("eval 'new name/runs/a' --episodes 1")[0] == 0
    assert command("resume 'new name/runs/a' --steps 60 --quiet")[0] == 0
    shutil.move("new name", "again")
    assert command("eval again/runs/a --episodes 1")[0] == 0


@pytest.mark.parametrize("line", ["eval runs/a", "resume runs/a --steps 60", "collect runs/a --steps 5 --out data"])
def test_a_foreign_run_imports_nothing_until_it_is_trusted_once(line, project, command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "colleague"))
    status, _, messages = command(line)
    assert status == 2
    assert all(words in messages for words in ("sim.py:plant", "net.py:net", "--trust"))
    assert not imported_files()
    assert command(f"{line} --trust")[0] == 0
    assert command("eval runs/a --episodes 1")[0] == 0


def test_nor_does_it_as_settings_or_as_a_start(project, command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "colleague"))
    for line in (
        "train dqn CartPole-v1 --config runs/a/config.json --steps 5",
        "train dqn CartPole-v1 --init runs/a --steps 5",
        "sweep dqn CartPole-v1 --config runs/a/config.json --out sweep",
        "export runs/a --out a.pt2",
    ):
        status, _, messages = command(line)
        assert (status, "net.py:net" in messages, imported_files()) == (2, True, []), line


def test_parts_that_are_passed_again_need_no_trust(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "colleague"))
    with pytest.raises(InputError, match="trust=True"):
        load("runs/a")
    assert load("runs/a", model="net.py:net").predict(np.zeros(4))[0] in (0, 1)
    assert not Path("imported").exists()
    with pytest.raises(InputError, match="trust=True"):
        Run("runs/a").evaluate()


def test_a_run_of_built_in_parts_never_asks_until_it_is_made_to_name_code(tmp_path, monkeypatch):
    run = start(tmp_path / "run", body="all.bodies:TimeFeature", optimizer="torch.optim:AdamW", steps=40)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "colleague"))
    assert Run(run.path).evaluate(1).episodes == 1
    record = run.config
    for change in ({"env": "os:getcwd"}, {"settings": {**record["settings"], "wrapper": ["builtins:print"]}}):
        (run.path / "config.json").write_text(json.dumps(record | change))
        with pytest.raises(InputError, match="--trust"):
            Run(run.path).evaluate(1)


def test_a_changed_network_is_refused_by_name_unless_that_is_meant(project, command):
    edit(project / "net.py", "ReLU", "Sigmoid")
    with pytest.raises(InputError, match=r"no longer computes what was saved: its model .*net\.py:net"):
        load("runs/a")
    for line in (f"{LINE} --resume", "resume runs/a --steps 60"):
        status, _, messages = command(line)
        assert (status, "--allow-changes" in messages) == (2, True)
    assert command("resume runs/a --steps 60 --allow-changes")[0] == 0
    assert load("runs/a").predict(np.zeros(4))[0] in (0, 1)


def test_a_comment_or_a_fix_in_the_simulator_strands_nothing(project, command):
    edit(project / "net.py", "def net", "# A comment.\ndef net")
    edit(project / "sim.py", '"CartPole-v1"', '"CartPole-v1", max_episode_steps=30')
    assert command("resume runs/a --steps 60")[0] == 0


def test_another_lambda_is_refused(tmp_path):
    start(tmp_path, env=lambda: gymnasium.make("CartPole-v1"), resume=True, steps=40)
    start(tmp_path, env=lambda: gymnasium.make("CartPole-v1"), resume=True, steps=40)
    with pytest.raises(InputError, match="env is not the one that it began with"):
        start(tmp_path, env=lambda: gymnasium.make("CartPole-v1", sutton_barto_reward=True), resume=True, steps=40)


def test_a_replaced_dataset_is_refused(tmp_path):
    def run(**options):
        return train("bc", dataset=file, out=tmp_path / "run", updates=4, resume=True, quiet=True, **options)

    file = tmp_path / "log.csv"
    file.write_text("observation,action,reward,terminated\n" + "1.5,0,1,0\n2.5,1,0,1\n" * 5)
    assert run().summary == run().summary
    file.write_text(file.read_text().replace("2.5", "3.5"))
    with pytest.raises(InputError, match="dataset is not the one that it began with"):
        run()
    assert run(allow_changes=True).summary["finished"]


def test_so_is_another_dataset_in_memory(tmp_path):
    options = {"out": tmp_path, "updates": 4, "resume": True, "quiet": True}
    train("bc", dataset=logged("CartPole-v1", 40), **options)
    with pytest.raises(InputError, match="dataset is not the one"):
        train("bc", dataset=logged("CartPole-v1", 41), **options)


class Biased(DQN):
    """Soon learns, outside its networks, never to push left."""

    def build(self, kit):
        super().build(kit)
        self.bias = torch.tensor([1e3, 0.0])
        self.weight = torch.nn.Parameter(torch.ones(2))

    def update(self, batch):
        self.bias, self.weight.data = torch.tensor([-1e3, 0.0]), torch.full((2,), 2.0)
        return super().update(batch)

    def exploit(self, state):
        return (self.q.eval(state) + self.bias * (self.weight - 1)).argmax(-1)


@pytest.mark.parametrize("best", [False, True])
def test_tensors_that_an_agent_keeps_are_loaded_and_exported(best, tmp_path):
    run = train(
        Biased, "CartPole-v1", out=tmp_path / "run", on_checkpoint=stop, **QUICK | small("dqn") | {"eval_every": 40}
    )
    observations = np.random.default_rng(0).normal(size=(50, 4)).astype("float32")
    assert load(run.path, best=best).predict(observations)[0].tolist() == [1] * 50
    if not best:
        exported = torch.export.load(run.export(tmp_path / "policy.pt2")).module()
        assert exported(torch.from_numpy(observations)).tolist() == [1] * 50
