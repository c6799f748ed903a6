"""What `auto` finds, on plants where the truth is known."""

from collections import deque

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from all.experiments.auto.probe import probe
from all.presets.run_builder import RunBuilder
from tests.extensions.test_days import Day


class Pipe(gymnasium.Env):
    """An action arrives after `delay` steps, and is paid for then. The observation is the latest to arrive."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1)

    def __init__(self, delay=0, unit=1.0, duration=None):
        self.delay, self.unit, self.duration = delay, unit, duration

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.pipe = 0, deque([0.0] * self.delay)
        return np.float32([self.unit * self.np_random.normal()]), {}

    def step(self, action):
        self.time += 1
        self.pipe.append(float(action[0]))
        arrived, info = self.pipe.popleft(), {"took": self.duration} if self.duration else {}
        return np.float32([self.unit * arrived]), -self.unit * abs(arrived - 0.5), False, self.time == 40, info


class Jobs(Pipe):
    observation_space, action_space = Box(0, 1, (6, 2)), Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        return self.np_random.random((6, 2), np.float32), float(action), False, self.time == 20, {}


def findings(env, budget=600, **settings):
    builder = RunBuilder("ppo").env(env).hyperparameters(**settings)
    return probe(builder.build(), builder.source, budget)


@pytest.mark.parametrize("delay", [0, 3, 9])
def test_an_action_matters_until_it_has_arrived_and_only_a_delay_makes_the_past_help(delay):
    found = findings(lambda: Pipe(delay))
    assert (found.effect, found.past_helps, found.is_day, found.length) == (delay + 1, delay > 0, False, 40)
    assert f"an action matters for about {delay + 1} step" in str(found)


@pytest.mark.parametrize(("drift", "helps"), [(0.0, False), (0.5, True)])
def test_the_past_helps_to_see_a_level_through_noise_if_there_is_one(drift, helps):
    class Noisy(Pipe):
        def step(self, action):
            self.level = self.level if self.time else drift * self.np_random.normal()
            return np.float32([self.level + self.np_random.normal()]), *super().step(action)[1:]

    assert findings(Noisy, 1_200).past_helps == helps


def test_units_of_readings_rewards_and_time_change_nothing():
    plain, scaled = findings(lambda: Pipe(3)), findings(lambda: Pipe(3, 1024.0, 0.25), duration="took")
    assert vars(scaled) == vars(plain) | {"random": 1024 * plain.random}


@pytest.mark.parametrize("terminates", [False, True])
def test_a_day_that_pays_at_its_end_is_found(terminates):
    found = findings(lambda: Day(terminates))
    assert (found.is_day, found.pays_late) == (True, True)


def test_rows_that_an_action_picks_from_are_items():
    assert (findings(Jobs).items, findings(Pipe).items) == (6, 0)


@pytest.mark.parametrize("budget", [20, 130, 700])
def test_it_keeps_to_its_budget_and_counts_every_step(budget):
    taken = []

    class Counted(Pipe):
        def step(self, action):
            taken.append(1)
            return super().step(action)

    builder = RunBuilder("ppo").env(Counted)
    preset = builder.build()
    taken.clear()
    assert probe(preset, builder.source, budget).steps == len(taken) <= budget + 2
