"""Level-based foraging (the package lbforaging) as a PettingZoo game. Its own interface has a tuple for the players."""

import gymnasium
from pettingzoo import ParallelEnv


class Foraging(ParallelEnv):
    """Two players, who see two cells around them, must lift each of two foods together."""

    metadata, render_mode = {"name": "foraging"}, None

    def __init__(self, name: str = "Foraging-2s-8x8-2p-2f-coop-v3") -> None:
        self._env = gymnasium.make(f"lbforaging:{name}", disable_env_checker=True)
        self.possible_agents = [f"player_{number}" for number in range(len(self._env.action_space))]

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self._env.observation_space[0]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self._env.action_space[0]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._named(self._env.reset(seed=seed)[0]), {agent: {} for agent in self.agents}

    def step(self, actions):
        players = self.agents
        observations, rewards, *ends, _ = self._env.step([int(actions[agent]) for agent in players])
        self.agents = [] if any(ends) else players
        flags = (dict.fromkeys(players, end) for end in ends)
        return self._named(observations), self._named(rewards), *flags, {agent: {} for agent in players}

    def _named(self, values):
        return dict(zip(self.possible_agents, values, strict=True))
