"""`all estimate`, where the true value can be worked out. benchmarks/estimates.py ranks CartPole policies."""

import json
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box

from all import load, train
from all.datasets import Dataset
from all.experiments.offline.logged import logged_rows
from all.experiments.offline.logged_states import LoggedStates
from tests.agents.forms import logged
from tests.helpers import close
from tests.tasks import Recall, TimeLimitTask, behaviour

CLONING = {"hidden": [16], "lr": 0.02, "updates": 200, "quiet": True}


@pytest.mark.parametrize(("continuous", "patient", "value"), [(False, 1, 4), (False, 0, 1), (True, 1, 4)])
def test_the_estimate_is_the_policys_value_and_not_the_datas(continuous, patient, value, tmp_path):
    """Patience earns 0.8 for ever, through time limits, which at γ = 0.8 is worth 4. Greed earns 1 and ends.

    The log's controller tosses a coin: it earns 0.9 before the time limit, and 1.5 for ever.
    """
    task = TimeLimitTask(continuous)
    run = train("bc", dataset=logged(task, 200, behaviour(continuous, patient)), out=tmp_path, **CLONING)
    updates = 600 if patient else 200
    estimate = run.estimate(logged(task, 400, behaviour(continuous, 0.5)), updates=updates, discount_factor=0.8)
    assert estimate.value == pytest.approx(value, rel=0.1)
    assert (estimate.logged_return, estimate.logged_value) == pytest.approx((0.9, 1.5), rel=0.1)
    assert estimate.verdict == ("better" if patient else "worse")


def test_a_policy_with_a_core_is_valued_with_what_it_remembers(tmp_path):
    """It is always right, three steps in. A value that knew only the observation would be half of that."""
    run = train("ppo", partial(Recall, 2), core="gru", steps=3_000, eval_every=0, out=tmp_path, quiet=True)
    estimate = run.estimate(logged(Recall(2), 600), updates=300, discount_factor=0.5)
    assert estimate.value == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("settings", [{"core": "lstm", "frame_stack": 2}, {"core": "gtrxl"}, {"core": "history"}])
def test_replaying_episodes_together_gives_the_actions_of_each_alone(settings, tmp_path):
    run = train("ppo", "Pendulum-v1", steps=1, n_envs=1, eval_episodes=0, out=tmp_path, quiet=True, **settings)
    random, agent, expected = np.random.default_rng(0), load(run.path), []
    observations, actions = random.uniform(-1, 1, (30, 3)).astype("float32"), random.uniform(-1, 1, (30, 1))
    dataset = Dataset.from_arrays(observations, actions, np.zeros(30), random.random(30) < 0.2)
    state = None
    for observation, done in zip(dataset.observations, dataset.done, strict=True):
        action, state = agent.predict(observation, state, done=done)
        expected.append(action)
    preset = agent._preset
    states = LoggedStates(logged_rows(preset, dataset), dataset, preset.bodies.frame_stack)
    close(states.replay(agent._evaluator, lambda actions: actions)[0], np.array(expected))


def test_a_core_that_reads_actions_is_given_the_logged_ones(tmp_path):
    run = train("ppo", Recall, core="tokens", steps=1, n_envs=1, eval_episodes=0, out=tmp_path, quiet=True)
    agent, dataset, remembered = load(run.path), logged(Recall(), 22), []
    for flip in (0, 1):
        rows = logged_rows(agent._preset, dataset)
        rows["actions"] = abs(flip - rows["actions"])
        states = LoggedStates(rows, dataset, 1)
        remembered.append(states.replay(agent._evaluator, lambda actions: actions)[1])
    assert not np.allclose(*remembered)


def test_a_looping_state_is_worth_two_on_the_command_line(command, tmp_path):
    (tmp_path / "loop.csv").write_text("observation,action,reward\n" + "1,0,1\n1,1,1\n" * 20)
    assert command("train bc --dataset loop.csv --updates 1 --out run")[0] == 0
    status, output, _ = command("estimate run --dataset loop.csv --discount-factor 0.5 --updates 200 --json")
    found = json.loads(output)
    assert (status, found["discount_factor"]) == (0, 0.5)
    assert (found["value"], found["logged_value"]) == pytest.approx((2, 2), rel=0.03)
    assert "needs 16000 updates" in command("estimate run --dataset loop.csv --discount-factor 0.99 --updates 1")[2]


def test_another_log_may_go_beyond_the_amounts_that_the_policy_saw(tmp_path):
    """The reward is the action, and the policy's is 1. Taking the log's larger ones for 1.1 would raise its value."""
    ones, wider = np.ones(400), np.linspace(0, 3, 400)
    narrow = Dataset.from_arrays(ones, np.linspace(0.9, 1.1, 400), ones, ones)
    run = train("bc", dataset=narrow, out=tmp_path, **CLONING)
    estimate = run.estimate(Dataset.from_arrays(ones, wider, wider, ones), updates=700, discount_factor=0, quiet=True)
    assert (estimate.value, estimate.logged_value) == pytest.approx((1, 1.5), abs=0.1)


@pytest.mark.parametrize(("action", "tolerance"), [(70, 1), (100, 3)])
def test_cloning_a_constant_action_inside_or_on_a_bound(action, tolerance, tmp_path):
    observations, actions = np.random.default_rng(0).normal(size=(100, 2)).astype("float32"), np.full((100, 1), action)
    dataset = Dataset.from_arrays(observations, actions, np.zeros(100), action_space=Box(0, 100, (1,)))
    run = train("bc", dataset=dataset, out=tmp_path, **CLONING)  # a loss that is not finite would raise
    assert load(run.path).predict(observations[:20])[0] == pytest.approx(action, abs=tolerance)
