"""The suite that every agent must solve. In each task, a mishandled episode boundary makes the wrong action best."""

import numpy as np
import pytest

from all import load, train
from all.presets.registry import RECIPES
from tests.agents.forms import forms, is_offline, is_replay, logged
from tests.tasks import DelayTask, LivesTask, TimeLimitTask, behaviour


def settings(name, task):
    common = {
        "discount_factor": 0.8,
        "hidden": [32],
        "lr": 0.01,
        "final_lr_fraction": 0.1,
        "observation_scaler": "none",
    }
    if not is_replay(name):
        rollouts = {
            "vpg": {"n_envs": 1, "n_steps": 48, "steps": 2_000, "lr": 0.02},
            "ppo": {"n_steps": 16, "epochs": 4, "minibatches": 1, "reward_scaler": "none"},
            "pqn": {"n_steps": 4, "epochs": 1, "minibatches": 1, "lam": 0.5},
            "a2c": {"n_steps": 4},
        }
        return {**common, "steps": 3_000, "n_envs": 16, **rollouts.get(name, {})}
    sections = RECIPES[name].sections
    targets = {"target_update_frequency": 100} if "dqn" in sections else {"polyak_rate": 0.1}
    temperature = {"initial_temperature": 0.05} if "sac" in sections else {}
    noise = (
        {
            "noise_scale": 0.7,
            "lr": 0.003,
            "critic_lr": 0.01,
            "critic_hidden": [64, 64],
            "update_frequency": 3,
            "steps": 1_800,
        }
        if "deterministic" in sections
        else {}
    )
    replay = {
        "replay_start_size": 400,
        "update_frequency": 4,
        "minibatch_size": 64,
        "n_steps": 2 if task is DelayTask else 1,
    }
    heads = {"reward_scale": 1, "n_quantiles": 8, "n_atoms": 21, "v_min": 0, "v_max": 5}
    return {"steps": 1_200, "n_envs": 8, **common, **replay, **targets, **temperature, **noise, **heads}


def patience(folder, name, kind, task, **changes):
    """How patient the trained agent is, from 0 to 1, for the worse of the two cues."""
    chosen = {**settings(name, task), "episodic_lives": True, **changes}
    train(name, task, env_kwargs={"continuous": kind == "continuous"}, out=folder, quiet=True, eval_every=0, **chosen)
    return saved_patience(folder, kind, task)


def saved_patience(folder, kind, task):
    actions, _ = load(folder).predict(np.array([[1, *task.decisive], [-1, *task.decisive]], "float32"))
    high = actions if kind == "discrete" else (actions[:, 0] - 10) / 10
    return min(high[0], 1 - high[1])


@pytest.mark.parametrize("task", [TimeLimitTask, LivesTask, DelayTask])
@pytest.mark.parametrize(("name", "kind"), [form for form in forms() if not is_offline(form.values[0])])
def test_every_agent_learns(name, kind, task, tmp_path):
    assert patience(tmp_path, name, kind, task) > 0.7


@pytest.mark.parametrize(("name", "kind"), [form for form in forms() if is_offline(form.values[0])])
def test_every_offline_agent_learns_from_a_log(name, kind, tmp_path):
    """The log is mostly greedy, so cloning it fails. bc's own is mostly patient."""
    continuous = kind == "continuous"
    dataset = logged(TimeLimitTask(continuous), 600, behaviour(continuous, 0.9 if name == "bc" else 0.4, wobble=2))
    # Each is let further from the data than its default allows, to make up for so few updates.
    freedom = {
        ("bcq", "continuous"): {"latent_bound": 2, "kl_weight": 0.1, "n_samples": 4},
        ("bcq", "discrete"): {"flexibility": 0.3},
        ("bear", "continuous"): {"initial_temperature": 0.05, "initial_multiplier": 0.1, "n_samples": 2},
        ("cql", "continuous"): {"initial_temperature": 0.05, "conservative_weight": 0.1, "n_samples": 1},
        ("td3bc", "continuous"): {"q_weight": 25, "lr": 0.003, "critic_lr": 0.02, "updates": 300},
        **{(each, "continuous"): {"advantage_temperature": 0.3} for each in ("awac", "crr")},
        ("iql", "continuous"): {"advantage_temperature": 0.3, "updates": 450},
    }.get((name, kind), {})
    common = {"discount_factor": 0.8, "hidden": [32], "lr": 0.01, "minibatch_size": 64, "updates": 150}
    targets = {} if name == "bc" else {"polyak_rate": 0.3}
    train(name, dataset=dataset, out=tmp_path, quiet=True, **common | targets | freedom)
    assert saved_patience(tmp_path, kind, TimeLimitTask) > 0.7


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_the_suite_catches_an_agent_that_ignores_lives(name, tmp_path):
    assert patience(tmp_path, name, "discrete", LivesTask, episodic_lives=False) == 0


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_the_suite_catches_a_time_limit_taken_for_an_end(name, tmp_path):
    class Mistaken(TimeLimitTask):
        def step(self, action):
            observation, reward, terminated, truncated, info = super().step(action)
            return observation, reward, terminated or truncated, False, info

    assert patience(tmp_path, name, "discrete", Mistaken) == 0
