"""Wrappers whose statistics evaluation, `predict` and exports would never get."""

import itertools
from collections import deque
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformObservation

from all import Run, train
from all.core import InputError
from all.environments import learning_wrappers
from all.environments.learning_wrappers import require_fixed_wrappers
from tests.environments.batched import Carts
from tests.experiments.runs import start, stop
from tests.tasks import Counting

cartpole = partial(gymnasium.make, "CartPole-v1")


class Filter(gymnasium.Wrapper):
    """Shows `function(self, observation)`, without being an `ObservationWrapper`."""

    def __init__(self, env, function, **state):
        super().__init__(env)
        vars(self).update(state, function=function, count=0)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self.function(self, observation), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.count += 1
        return self.function(self, observation), *rest


def slow_mean(self, x):
    self.mean = self.mean + 1e-3 * (x - self.mean)
    return np.clip(x - self.mean, -5, 5)


def extremes(self, x):
    self.low, self.high = np.minimum(self.low, x), np.maximum(self.high, x)
    return (x - self.low) / (self.high - self.low + 1e-8)


def delayed(self, x):
    self.line.append(x)
    return self.line[0]


def mean_in_a_closure(after=0):
    total, count = 0, 0

    def centred(x):
        nonlocal total, count
        total, count = total + x, count + 1
        return x - total / count if count > after else x

    return centred


class Holder(gymnasium.Env):
    def __init__(self, inner):
        self.plant = inner


def transformed(function):
    return TransformObservation(cartpole(), function, None)


def frozen():
    env = NormalizeObservation(cartpole())
    env.update_running_mean = False
    return env


LEARNING = {
    "deep": lambda: wrappers.RecordEpisodeStatistics(
        wrappers.FrameStackObservation(NormalizeObservation(cartpole()), 2)
    ),
    "rewards": lambda: NormalizeReward(gymnasium.make("FrozenLake-v1")),
    "one-hot": lambda: NormalizeObservation(wrappers.FlattenObservation(gymnasium.make("FrozenLake-v1"))),
    "vector": lambda: wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2)),
    "vector rewards": lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([cartpole] * 2)),
    "in a vector": lambda: wrappers.vector.ClipReward(SyncVectorEnv([lambda: NormalizeObservation(cartpole())]), 0, 1),
    "held": lambda: Holder(NormalizeObservation(cartpole())),
    "slow": lambda: Filter(cartpole(), slow_mean, mean=0),
    "extremes": lambda: Filter(cartpole(), extremes, low=np.inf, high=-np.inf),
    "closure": lambda: transformed(mean_in_a_closure()),
    "late": lambda: transformed(mean_in_a_closure(after=100)),
}
FIXED = {
    "frozen": frozen,
    "stack": lambda: wrappers.TimeAwareObservation(wrappers.FrameStackObservation(cartpole(), 3)),
    "skip": lambda: wrappers.MaxAndSkipObservation(wrappers.DelayObservation(cartpole(), 2)),
    "constants": lambda: wrappers.TransformReward(transformed(lambda x: (x - 3) / 7), np.tanh),
    "noise": lambda: transformed(lambda x: x + np.random.default_rng().normal(size=4)),
    "dropouts": lambda: transformed(lambda x, random=np.random.default_rng(0): x * (random.random() > 0.05)),  # noqa: B008
    "own noise": lambda: Filter(cartpole(), lambda self, x: x + self.np_random.normal(size=4)),
    "schedule": lambda: Filter(cartpole(), lambda self, x: x * (1 + self.count // 100)),
    "delay line": lambda: Filter(cartpole(), delayed, line=deque(maxlen=3)),
    "needs the simulator": lambda: Filter(cartpole(), lambda self, x: self.unwrapped.state[:2]),
    "batched": lambda: gymnasium.Wrapper(Carts()),
}


@pytest.fixture(autouse=True)
def few_episodes(monkeypatch):
    monkeypatch.setattr(learning_wrappers, "MOST_EPISODES", 30)
    monkeypatch.setattr(learning_wrappers, "SECONDS", 1e6)


@pytest.mark.parametrize("name", LEARNING)
def test_a_wrapper_that_learns_is_found(name):
    with pytest.raises(InputError, match=f"^the {'rewards' if 'rewards' in name else 'observations'} of"):
        require_fixed_wrappers(LEARNING[name](), "it")


@pytest.mark.parametrize("name", FIXED)
def test_others_pass(name):
    assert require_fixed_wrappers(FIXED[name](), "it") is None


def test_the_callers_wrapper_is_left_as_it_was():
    env, inner = (env := NormalizeObservation(cartpole())), env.env
    with pytest.raises(InputError):
        require_fixed_wrappers(env, "it")
    assert (env.env, env.obs_rms.count, env.obs_rms.mean.tolist()) == (inner, 1e-4, [0] * 4)


def test_a_wrapper_that_only_watches_sees_three_steps():
    calls = itertools.count()
    require_fixed_wrappers(Filter(cartpole(), lambda self, x: (next(calls), x)[1]), "it")
    assert next(calls) == 1 + 3


def normalized():
    return NormalizeObservation(Counting())


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (normalized, {}),
        (normalized, {"single_copy": True, "replay_actions": "off"}),
        (normalized(), {}),
        ("Normalized-v0", {}),
        ("Specified-v0", {}),
        ("CartPole-v1", {"wrapper": ["gymnasium.wrappers:NormalizeObservation"]}),
        (lambda: AsyncVectorEnv([normalized]), {}),
    ],
)
def test_the_run_is_refused_before_it_starts(env, settings, tmp_path, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Normalized-v0", EnvSpec("Normalized-v0", normalized))
    monkeypatch.setitem(gymnasium.registry, "Specified-v0", NormalizeObservation(cartpole()).spec)
    with pytest.raises(InputError, match=r"NormalizeObservation, a wrapper of .* Remove it: agents standardize"):
        train("dqn", env, steps=10, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_run_that_began_with_one_goes_on(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("all.environments.copies.require_fixed_wrappers", lambda *_: None)
        start(tmp_path, env=normalized, replay_actions="off", on_checkpoint=stop)
    assert Run(tmp_path).resume(quiet=True, on_checkpoint=stop).evaluate(1).mean == 3
    run = start(tmp_path, env=normalized, resume=True)
    assert (run.summary["finished"], run.config["settings"]["replay_actions"]) == (True, "off")
