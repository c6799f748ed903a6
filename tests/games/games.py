"""Small games whose every reward is known."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Relay(ParallelEnv):
    """Each player is in the game for its own span of steps, and earns its action + 1 on each. It sees the time."""

    metadata = {}  # noqa: RUF012

    def __init__(self, spans=None):
        self.spans = spans or {"early": (0, 2), "whole": (0, 5), "late": (3, 5)}
        self.possible_agents = list(self.spans)
        self.clock = np.zeros(1, np.float32)  # one array, changed in place

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.clock[:] = 0
        self.agents = self.playing()
        return dict.fromkeys(self.agents, self.clock), {name: {} for name in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.clock += 1
        self.agents = self.playing()
        told = [*actions, *self.agents]
        return (
            dict.fromkeys(told, self.clock),
            {name: action + 1.0 for name, action in actions.items()},
            {name: name not in self.agents for name in told},
            dict.fromkeys(told, False),
            {name: {} for name in told},
        )

    def playing(self):
        return [name for name, (start, end) in self.spans.items() if start <= self.clock[0] < end]


class Tolls(AECEnv):
    """Three players move in turn. The nth move pays n to each of the others. Only the action n mod 3 is legal.

    The game ends after `length` moves, and player b leaves after `b_leaves`.
    """

    metadata = {}  # noqa: RUF012
    possible_agents = ("a", "b", "c")

    def __init__(self, length=7, b_leaves=99):
        self.length, self.b_leaves = length, b_leaves

    def observation_space(self, agent):
        return Box(0, 99, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def observe(self, agent):
        return np.array([self.moves], np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = self.masks()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action == self.moves % 3, "an illegal move"
        self.moves += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = {name: self.moves * (name != mover) for name in self.agents}
        self._accumulate_rewards()
        self.terminations = {
            name: self.moves == self.length or (name, self.moves) == ("b", self.b_leaves) for name in self.agents
        }
        self.infos = self.masks()
        in_turn = self.agents[self.agents.index(mover) + 1 :] + self.agents
        self.agent_selection = next((name for name in in_turn if not self.terminations[name]), mover)
        self._deads_step_first()

    def masks(self):
        return {name: {"action_mask": np.eye(3, dtype=np.int8)[self.moves % 3]} for name in self.agents}


class Wiggle(Relay):
    """Players see nothing, and earn 1 for each change of action. So no fixed choice earns anything."""

    def __init__(self):
        super().__init__({"a": (0, 10), "b": (0, 10)})

    def step(self, actions):
        before, self.before = self.before if self.clock[0] else actions, actions
        observations, _, *rest = super().step(actions)
        rewards = {name: float(action != before[name]) for name, action in actions.items()}
        return dict.fromkeys(observations, np.zeros(1, np.float32)), rewards, *rest
