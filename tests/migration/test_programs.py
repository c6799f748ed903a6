"""Each file in programs/ also runs, as it is, with autonomous-learning-library 0.9.1 installed instead."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import all as package
from all import Run, load, train
from all.core.imports import import_object
from all.experiments import plot_returns_100
from tests.experiments.test_loggers import scalars

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def runs_of(program):
    subprocess.run([sys.executable, PROGRAMS / program], check=True)
    return {run.config["name"]: run for run in map(Run, Path("runs").iterdir())}


def test_an_experiment_from_presets(monkeypatch):
    runs = runs_of("from_presets.py")
    assert runs["a2c"].config["settings"]["entropy_weight"] == 0.02
    assert runs["sac"].config["settings"]["critic_lr"] == 2e-3
    assert (runs["narrow"].summary["steps"], runs["narrow"].summary["evaluation"]["episodes"]) == (300, 2)
    assert all(run.summary["updates"] for run in runs.values())
    for name, shape in {"narrow": (7, 4), "sac": (2, 3)}.items():
        assert shape in [weight.shape for weight in load(runs[name].path)._learner.networks().parameters()]
    monkeypatch.setenv("MPLBACKEND", "agg")
    assert plot_returns_100("runs", timesteps=250).axes[0].get_xlim() == (0, 250)


def test_a_preset_of_ones_own():
    run = runs_of("own_preset.py")["timed"]
    assert run.summary["updates"] == pytest.approx(175, abs=2)
    assert scalars(run.path)["schedule/epsilon"][4] == (100, pytest.approx(0.55))
    assert run.evaluate(2).episodes == 2
    agent = load(run.path)
    _, state = agent.predict([0.0] * 4)
    assert agent.predict([0.0] * 4, state)[1]["bodies"]["agent"]["agents"][0]["_elapsed"] == 2


def test_agents_from_building_blocks():
    runs = runs_of("own_agent.py")
    assert "loss/q" in scalars(runs["replaying"].path)
    assert runs["parallel"].summary["evaluation"]["mean"] > 100


@pytest.mark.parametrize("preset", ["own_preset.py:timed", "own_agent.py:replaying", "own_agent.py:parallel"])
def test_they_resume_exactly(preset):
    options = {"steps": 500, "checkpoint_every": 200, "eval_episodes": 0, "quiet": True}
    train(f"{PROGRAMS / preset}", "CartPole-v1", out="whole", **options)
    train(f"{PROGRAMS / preset}", "CartPole-v1", out="parts", on_checkpoint=lambda _: False, **options)
    assert Run("parts").resume(quiet=True).summary["updates"] > 0
    assert Path("parts/policy.safetensors").read_bytes() == Path("whole/policy.safetensors").read_bytes()


def test_hyperparameters_are_flags(command):
    line = f"train {PROGRAMS}/own_preset.py:timed CartPole-v1 --steps 10 --out r --width 5"
    assert command(line)[0] == 0
    assert Run("r").config["settings"]["hyperparameters"]["width"] == 5
    assert "ParallelPreset" in command(line.replace("out r", "out s --n-envs 2"))[2]


def test_a_bare_agent_trains_inside_the_runs_bodies():
    seen = []
    agent = import_object(f"{PROGRAMS}/own_agent.py:Acting")(lambda state: seen.append(state) or 0)
    run = train(agent, "CartPole-v1", steps=30, frame_stack=3, quiet=True)
    assert {(state.shape, state.observation.shape) for state in seen} == {((), (12,))}
    assert sum(state.done for state in seen[:-1]) in (len(run.episodes), len(run.episodes) - 1)


def test_a_pickled_preset_is_refused_with_the_reason(command):
    Path("old").mkdir()
    torch.save({}, "old/preset.pt")
    for path in ("old", "old/preset.pt"):
        status, _, error = command(f"eval {path}")
        assert (status, "holds a pickle" in error) == (2, True)


def test_both_libraries_in_one_folder_are_noticed():
    shutil.copytree(Path(package.__file__).parent, "all", ignore=shutil.ignore_patterns("__pycache__"))
    Path("autonomous_learning_library-0.9.1.dist-info").mkdir()
    result = subprocess.run([sys.executable, "-c", "from all import nn"], capture_output=True, text=True)
    assert "both installed" in result.stderr
