"""One-step problems about sets, in raw units. In each, the right action earns 1."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiBinary, MultiDiscrete, Sequence

ITEM = Box(0, 1_000, (2,))


class _Task(gymnasium.Env):
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), self.info()

    def step(self, action):
        reward, self.time = float(self.reward(action)), self.time + 1
        return self.draw(), reward, False, self.time == 10, self.info()

    def info(self):
        return {}


class Pick(_Task):
    """The row whose first number is largest. An extra action, `wait`, is right where the `signal` is high."""

    def __init__(self, n=5, wait=None):
        self.n, self.wait = n, wait
        self.observation_space = Dict(rows=Box(0, 1_000, (n, 2)), signal=Box(0, 50, (1,)))
        self.action_space = Discrete(n + bool(wait))

    def draw(self):
        self.rows, self.signal = self.np_random.uniform(0, 1_000, (self.n, 2)), self.np_random.uniform(0, 50, 1)
        return {"rows": self.rows.astype("f4"), "signal": self.signal.astype("f4")}

    def reward(self, action):
        if self.wait and self.signal[0] > 35:
            return action == (0 if self.wait == "first" else self.n)
        return action - (self.wait == "first") == self.rows[:, 0].argmax()


class Each(_Task):
    """An amount, or a switch, for each row, by how its first number compares with the mean of all."""

    def __init__(self, n=5, kind="amount"):
        self.n, self.kind, self.observation_space = n, kind, Box(0, 1_000, (n, 2))
        self.action_space = {
            "amount": Box(-1_000, 1_000, (n,)),
            "switch": MultiBinary(n),
            "stage": MultiDiscrete([3] * n),
        }[kind]

    def draw(self):
        self.rows = self.np_random.uniform(0, 500, (self.n, 2)) + self.np_random.uniform(0, 500)
        return self.rows.astype("f4")

    def reward(self, action):
        gaps = self.rows[:, 0] - self.rows[:, 0].mean()
        return 1 - np.abs(action - gaps).mean() / 500 if self.kind == "amount" else (action == (gaps > 0)).mean()


class Unlike(_Task):
    """Each row wants an amount of its own, which the observation does not show."""

    observation_space, action_space = Box(0, 1, (4, 2)), Box(-1, 1, (4,))

    def draw(self):
        return self.np_random.random((4, 2), "f4")

    def reward(self, action):
        return 1 - np.abs(action - [-0.6, 0.6, 0.3, -0.3]).mean()


class Queue(_Task):
    """As `Pick`, for up to `n` items under a mask. Or, with no `picks`, whether any first number is over 800."""

    observation_space = Dict(jobs=Sequence(ITEM), clock=Box(0, 10, (1,)))

    def __init__(self, n=6, picks=True, wait=False):
        self.n, self.picks, self.wait = n, picks, wait
        self.action_space = Discrete(n + wait if picks else 2)

    def draw(self):
        self.rows = self.np_random.uniform(0, 1_000, (self.np_random.integers(self.picks, self.n + 1), 2)).astype("f4")
        return {"jobs": tuple(self.rows), "clock": np.array([self.time], "f4")}

    def info(self):
        return {"action_mask": np.r_[np.arange(self.n) < len(self.rows), [True] * self.wait]} if self.picks else {}

    def reward(self, action):
        return action == (self.rows[:, 0].argmax() if self.picks else (self.rows[:, 0] > 800).any())


class Line(Queue):
    """Only the first five of the waiting items can be picked."""

    def __init__(self, n=9):
        super().__init__(n)
        self.action_space = Discrete(5)

    def info(self):
        return {"action_mask": np.arange(5) < len(self.rows)}

    def reward(self, action):
        return action == self.rows[:5, 0].argmax()


def largest(observation):
    assert isinstance(observation["jobs"], tuple)
    return np.argmax([job[0] for job in observation["jobs"]])


class Follow(_Task):
    """The node that the marked one reaches by its edge of kind 1. The nodes alone say nothing."""

    observation_space = Graph(Discrete(2), Discrete(2))

    def __init__(self, n=5):
        self.n, self.action_space = n, Discrete(n)

    def draw(self):
        order = self.np_random.permutation(self.n)
        links = np.concatenate([np.c_[order, np.roll(order, -1)], np.c_[order, np.roll(order, -2)]])
        self.right = order[1]
        return GraphInstance((np.arange(self.n) == order[0]).astype(int), np.repeat([1, 0], self.n), links)

    def reward(self, action):
        return action == self.right


class Stamped(_Task):
    """From `fewest` to `n` jobs, with due times in seconds since 1970, and one amount for them all."""

    observation_space, action_space = Sequence(Box(0, np.inf, (2,), np.float64)), Box(-1, 1)

    def __init__(self, n=4, fewest=0):
        self.n, self.fewest = n, fewest

    def draw(self):
        count = self.np_random.integers(self.fewest, self.n + 1)
        return tuple(self.np_random.uniform(50, 100, (count, 2)) + np.array([1.7e9, 0]))

    def reward(self, action):
        return action[0]


def with_zeros(jobs, room):
    """As a caller pads them for an export."""
    table = np.zeros((1, room, 3))
    table[0, : len(jobs)] = np.reshape([[1, *job] for job in jobs], (-1, 3))
    return table
