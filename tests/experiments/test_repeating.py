"""Runs that start from another's settings or weights, or are asked for again."""

import json
import os
import signal
from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box

from all import Run, train
from all.agents import DQN
from all.core import InputError, Interrupted
from all.core.errors import Diverged
from all.experiments.launch import configured
from all.logging import Logger
from all.storage.files import read_tree
from all.storage.record import describe
from tests.experiments.runs import stop

BRIEF = {"quiet": True, "hidden": [4], "eval_episodes": 0}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return train("dqn", "CartPole-v1", out=tmp_path_factory.mktemp("a"), steps=9, eval_every=0, lr=0.25, quiet=True)


def with_config(run, agent="dqn", env="CartPole-v1", preset=None, trust=False, **settings):
    return configured(agent, env, preset, run.path / "config.json", settings, trust).build()


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"agent": "rainbow"},
        {"env": "LunarLander-v3"},
        {"preset": "classic_control"},
        {"eval_every": 100},
        {"init": 1},
    ],
    ids=str,
)
def test_with_a_runs_config_flags_do_what_they_would_beside_its_own(first, change):
    change = {"init": first.path} if "init" in change else change
    settings = {"agent": "dqn", "env": "CartPole-v1", "preset": None, "steps": 9, "eval_every": 0, "lr": 0.25} | change
    plain = configured(*map(settings.pop, ("agent", "env", "preset")), None, settings).build()
    assert with_config(first, **change).hyperparameters == plain.hyperparameters


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("a2c", {"core": "gru"}),
        ("ppo", {"single_copy": True, "n_envs": 1}),
        ("dqn", {"log_info": ["a"], "best_by": "b"}),
    ],
)
def test_a_config_alone_repeats_every_setting(agent, settings, tmp_path):
    builder = configured(agent, CartPoleEnv, None, None, settings)
    (tmp_path / "config.json").write_text(json.dumps(describe(builder, preset := builder.build())))
    assert with_config(Run(tmp_path), agent, CartPoleEnv, trust=True).hyperparameters == preset.hyperparameters


def test_an_edited_config_counts(first, tmp_path):
    record = first.config
    record["settings"] |= {"minibatch_size": 7, "final_exploration": 0.3, "env_kwargs": {"sutton_barto_reward": True}}
    (tmp_path / "config.json").write_text(json.dumps(record))
    values = with_config(Run(tmp_path)).hyperparameters
    assert [values[name] for name in ("minibatch_size", "final_exploration")] == [7, 0.3]
    assert values["env_kwargs"] == {"sutton_barto_reward": True}


class Fourier(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.frequencies = torch.randn(space.shape[0], 8)

    def forward(self, observations):
        return (observations @ self.frequencies).sin()


def test_init_takes_the_plain_tensors_that_its_weights_were_trained_with(tmp_path):
    runs = []
    for seed in (0, 1):
        init = {"init": runs[0].path} if runs else {}
        runs.append(
            train("dqn", "CartPole-v1", out=tmp_path / f"{seed}", model=Fourier, seed=seed, steps=1, **init, **BRIEF)
        )
    earlier, later = (read_tree(run.path / "policy.safetensors")["__own__"]["loose"] for run in runs)
    assert len(earlier) == 2 and all(torch.equal(earlier[key], later[key]) for key in earlier)  # online and target


class Clock(gymnasium.Env):
    observation_space, action_space = Box(0, np.inf, (1,), np.float64), CartPoleEnv().action_space
    began = 1.75e9

    def reset(self, *, seed=None, options=None):
        self.now, self.left = self.began, 5
        return np.array([self.now]), {}

    def step(self, action):
        self.now, self.left = self.now + 1, self.left - 1
        return np.array([self.now]), 0.0, not self.left, False, {}


def test_a_requeued_job_goes_on_although_its_clock_has(tmp_path, monkeypatch):
    command = {"out": tmp_path, "steps": 20, "resume": True, "replay_actions": "off", **BRIEF}
    offsets = train("dqn", Clock, on_episode=stop, **command).config["settings"]["observation_offset"]
    monkeypatch.setattr(Clock, "began", Clock.began + 1e4)
    run = train("dqn", Clock, **command)
    assert run.summary["finished"] and offsets and run.config["settings"]["observation_offset"] == offsets


def test_other_arguments_need_permission_and_are_recorded(tmp_path):
    arguments = {"is_slippery": False, "map_name": "4x4"}
    train("dqn", "FrozenLake-v1", out=tmp_path, steps=5, env_kwargs=arguments, **BRIEF)
    Run(tmp_path, env_kwargs=dict(reversed(arguments.items()))).resume(steps=8, quiet=True)
    with pytest.raises(InputError, match="hiden"):
        Run(tmp_path, hiden=3)
    with pytest.raises(InputError, match="env_kwargs is not the one"):
        Run(tmp_path, env_kwargs={}).resume(steps=12, quiet=True)
    run = Run(tmp_path, env_kwargs={}).resume(steps=12, allow_changes=True, quiet=True)
    assert run.config["settings"]["env_kwargs"] == {}


class Short(DQN):
    @dataclass(frozen=True)
    class Config(DQN.Config):
        steps: int = 20


class Notebook(Logger):
    def __init__(self):
        self.entries = []

    def add_scalar(self, tag, value, step):
        self.entries.append(step)

    def close(self):
        self.entries.append("closed")


def test_a_stop_as_a_doubling_ends_is_kept_and_loggers_stay_open_till_then(tmp_path):
    log, options = Notebook(), {**BRIEF, "time": "1m", "eval_episodes": 1}
    run = train(Short, "CartPole-v1", out=tmp_path / "a", log=log, on_evaluation=lambda x: x["step"] < 80, **options)
    assert run.summary["steps"] == 80 and log.entries[-2:] == [80, "closed"] and log.entries.count("closed") == 1

    def terminate(event):
        if json.loads((event["path"] / "summary.json").read_text())["finished"]:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Interrupted, match="Step 20 is saved"):
        train(Short, "CartPole-v1", out=tmp_path / "b", on_checkpoint=terminate, **options)


def test_a_run_that_diverged_is_not_told_to_resume(tmp_path):
    settings = {"optimizer": "sgd", "lr": 1e12, "replay_start_size": 20, "checkpoint_every": 10, "clip_grad": 0}
    with pytest.raises(Diverged, match="starts from it with --init"):
        train("dqn", "CartPole-v1", out=tmp_path, steps=200, **settings, **BRIEF)


@pytest.mark.parametrize("flags", [{"eval_env": "CartPole-v1"}, {"deliver": "best"}], ids=str)
def test_a_run_with_no_simulator_refuses_what_needs_one(flags):
    builder = configured("bc", None, None, None, {"dataset": "log.csv", **flags})
    with pytest.raises(InputError, match="needs an ENV"):
        builder.build((CartPoleEnv().observation_space, CartPoleEnv().action_space))


def test_a_plain_setting_cannot_be_swapped_on_resuming(tmp_path):
    options = {"steps": 30, "checkpoint_every": 9, "on_checkpoint": stop, "env_kwargs": {"g": np.float64(9)}}
    train("sac", "Pendulum-v1", out=tmp_path, **options, **BRIEF)
    with pytest.raises(InputError, match="update_frequency is not the one"):
        Run(tmp_path, update_frequency=10).resume()
    Run(tmp_path, hidden=(4,)).resume(quiet=True, on_checkpoint=stop)
    run = Run(tmp_path, update_frequency=10, allow_changes=True).resume(quiet=True)
    assert run.config["settings"]["update_frequency"] == 10
