"""Copies that play side by side give the episodes that one copy would, and take no step that is not scored."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

from all.environments.source import Source
from all.experiments.evaluation import testbed
from all.serving.prediction import WITHOUT_ENVIRONMENT, load_learner
from all.storage.folder import RunFolder
from tests.experiments.runs import start
from tests.tasks import Counting


class Uneven(Counting):
    """The seed decides whether an episode is short or long, and what each action pays."""

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.length = int(self.np_random.choice([1, 2, 5, 40]))
        return first

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random() + action, *rest


def scores(run, env, plan, one_copy=False, is_out_of_time=lambda: None):
    preset, agent = load_learner(RunFolder(run.path), None, "cpu", WITHOUT_ENVIRONMENT)
    with closing(testbed.Testbed(Source(env), preset, 0, one_copy=one_copy)) as bed:
        bed.seeding = "followed"
        return bed.play(preset, agent, plan, 7, is_out_of_time), bed.steps


@pytest.mark.parametrize("max_steps", [4, 100])
@pytest.mark.parametrize(
    "settings", [{}, {"frame_stack": 3, "body": ["all.bodies:RepeatActions"]}, {"core": "gru"}], ids=str
)
def test_a_free_copy_takes_the_next_episode(settings, max_steps, tmp_path):
    run = start(tmp_path, "ppo", Uneven, max_episode_steps=50, **settings)
    plan = testbed.Plan(50, max_steps)
    (together, steps), (alone, steps_alone) = scores(run, Uneven, plan), scores(run, Uneven, plan, one_copy=True)
    assert together == alone
    assert len(set(alone.returns)) == 50
    assert steps == steps_alone


def test_a_long_episode_holds_up_no_other(tmp_path):
    calls = []
    run = start(tmp_path, "ppo", Uneven, max_episode_steps=50)
    played, _ = scores(run, Uneven, testbed.Plan(160, 100), is_out_of_time=lambda: calls.append(1))
    assert len(calls) <= (sum(played.lengths) + 160) / 16 + 40  # ten batches that wait would take 400


@pytest.mark.parametrize("calls", range(1, 7))
def test_an_episode_that_time_kept_from_starting_is_not_scored(calls, tmp_path):
    clock = iter(range(1, 99))
    run = start(tmp_path, "ppo", Uneven)
    played, steps = scores(run, Uneven, testbed.Plan(50, 100), is_out_of_time=lambda: next(clock) >= calls)
    assert min(played.lengths) > 0
    assert sum(played.lengths) == steps


def test_atari_copies_are_seeded_one_by_one(tmp_path, monkeypatch):
    monkeypatch.setattr(testbed, "MOST_ENVIRONMENTS", 2)
    run = start(
        tmp_path,
        "ppo",
        "Breakout",
        preset="fast",
        n_envs=1,
        steps=16,
        eval_every=0,
        max_episode_steps=None,
        sticky_actions=0.25,
    )
    plan = testbed.Plan(5, 400)
    together, alone = (scores(run, "Breakout", plan, one_copy)[0] for one_copy in (False, True))
    assert together == alone
    assert len(set(alone.lengths)) > 2


def test_a_resting_copy_whose_episode_ends_in_its_no_ops_holds_up_no_other(tmp_path):
    run = start(tmp_path, "ppo", Uneven, max_episode_steps=50, steps=16, body="all.bodies:NoopReset")
    answers = iter([False] * 20_000)  # and then it raises
    assert scores(run, Uneven, testbed.Plan(16, 100), is_out_of_time=partial(next, answers))[0].episodes == 16


def test_a_resting_copy_needs_no_made_up_observation(tmp_path):
    def nanoseconds():
        space = Box(0, np.inf, (1,), np.float64)
        return TransformObservation(Uneven(), lambda count: 1.7e18 + 1e9 * count.astype(float), space)

    run = start(tmp_path, "ppo", nanoseconds, steps=16, eval_episodes=8, observation_offset={"observation": 1.7e18})
    assert len(set(run.summary["evaluation"]["lengths"])) > 1


def test_an_evaluation_that_is_late_from_the_start_still_plays_a_step(tmp_path):
    run = start(tmp_path, "ppo", partial(Counting, 99), max_episode_steps=99, steps=16, body="all.bodies:NoopReset")
    answers = iter([True] * 40)  # and then it raises
    assert scores(run, partial(Counting, 99), testbed.Plan(1, 50), is_out_of_time=partial(next, answers))[
        0
    ].lengths == [1]
