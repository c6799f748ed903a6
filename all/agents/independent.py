from collections.abc import Mapping
from typing import Any

from torch import nn

from all.core import Agent
from all.core.saving import find
from all.drivers.learner import Learner
from all.logging import Logger


class IndependentMultiagent(Agent):
    """One agent for each player, by name. Each treats the others as part of its environment."""

    offline_updates = 0

    def __init__(self, agents: Mapping[Any, Any]) -> None:
        self.agents = dict(agents)

    def act(self, state: Any) -> Any:
        """From states by player, actions by player."""
        return {name: self.agents[name].act(own) for name, own in state.items()}

    def for_evaluation(self) -> "IndependentMultiagent":
        return IndependentMultiagent({name: agent.for_evaluation() for name, agent in self.agents.items()})

    @property
    def updates(self) -> int:
        return sum(agent.updates for agent in self.agents.values())

    @property
    def acts_by_sampling(self) -> bool:
        """The players sample their actions together, since it is their play together that is scored."""
        return any(each.acts_by_sampling for each in self.learners)

    @acts_by_sampling.setter
    def acts_by_sampling(self, sampled: bool) -> None:
        for each in self.learners:
            each.acts_by_sampling = sampled

    @property
    def learners(self) -> list[Learner]:
        return find(self, Learner)  # type: ignore[type-abstract]

    def networks(self) -> nn.ModuleList:
        """Each player's, in the order of `possible_agents`."""
        return nn.ModuleList(agent.networks() for agent in self.agents.values())

    def log(self, logger: Logger) -> None:
        for name, agent in self.agents.items():
            agent.log(_PlayersLogger(logger, name))


class _PlayersLogger(Logger):
    def __init__(self, logger: Logger, player: Any) -> None:
        self._logger, self._player, self.step = logger, player, logger.step

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._logger.add_scalar(f"{tag}/{self._player}", value, step)
