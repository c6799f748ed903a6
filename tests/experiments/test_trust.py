"""Cases in which a run could say or do something wrong without a word."""

import dataclasses
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers.utils import RunningMeanStd

from all import Rule, Run, load, train
from all.agents import DQN
from all.core import InputError, RunError
from all.extensions import Extension
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, start, stop
from tests.tasks import Counting

NAME = "tests.experiments.test_trust"


class Breakdowns(gymnasium.Env):
    """Its start follows the seed. Its breakdowns, one step in fifty, come from a generator that no seed reaches."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self):
        self.faults = np.random.default_rng(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.level = 0, self.np_random.random(1, np.float32)
        return self.level, {}

    def step(self, action):
        self.time += 1
        return self.level, -float(self.faults.random() < 0.02), False, self.time == 10, {}


def test_copies_do_not_share_a_stream_that_shows_only_now_and_then(tmp_path):
    run = start(tmp_path, env=Breakdowns, steps=20, eval_episodes=0)
    assert run.evaluate(100).mean == pytest.approx(-0.2, abs=0.1)


class Costly(Counting):
    def __init__(self, wear=1.0, length=3):
        super().__init__(length)
        self.wear = wear

    def step(self, action):
        wear = float(self.wear) if len(self.actions) else 0.0
        return *super().step(action)[:4], {"wear": wear, "heat": 2.0, "costs": {"wear": 5.0}}


def test_a_repeated_flag_keeps_both_limits(command):
    line = f"train ppo {NAME}:Costly --cost wear --cost-limit 1 --cost heat --cost-limit 9 --steps 40 --out run"
    assert "OVER its limit of 1; heat 6.00, within its limit of 9" in command(line)[1]


def test_a_cost_that_is_nan_is_a_fault(tmp_path):
    with pytest.raises(RunError, match=r"info\['wear'\] is NaN"):
        start(tmp_path, env=Costly, env_kwargs={"wear": "nan"}, cost="wear", cost_limit=5)


@pytest.mark.parametrize("settings", [{"eval_episodes": 0}, {"eval_max_steps": 2}])
def test_a_limit_is_unchecked_without_whole_episodes(settings, tmp_path, caplog):
    run = start(tmp_path, env=Costly, steps=20, cost="heat", cost_limit=5, **settings)
    caplog.clear()
    load(run.path)
    assert "unchecked" in caplog.text
    assert "within" not in str(run.evaluate(1))


def test_a_nested_cost_is_learned_from(tmp_path):
    agents = []
    start(
        tmp_path, env=Costly, steps=60, cost="costs.wear", cost_limit=1, on_checkpoint=lambda e: agents.append(e.agent)
    )
    assert agents[0].extensions[0].limits["costs.wear"].multiplier > 0


class SetsTheDiscount(Extension):
    def build(self, kit):
        self.agent.discount_factor = 0.25


class SetsItLater(DQN):
    def learn(self):
        if not self.updates:
            self.discount_factor = 0.25
        super().learn()


@pytest.mark.parametrize("own", [{"agent": "dqn", "extension": SetsTheDiscount}, {"agent": SetsItLater}])
def test_a_discount_that_someone_sets_stays(own, tmp_path):
    seen, settings = [], {"steps": 60, "replay_start_size": 10, "hidden": [4], "eval_episodes": 0, "quiet": True}
    train(env=Counting, out=tmp_path, on_episode=lambda e: seen.append(e.agent.discount_factor), **settings, **own)
    assert seen[-5:] == [0.25] * 5


def test_a_setting_as_a_class_attribute_is_refused():
    with pytest.raises(InputError, match="declare it in the agent's Config"):
        type("Mine", (DQN,), {"n_steps": 5})


class WarmsUp(gymnasium.Wrapper):
    """It passes its first 200 observations through."""

    def __init__(self, env):
        super().__init__(env)
        self.seen = RunningMeanStd(shape=(1,))

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.seen.update(observation[None])
        return observation - self.seen.mean if self.seen.count > 200 else observation, *rest


def test_a_wrapper_that_learns_after_a_warm_up_is_refused(tmp_path):
    with pytest.raises(InputError, match="WarmsUp"):
        start(tmp_path, env=Counting, wrapper=WarmsUp)


class Alternates:
    """Its memory is an attribute of the class."""

    calls = 0

    def reset(self):
        Alternates.calls = 0

    def __call__(self, observation):
        Alternates.calls += 1
        return Alternates.calls % 2


def through_a_module(observation):
    return sys.modules["shared_law"].law(observation)


@pytest.mark.parametrize(("teacher", "copies"), [(Alternates, 1), (through_a_module, 1), (lambda observation: 0, 8)])
def test_a_teacher_whose_copies_would_share_memory_gets_one_simulator(teacher, copies, monkeypatch):
    monkeypatch.setitem(sys.modules, "shared_law", module := types.ModuleType("shared_law"))
    module.law = Alternates()
    preset = RunBuilder("ppo").env(Counting).hyperparameters(teacher=teacher).build()
    assert (preset.environment.n_envs, preset.config.n_steps * copies) == (copies, 512)


class PaysOnes(Counting):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


def test_and_scores_as_it_does_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 2)
    run = start(tmp_path, env=PaysOnes, teacher=Alternates, steps=20, eval_episodes=4)
    assert run.summary["teacher"] == Rule(Alternates, PaysOnes).evaluate(4).mean == 2


@dataclasses.dataclass
class Tally:
    rows: int = 0


class Remembers(Extension):
    def build(self, kit):
        self.visits, self.tally, self.moments = {}, Tally(), RunningMeanStd(shape=(4,))

    def observe(self, states):
        key = states.observation.sign().numpy().tobytes()
        self.visits[key] = self.visits.get(key, 0) + 1
        self.tally.rows += 1
        self.moments.update(states.observation.numpy())
        self.bonus = 1 / self.visits[key] + 1 / self.tally.rows + float(self.moments.mean[0])

    def transform(self, batch):
        return batch.replace(rewards=batch.rewards + self.bonus)


def test_bytes_and_small_objects_survive_a_resume(tmp_path):
    start(tmp_path / "part", extension=Remembers, on_checkpoint=stop)
    resumed = Run(tmp_path / "part", extension=Remembers).resume(quiet=True)
    assert outcome(resumed) == outcome(start(tmp_path / "whole", extension=Remembers))


def test_typing_the_usual_interval_changes_no_evaluation(tmp_path):
    settings = {"steps": 11_000, "env_kwargs": {"length": 900}, "n_envs": 2, "n_steps": 2_000, "quiet": True}
    runs = [train("a2c", Counting, out=tmp_path / str(every), eval_every=every, **settings) for every in (None, 5_000)]
    assert len({tuple(row["step"] for row in run.evaluations) for run in runs}) == 1
