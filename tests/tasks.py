"""Tiny environments whose right answers can be worked out by hand."""

import os
import sys

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from all.core.spaces import choices, lowest, space_tree
from all.core.tree import tree_leaves, tree_like, tree_map


class Counting(gymnasium.Env):
    """Counts its steps, with reward 1 for each. It always returns the same array, changed in place."""

    def __init__(self, length=3, truncates=False, action_space=None, dtype="float32"):
        self.length, self.truncates = length, truncates
        self.observation_space, self.action_space = Box(0, np.inf, (1,), dtype), action_space or Discrete(2)
        self.count, self.actions = np.zeros(1, dtype), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        over = bool(self.count[0] >= self.length)
        return self.count, 1.0, over and not self.truncates, over and self.truncates, {}


class Faulty(Counting):
    """Goes wrong on its `after`-th step, for as long as the file `switch` exists, if there is one."""

    def __init__(self, fault, after=5, switch=None):
        super().__init__(length=7)
        self.fault, self.after, self.switch = fault, after, switch

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if len(self.actions) >= self.after and (self.switch is None or os.path.exists(self.switch)):
            if self.fault == "raises":
                raise ZeroDivisionError("the pump stalled")
            if self.fault == "exits":
                sys.exit(0)
            if self.fault == "dies":
                os._exit(3)
            observations = {"nan": np.array([np.nan], "float32"), "shape": np.zeros(2, "float32"), "type": "high"}
            observations["huge"] = np.array([1e30], "float32")
            observation = observations.get(self.fault, observation)
            reward = {"nan reward": np.nan, "no reward": None, "huge reward": 1e37}.get(self.fault, reward)
        return observation, reward, *rest


class _Choice(gymnasium.Env):
    """At each step the agent is patient or greedy, and a random cue says which end of the action space is which.

    A continuous action gives the chance of each, so that the values have a slope to follow.
    """

    def __init__(self, continuous=False):
        self.observation_space = Box(-1, 1, (3,))
        self.action_space = Box(10, 20, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.lives, self.flag = 0, 100, 0
        return self._observe(), {"lives": self.lives}

    def step(self, action):
        self.time += 1
        high = self.np_random.random() < (action if isinstance(self.action_space, Discrete) else (action[0] - 10) / 10)
        reward, terminated, truncated = self._outcome(patient=high == (self.cue > 0))
        return self._observe(), reward, terminated, truncated, {"lives": self.lives}

    def _observe(self):
        self.cue = 1 if self.np_random.random() < 0.5 else -1
        return np.array([self.cue, self.flag, 0], "float32")

    # The observations in which patience is right, at γ = 0.8, with the cue left out.
    decisive = (0, 0)


class TimeLimitTask(_Choice):
    """Patience earns 0.8 for ever, worth 4, and greed earns 1 and ends the episode.

    Taking the time limit for an end makes patience worth 0.8; bootstrapping after a real end makes greed worth 5.
    """

    def _outcome(self, patient):
        return (0.8, False, True) if patient else (1.0, True, False)


class LivesTask(_Choice):
    """The same, but greed costs a life and the game goes on. Ignoring lives makes greed best.

    The first step always costs a life, and the choice that is checked is the one straight after it.
    """

    decisive = (1, 0)

    def _outcome(self, patient):
        self.flag = int(self.time == 1)
        self.lives -= self.time == 1 or not patient
        return (0.8 if patient or self.time == 1 else 1.0), False, self.time == 4

    def _observe(self):
        return super()._observe() + np.array([0, 0, self.time == 0], "float32")


class DelayTask(_Choice):
    """Greed earns 0.3 at once. Patience earns 1.5 two steps later, whatever is done meanwhile."""

    def _outcome(self, patient):
        if self.time == 1 and not patient:
            return 0.3, True, False
        return 1.5 * (self.time == 3), self.time == 3, False

    def _observe(self):
        return super()._observe() + np.array([0, self.time == 1, self.time == 2], "float32")


class Recall(gymnasium.Env):
    """Shows a cue, then nothing, and asks for the cue `delay` steps later. Guessing scores 0.5, and knowing 1."""

    def __init__(self, delay=10):
        self.delay, self.observation_space, self.action_space = delay, Discrete(4), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        over, self.time = self.time == self.delay, self.time + 1
        return 2 + (self.time == self.delay), float(over and action == self.cue), over, False, {}


class Echo(gymnasium.Env):
    """One-step episodes. Each part of the action scores by matching a hidden bit, shown by its own part of the
    observation, so the best return, 1, takes reading all of the one and setting all of the other.

    A lone Discrete action must be the binary number of all the bits.
    """

    def __init__(self, observation_space, action_space, masked=False):
        self.observation_space, self.action_space, self.masked = observation_space, action_space, masked
        self.shown, self.controls = space_tree(observation_space), space_tree(action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=len(tree_leaves(self.shown))).tolist()
        self.observation = tree_like(self.shown, map(self._show, tree_leaves(self.shown), self.bits))
        self.number = sum(bit << place for place, bit in enumerate(self.bits))
        if not self.masked:
            return self.observation, {}
        self.legal = self.np_random.random(self.action_space.n) < 0.5
        self.legal[self.number % self.action_space.n] = True
        return self.observation, {"action_mask": self.legal.astype(np.int8)}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or self.legal[action - self.action_space.start], "illegal action"
        leaves = tree_leaves(self.controls)
        if isinstance(self.action_space, Discrete):
            score = action - self.action_space.start == self.number % self.action_space.n
        else:
            parts = tree_leaves(tree_map(lambda _, part: part, self.controls, action))
            positions = np.concatenate([self._position(*pair).flatten() for pair in zip(leaves, parts, strict=True)])
            score = 1 - np.abs(positions - np.resize(self.bits, len(positions))).mean() * 2
        return self.observation, float(score), True, False, {}

    @staticmethod
    def _position(space, value):
        """From 0 at the lowest value to 1 at the highest."""
        if isinstance(space, Box):
            return (value - space.low) / (space.high - space.low)
        return np.asarray((value - lowest(space)) / (np.reshape(choices(space), space.shape) - 1))

    def _show(self, space, bit):
        """Only the last element tells; in an image, a patch in one corner."""
        if isinstance(space, Box):
            value, high = space.low.copy(), space.high
        else:
            value, high = lowest(space).astype(space.dtype), lowest(space) + np.reshape(choices(space), space.shape) - 1
        where = tuple(slice(size // 2 if space.dtype == np.uint8 else -1, None) for size in space.shape)
        value[where] = high[where] if bit else value[where]
        return value[()]


def behaviour(continuous, patient_share, wobble=0):
    """A policy to log in the tasks of patience. Continuous actions fall short of a bound by up to `wobble`."""
    random = np.random.default_rng(0)

    def act(observation):
        high = (random.random() < patient_share) == (observation[0] > 0)
        if not continuous:
            return int(high)
        return np.float32([15 + (1 if high else -1) * (random.uniform(5 - wobble, 5) if wobble else 5)])

    return act
