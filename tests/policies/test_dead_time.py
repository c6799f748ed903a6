from collections import deque

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from all import load, train


class Heater(gymnasium.Env):
    """A first-order lag behind six steps of delay. It shows the reading and the set point, which moves."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading, self.target, self.time = 20.0, self.np_random.uniform(30, 80), 0
        self.on_the_way = deque([0.0] * 6)
        return np.float32([self.reading, self.target]), {}

    def step(self, action):
        self.on_the_way.append(float(action[0]))
        self.reading += (20 + 80 * self.on_the_way.popleft() - self.reading) / 10
        self.time += 1
        if self.time % 50 == 0:
            self.target = self.np_random.uniform(30, 80)
        return np.float32([self.reading, self.target]), -abs(self.reading - self.target), False, self.time == 200, {}


def pi_controller():
    integral = 0.0

    def act(observation):
        nonlocal integral
        error = observation[1] - observation[0]
        integral += error / 10
        return np.clip([0.01 * (error + integral)], 0, 1)

    return act


def score(new_controller):
    env, total = Heater(), 0.0
    for seed in range(20):
        observation, act, over = env.reset(seed=seed)[0], new_controller(), False
        while not over:
            observation, reward, _, over, _ = env.step(act(observation))
            total += reward
    return total / 20


@pytest.mark.slow
def test_ppo_with_its_defaults_gets_most_of_the_way_from_random_play_to_a_pi_controller(tmp_path):
    train("ppo", Heater, steps=100_000, out=tmp_path, eval_every=0, quiet=True)
    policy = load(tmp_path)
    learned = score(lambda: lambda observation: policy.predict(observation)[0])
    generator = np.random.default_rng(0)
    random = score(lambda: lambda _: generator.random(1))
    assert (learned - random) / (score(pi_controller) - random) > 0.8
