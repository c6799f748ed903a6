"""Discounting by elapsed time."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import load, train
from all.core import InputError
from all.drivers.info import InfoFields
from all.functional import n_step_returns
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, start, stop
from tests.extensions.test_extensions import learner_of, states


class Shift(gymnasium.Env):
    """A job of one hour pays 2, and one of ten hours 5."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, hour=1.0, long=10):
        self.hour, self.long = hour, long

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        hours = self.long if action else 1
        self.time += hours
        return np.zeros(1, np.float32), (2.0, 5.0)[action], False, self.time >= 200, {"hours": hours * self.hour}


def play(learner):
    """Steps of 1, 3 and 2 hours, whose mean is 2, with rewards of 8, 4 and 16."""
    for reward, hours in [(0.0, None), (8.0, 1.0), (4.0, 3.0), (16.0, 2.0)]:
        learner.act(states([0.0], reward=reward, hours=[hours]))


def test_an_n_step_return_is_discounted_by_the_time_that_has_passed():
    play(learner := learner_of("dqn", duration="hours", n_steps=3, discount_factor=0.25))
    batch = learner.draw_batch(1)
    assert (batch.rewards.item(), batch.discount.item()) == (8 + 4 * 0.25**0.5 + 16 * 0.25**2, 0.25**3)


def test_and_so_is_a_rollouts():
    learner, seen = learner_of("a2c", duration="hours", n_steps=3, discount_factor=0.25), []
    learner.update = lambda batch: seen.append(batch.returns.tolist())
    play(learner)
    last = 16 + 0.25 * learner.v.eval(states([0.0])).item()
    assert seen == [pytest.approx([8 + 0.5 * (4 + last / 8), 4 + last / 8, last])]


def test_and_a_sequences():
    rewards, factors = torch.tensor([8.0, 4, 16]), torch.tensor([0.5, 0.125, 0.25])
    returns, discounts, _ = n_step_returns(rewards, torch.zeros(4, dtype=torch.bool), torch.ones(4), factors, 2)
    assert (returns.tolist(), discounts.tolist()) == ([10, 6, 16], [1 / 16, 1 / 32, 1 / 4])


@pytest.mark.parametrize(("name", "steps"), [pytest.param("dqn", 10_000, marks=pytest.mark.slow), ("ppo", 3_000)])
@pytest.mark.parametrize("duration", ["hours", None])
def test_the_short_job_is_taken_only_where_time_counts(name, steps, duration, tmp_path):
    run = train(name, Shift, out=tmp_path, steps=steps, eval_every=0, eval_episodes=1, quiet=True, duration=duration)
    assert run.summary["evaluation"]["mean"] == 400 if duration else run.summary["evaluation"]["mean"] < 150


@pytest.mark.parametrize(
    ("name", "settings"), [("dqn", {}), ("dqn", {"core": "gru", "core_size": 4, "n_envs": 1}), ("ppo", {})]
)
def test_the_unit_changes_no_bit_and_nor_do_equal_durations(name, settings, tmp_path):
    def policy(folder, duration, **kwargs):
        run = start(tmp_path / folder, name, Shift, steps=80, duration=duration, env_kwargs=kwargs, **settings)
        return (run.path / "policy.safetensors").read_bytes()

    assert policy("a", "hours") == policy("b", "hours", hour=2.0**-12) != policy("c", None)
    assert policy("d", "hours", long=1, hour=0.1) == policy("e", None, long=1)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_an_environment_may_name_the_key_itself_and_the_run_resumes(name, tmp_path):
    timed = type("Timed", (Shift,), {"duration_key": "hours"})
    part = start(tmp_path / "part", name, timed, on_checkpoint=stop)
    assert part.config["settings"]["duration"] == "hours"
    assert outcome(part.resume(quiet=True)) == outcome(start(tmp_path / "whole", name, Shift, duration="hours"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"duration": "huors"}, "'huors', only .*hours"), ({"duration": "hours", "env_kwargs": {"hour": -1}}, "negative")],
)
def test_a_wrong_duration_is_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        start(tmp_path, env=Shift, **settings)


@pytest.mark.parametrize(("settings", "job"), [({"duration": "hours"}, 0), ({"ignored": True}, 1)])
def test_a_logs_durations_count_too(settings, job, tmp_path):
    jobs = np.random.default_rng(0).integers(2, size=600)
    log = pd.DataFrame({"observation": 0.5, "action": jobs, "reward": 2 + 3.0 * jobs, "hours": 1.0 + 9 * jobs})
    log = log.drop(columns="hours") if settings.pop("ignored", False) else log
    options = {"discount_factor": 0.8, "conservative_weight": 0, "polyak_rate": 0.2, "lr": 0.01, "updates": 300}
    train("cql", dataset=log, out=tmp_path, quiet=True, **options, **settings)
    assert load(tmp_path).predict([0.5])[0] == job


def test_a_repeated_action_takes_the_time_and_the_costs_of_all_its_steps():
    seen = []
    settings = {"duration": "hours", "cost": "costs.wear", "cost_limit": 1, "body": "all.bodies:RepeatActions"}
    preset = RunBuilder("ppo", settings=settings).env(Shift).build()
    agent = preset.wrap(SimpleNamespace(act=lambda states: seen.append(states) or torch.zeros(1, dtype=int)))
    agent.act(states([0.0]))
    for hours, costs in (10.0, {"wear": 2}), (1.0, {}), (1.0, {"wear": 3}), (1.0, None):
        agent.act(states([0.0], hours=[hours], costs=[costs]))
    assert {key: x.tolist() for key, x in InfoFields([["hours", "costs.wear"]]).read(seen[1]).items()} == {
        "hours": [13],
        "costs.wear": [5],
    }
