import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from all import Run, load, train
from all.core import StateArray
from all.extensions import Teacher
from all.extensions.lessons import SequenceLessons
from benchmarks.simulators_taught import Grocer, Pipe, Trader
from tests.experiments.runs import stop
from tests.tasks import Counting


def cloned(folder, rule, space, **settings):
    """Stopped just after the first fit."""
    options = {"steps": 2_000, "checkpoint_every": 220, "on_checkpoint": stop, "n_envs": 2, "hidden": [16], "lr": 0.01}
    env = lambda: Counting(4, action_space=space)  # noqa: E731
    return train("ppo", env, out=folder, teacher=rule, quiet=True, eval_episodes=0, **options | settings)


def test_exploration_starts_within_what_the_rule_uses(tmp_path, monkeypatch):
    """The rule gives 0, 100, 200 and 300 in one action, and never moves the other."""
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 2)
    run = cloned(tmp_path, lambda x: [100 * x[0], 7], Box(0, 4_000, (2,)))
    drawn, _ = load(run.path).predict(np.zeros((4_000, 1), np.float32), deterministic=False)
    np.testing.assert_allclose(drawn[:, 0].std(), 0.3 * 3**0.5 * np.std([0, 100, 200, 300]), rtol=0.05)
    np.testing.assert_allclose(drawn[:, 1].std(), 0.3 * 2_000, rtol=0.05)


def test_a_step_that_the_observation_blurs_is_taken_one_way(tmp_path, monkeypatch):
    """The squared error would give the mean, 25."""
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 150)
    random = np.random.default_rng(0)
    run = cloned(tmp_path, lambda x: [100.0 * (random.random() < 0.25)], Box(-100, 100, (1,)))
    assert abs(np.median(load(run.path).predict(np.float32([[0], [1], [2], [3]]))[0])) < 5


def test_a_taught_run_of_format_2_keeps_its_labels_and_goes_on_learning_them(tmp_path, monkeypatch):
    """It was stopped at 60 steps of 400, barely fitted to its rule: the mean of the observation."""
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 200)
    run, agents = Run(shutil.copytree(Path(__file__).parent / "stored" / "v2-ppo-taught", tmp_path / "run")), []
    before = load(run.path, trust=True)

    run.resume(quiet=True, trust=True, on_episode=lambda event: agents.append(event.agent), on_checkpoint=stop)
    (teacher,) = (each for each in agents[0].extensions if isinstance(each, Teacher))
    assert len(teacher.lessons) > 100  # about half were stored by that release
    lessons = teacher.lessons.sample(200)
    seen, labels = lessons.states.observation.numpy(), lessons.actions.numpy()
    np.testing.assert_allclose(labels[:, 0], seen.mean(1).clip(-2, 2), atol=1e-6)
    old, new = (abs(policy.predict(seen)[0] - labels).mean() for policy in (before, load(run.path, trust=True)))
    assert new < old / 3


def test_readers_carry_a_state_through_whole_episodes():
    """The state counts an episode's steps, which the observation also gives."""

    def read(hidden, observations, starts):
        count = hidden.get("core", torch.zeros(starts.shape[1]))
        for is_start in starts:
            count = count * ~is_start + 1
        return {"core": count}

    lessons, ages = SequenceLessons(1_000, 4), torch.arange(50.0)[:, None] % torch.tensor([7, 11])
    for row in ages:
        lessons.append(StateArray(row, (2,), done=row == torch.tensor([6, 10])), row + 100)
    for _ in range(13):  # until each has begun again
        lessons.sample(read)
    for _ in range(20):
        batch = lessons.sample(read)
        past = batch.fields["states"]["past"]
        assert torch.equal(past["hidden"]["core"] * ~past["starts"][0], past["observation"][0])
        assert torch.equal(batch.actions, past["observation"].flatten() + 100)
        assert not batch.weights[batch.actions == 110].any()
        assert batch.weights.mean() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(Grocer, {"cost": "waste", "cost_limit": Grocer.limit}), (Trader, {}), (Pipe, {"averages": True})],
)
def test_a_taught_agent_is_about_as_good_as_its_rule(kind, settings, tmp_path):
    run = train("ppo", kind, out=tmp_path, teacher=kind.Rule, steps=20_000, eval_episodes=0, quiet=True, **settings)
    scores = run.evaluate(20, last=True, baseline=kind.Rule)
    assert scores.difference > -0.08 * abs(scores.baseline)
