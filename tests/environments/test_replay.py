"""Simulators as people write them, stopped in the middle of an episode and brought back."""

import copy
import random
import types

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from all.core import RunError
from all.core.tree import tree_map
from all.environments import vector
from all.environments.settings import EnvironmentSettings
from all.environments.source import Source
from tests.environments.batched import Carts, PartlyResetCarts


class Tank(gymnasium.Env):
    """A level that drifts at random, in episodes of 5 to 8 steps."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)
    inflow, all_steps = 1.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(seed)
        self.level, self.left = self.draw(), 5 + int(4 * self.draw())
        return np.float32([self.level]), {}

    def step(self, action):
        Tank.all_steps += 1
        self.level, self.left = self.level + self.inflow * action - self.draw(), self.left - 1
        return np.float32([self.level]), self.earn(), False, not self.left, {}

    def begin(self, seed):
        pass

    def draw(self):
        return self.np_random.random()

    def earn(self):
        return 0.0


class NewGeneratorEachEpisode(Tank):
    def begin(self, seed):
        self.draw = np.random.default_rng(seed).random


class SeedsNumpy(Tank):
    def begin(self, seed):
        np.random.seed(seed)

    def draw(self):
        return abs(np.random.normal()) % 1


class DrawsFromPython(Tank):
    def draw(self):
        return random.random()


class DrawsFromTorch(Tank):
    def draw(self):
        return torch.rand(()).item()


class SeededWhenBuilt(Tank):
    def __init__(self):
        self.draw = np.random.default_rng(3).random


class Holidays(Tank):
    """What it keeps shows only in every ninth episode."""

    days = 0

    def begin(self, seed):
        self.days += 1

    def earn(self):
        return float(self.days % 9 == 0)


class Rewinds(Tank):
    """A seed starts its calendar again."""

    def begin(self, seed):
        self.calendar = types.SimpleNamespace(day=self.calendar.day + 1 if seed is None else 0)

    def earn(self):
        return self.calendar.day + self.draw() / 2


class Noisy(gymnasium.ObservationWrapper):
    def reset(self, *, seed=None, options=None):
        self.random = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def observation(self, observation):
        return observation + self.random.normal(0, 0.01, observation.shape).astype(np.float32)


def play(environment, calls):
    generator, shape = torch.Generator().manual_seed(0), (environment.num_envs, *environment.action_space.shape)
    states = [environment.step(torch.randint(2, shape, generator=generator)) for _ in range(calls)]
    return [
        (tree_map(torch.Tensor.tolist, state.observation), state.reward.tolist(), state.done.tolist())
        for state in states
    ]


def started(given, calls=40, **settings):
    environment = built(given, **settings)
    environment.start(7)
    play(environment, calls)
    return environment


def built(given, **settings):
    return Source(given).build(EnvironmentSettings(**{"n_envs": 3, **settings}))


def restored(original, given, **settings):
    environment = built(given, **settings)
    environment.load_state_dict(copy.deepcopy(original.state_dict()))
    return environment


@pytest.mark.parametrize(
    ("given", "settings"),
    [
        *((kind, {}) for kind in Tank.__subclasses__()),
        (Tank, {"wrapper": [Noisy]}),
        ("CartPole-v1", {"wrapper": [Noisy]}),
        (lambda: VectorWrapper(SyncVectorEnv([Tank, Holidays])), {}),
        (Carts, {}),
        (PartlyResetCarts, {}),
        pytest.param(SeedsNumpy, {"env_workers": 2}, marks=pytest.mark.slow),
    ],
)
def test_by_default_a_simulator_goes_on_as_if_it_had_never_stopped(given, settings, caplog):
    original = started(given, **settings)
    again = restored(original, given, **settings)
    assert play(again, 60) == play(original, 60)
    assert not caplog.records
    original.close(), again.close()


@pytest.mark.parametrize("kind", [NewGeneratorEachEpisode, Holidays, Rewinds])
def test_so_does_a_single_copy(kind, caplog):
    original = started(kind())
    assert play(restored(original, kind()), 60) == play(original, 60)
    assert not caplog.records


def test_only_the_episodes_under_way_are_played_again():
    original, Tank.all_steps = started(Tank, 500), 0
    restored(original, Tank)
    assert 0 < Tank.all_steps <= 3 * 8


def test_a_simulator_that_a_seed_rewinds_reaches_all_of_its_data():
    environment = started(Rewinds, 0, n_envs=1)
    days = [int(reward) for _, (reward,), (done,) in play(environment, 2_500) if done]
    assert days == list(range(len(days)))


def test_attributes_are_set_again_when_they_were(caplog):
    original = started(Tank)
    for inflow in (2.0, 3.0):
        play(original, 1)
        original.set_attr("inflow", inflow)
    again = built(Tank)
    again.set_attr("inflow", 3.0)
    again.load_state_dict(copy.deepcopy(original.state_dict()))
    assert play(again, 20) == play(original, 20)
    assert not caplog.records


class Unseeded(Tank):
    def draw(self):
        return np.random.default_rng().random()


class Settles(Tank):
    """Only its second reading is beyond any seed."""

    def begin(self, seed):
        self.time = 0

    def step(self, action):
        self.time += 1
        return np.float32([random.SystemRandom().random() * (self.time == 2)]), 0.0, False, False, {}


class Refuses(Tank):
    def step(self, action):
        raise OSError("the valve is shut")


@pytest.mark.parametrize(
    ("before", "after", "steps", "words"),
    [(Unseeded, Unseeded, 0, "another observation"), (Settles, Settles, 2, "another obs"), (Tank, Refuses, 0, "valve")],
)
def test_a_replay_stops_where_it_differs_and_the_episodes_are_cut(before, after, steps, words, caplog, monkeypatch):
    original, taken, step = started(before, 4, n_envs=1), [], after.step
    monkeypatch.setattr(after, "step", lambda *both: (step(*both), taken.append(1))[0])
    again = restored(original, after, n_envs=1)
    assert (len(taken), again.state.done.item(), again.state.mask.item()) == (steps, True, 1)
    assert torch.equal(again.state.observation, original.state.observation)
    assert "Starting new episodes" in caplog.text
    assert words in caplog.text
    assert play(again, 1)[0][2] == [False]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_fault_that_the_same_actions_cause_again_is_left_behind(workers, caplog):
    class Overflows(Tank):
        def earn(self):
            return 0.0 if self.level < 3 else np.nan

    original = started(Overflows, 0, env_workers=workers)
    with pytest.raises(RunError, match="not finite"):
        for _ in range(50):
            original.step(torch.ones(3))
    again = restored(original, Overflows, env_workers=workers)
    assert "the same fault" in caplog.text
    assert again.step(torch.ones(3)).observation.max() < 1
    original.close(), again.close()


@pytest.mark.parametrize(
    ("kind", "words", "is_cut"), [(Rewinds, "would take", True), (Holidays, "keeps days across episodes", False)]
)
def test_a_replay_of_hours_is_given_up_early(kind, words, is_cut, caplog, monkeypatch):
    original, Tank.all_steps = started(kind, 2_000, n_envs=1), 0
    monkeypatch.setattr(vector, "time", types.SimpleNamespace(monotonic=lambda: 5.0 * Tank.all_steps))
    assert restored(original, kind, n_envs=1).lost_episodes == is_cut
    assert words in caplog.text
    assert Tank.all_steps < 12
