"""A small plant in several forms, for the tests of what takes a policy to one."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from all import train

ODD = 'a "b" */ /* ??/\n#error é\\'  # would end a string, a comment or a line


class Tank(gymnasium.Env):
    """Shows its level and its target. `steps` has the (instance, time, observation, action) of every step."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(0, 100, (1,))
    steps: ClassVar[list] = []

    def __init__(self, gain=1.0, pipes=1):
        self.gain, self.pipes = gain, pipes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target, self.time = self.np_random.uniform(10, 20), self.np_random.uniform(30, 60), 0
        return self.shown(), self.info()

    def step(self, action):
        Tank.steps.append((self, self.time, self.shown(), action))
        self.level += (self.gain * self.flow(action) - self.level) / 4
        self.time += 1
        return self.shown(), -abs(self.level - self.target), False, self.time == 10, self.info()

    def flow(self, action):
        return float(action[0])

    def shown(self):
        """An episode's last observation is junk, as some simulators' is."""
        return np.float32([self.level, self.target if self.time < 10 else -999])

    def info(self):
        return {"spill": self.gain}


class Switched(Tank):
    action_space = Discrete(5, start=2)

    def flow(self, action):
        return 20.0 * (action - 2)


class Masked(Switched):
    def info(self):
        return {"action_mask": np.int8([self.time % 2, 1 - self.time % 2, self.level < 30, 1, self.time % 3 > 0])}


class Nested(Tank):
    observation_space = Dict({ODD: Box(-np.inf, np.inf, (2,)), "shift": Discrete(3, start=1)})
    action_space = Dict({"pump": Discrete(2), ODD: Box(np.float32([0, -1]), np.float32([100, 1]))})

    def shown(self):
        return {ODD: super().shown(), "shift": 1 + self.time % 2}

    def flow(self, action):
        return float(action[ODD][0]) * action["pump"]


class Clocked(Tank):
    """float32 cannot tell its seconds apart."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)

    def shown(self):
        return np.append(super().shown(), 1.7e9 + self.time)


def rule(observation):
    return [observation[1]]


def trained(folder, env=Tank, agent="ppo", **settings):
    """Barely, but at a rate that makes its actions follow its inputs."""
    own = (
        {"n_steps": 32, "n_envs": 2, "epochs": 2} if agent == "ppo" else {"replay_start_size": 60, "minibatch_size": 8}
    )
    usual = {"steps": 200, "hidden": [16], "lr": 0.02, "eval_episodes": 0, "quiet": True, "threads": 1, **own}
    Tank.steps.clear()
    return train(agent, env, out=folder, **{**usual, **settings})


def play(policy, env, steps):
    """(is first, observation, mask, action) of each step."""
    rows, state, over = [], None, True
    for seed in range(steps):
        if is_first := over:
            (observation, info), state = env.reset(seed=seed), None
        action, state = policy.predict(observation, state, info.get("action_mask"))
        rows.append((is_first, observation, info.get("action_mask"), action))
        observation, _, _, over, info = env.step(action)
    return rows
