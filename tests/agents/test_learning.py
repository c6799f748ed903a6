"""The suite that every agent must solve. In each task, a mishandled episode boundary makes the wrong action best.

Online agents have their real defaults, and nothing but a budget.
"""

import numpy as np
import pytest

from all import load, train
from tests.agents.forms import forms, is_offline, logged
from tests.tasks import DelayTask, LivesTask, TimeLimitTask, behaviour

TASKS = TimeLimitTask, LivesTask, DelayTask
ONLINE = [form.values for form in forms() if not is_offline(form.values[0])]
OFFLINE = [form for form in forms() if is_offline(form.values[0])]
STEPS = {"a2c": 12_000, "ppo": 9_000, "vpg": 8_000, "ddpg": 2_500, "td3": 2_500, "tqc": 1_400, "xqc": 900}
STEPS |= dict.fromkeys(("fqf", "iqn", "qrdqn", "pqn", "vac", "vqn", "vsarsa"), 4_000) | {"bbf": 650}


def patience(folder, name, kind, task, **changes):
    """How patient the trained agent is, from 0 to 1, for the worse of the two cues."""
    steps = 1_400 if (name, kind) == ("sac", "continuous") else STEPS.get(name, 2_400)
    chosen = {"steps": steps, "episodic_lives": True, **changes}
    train(name, task, env_kwargs={"continuous": kind == "continuous"}, out=folder, quiet=True, eval_every=0, **chosen)
    return saved_patience(folder, kind, task)


def saved_patience(folder, kind, task):
    actions, _ = load(folder).predict(np.array([[1, *task.decisive], [-1, *task.decisive]], "float32"))
    high = actions if kind == "discrete" else (actions[:, 0] - 10) / 10
    return min(high[0], 1 - high[1])


@pytest.mark.parametrize(
    ("name", "kind", "task"),
    [  # the drivers handle the boundaries, so the quick suite gives the agents the tasks in turn
        pytest.param(*form, task, marks=[] if task is TASKS[number % 3] else [pytest.mark.slow])
        for number, form in enumerate(ONLINE)
        for task in TASKS
    ],
)
def test_every_agent_learns(name, kind, task, tmp_path, request):
    # In the quick suite, conftest.py replays a graph and builds none, which is faster than eager code.
    compile = "off" if request.node.get_closest_marker("slow") else "on"
    assert patience(tmp_path, name, kind, task, compile=compile) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), OFFLINE)
def test_with_its_defaults_every_offline_agent_keeps_what_a_good_log_shows(name, kind, tmp_path):
    continuous = kind == "continuous"
    dataset = logged(TimeLimitTask(continuous), 600, behaviour(continuous, 0.9, wobble=2))
    train(name, dataset=dataset, out=tmp_path, quiet=True, updates=500)
    assert saved_patience(tmp_path, kind, TimeLimitTask) > 0.7


@pytest.mark.parametrize(("name", "kind"), OFFLINE)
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
    assert patience(tmp_path, name, "discrete", LivesTask, episodic_lives=False, compile="on") == 0


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_the_suite_catches_a_time_limit_taken_for_an_end(name, tmp_path):
    class Mistaken(TimeLimitTask):
        def step(self, action):
            observation, reward, terminated, truncated, info = super().step(action)
            return observation, reward, terminated or truncated, False, info

    assert patience(tmp_path, name, "discrete", Mistaken, compile="on") == 0
