"""Copies that play side by side give the episodes that one copy would, and take no step that is not scored."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

from all.environments.source import Source
from all.experiments.distilling import distill
from all.experiments.evaluation import Evaluation, testbed
from all.experiments.evaluation.choosing import is_at_least
from all.experiments.evaluation.comparison import Comparison
from all.experiments.evaluation.players import rule_player
from all.experiments.evaluation.standing import standing
from all.experiments.outcome import outcome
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


class Days(Counting):
    """Pays the number of its day. A seed decides only the noise, and rewinds it if it `rewinds`."""

    def __init__(self, rewinds=True):
        super().__init__(3)
        self.day, self.rewinds = -1, rewinds

    def reset(self, *, seed=None, options=None):
        self.day = 0 if self.rewinds and seed is not None else self.day + 1
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, (self.day + self.np_random.random() / 10) / 3, *rest


@pytest.mark.parametrize("workers", [0, 1])
def test_noise_does_not_hide_that_a_seed_rewinds(workers, tmp_path):
    run = start(tmp_path, "ppo", Days, steps=16, env_workers=workers, n_envs=1)
    assert list(map(int, run.evaluate(5).returns)) == [0, 1, 2, 3, 4]


def test_without_seeds_the_verdict_is_on_fresh_episodes_that_all_share(tmp_path):
    summary = start(tmp_path, "ppo", partial(Days, rewinds=False), eval_episodes=3).summary
    assert list(map(int, summary["evaluation"]["returns"])) == [3, 4, 5]
    assert int(summary["random"]) == 4


class Jobs(Counting):
    """5 for ten hours, or 2 for one."""

    duration_key = "hours"

    def __init__(self, terminates=False):
        super().__init__(99)
        self.terminates = terminates

    def step(self, action):
        observation, *_ = super().step(action)
        pay, hours = [(5, 10), (2, 1)][int(action)]
        return observation, pay, self.terminates and bool(observation[0] == 4), False, {"hours": hours}


@pytest.mark.parametrize(("terminates", "difference"), [(False, 20 - 80), (True, 20 - 8)])
def test_a_count_of_steps_does_not_favour_slow_jobs(terminates, difference, tmp_path):
    run = start(tmp_path, "ppo", partial(Jobs, terminates), steps=16, max_episode_steps=4)
    slow, quick = (rule_player(lambda _, job=job: job, *run.player()[::2]) for job in (0, 1))
    compared = slow.evaluate(2, 0, baseline=lambda _: 1)
    assert (compared.mean, compared.baseline, compared.difference) == (20, 8, difference)
    assert ("over equal time" in str(compared)) != terminates
    assert is_at_least(slow.evaluate(2, 0), quick.evaluate(2, 0), None) == terminates


def test_a_verdict_says_who_breaks_a_limit():
    def paying(returns, cost):
        return Evaluation(returns, [1] * 3, measures={"cost": [cost] * 3}, limits={"cost": 0.5})

    reckless, careful = paying([9, 10, 11], 1), paying([1, 2, 4], 0)
    assert Comparison.of(reckless, careful).verdict.endswith("in return; only this policy breaks a limit")
    assert Comparison.of(careful, reckless).verdict.endswith("only the baseline breaks a limit")
    assert "only this policy breaks a limit" in standing(reckless, {"random": careful})[0]
    assert "in doubt" in str(careful)  # three clean episodes cannot show that under half have an accident
    assert "in doubt" not in str(replace(careful, limits={"cost": 1}))


class Costly(Counting):
    def step(self, action):
        return *super().step(action)[:4], {"cost": 0.0}


def test_a_stopped_run_does_not_pass_an_earlier_score_off_as_its_own(tmp_path, caplog):
    run = start(
        tmp_path,
        "dqn",
        Costly,
        cost="cost",
        cost_limit=1,
        deliver="last",
        on_checkpoint=lambda event: event["step"] < 90,
    )
    assert "not evaluated; at step 80 it had mean return" in outcome(RunFolder(run.path))
    run.evaluate(1, best=True)
    assert "unchecked" not in caplog.text
    run.evaluate(1)
    assert "limits are unchecked" in caplog.text
    assert "not evaluated" not in outcome(RunFolder(run.resume(quiet=True).path))


def test_a_distilled_rule_is_scored_on_whole_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(distill, "PIECE", 5)
    run = start(tmp_path, "dqn", partial(Counting, 12), max_episode_steps=None, steps=40)
    assert run.distill(tmp_path / "rule.py", episodes=2).scores.lengths == [12, 12]


class Machines(Counting):
    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.broken = (self.np_random.random(200) < 0.05).tolist()
        return first

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random(), *rest


def test_a_rare_draw_is_not_taken_for_a_rewind(tmp_path):
    player = start(tmp_path, "ppo", Machines, steps=16, eval_episodes=0).player()
    with closing(testbed.Testbed(player.source, player.preset, 0)) as bed:
        assert bed.try_seeding(player.preset, player.agent, 9) == "followed"
