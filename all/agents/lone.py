from collections.abc import Callable
from typing import Any

from all.core import Agent, State
from all.core.state import Device


class OneAtATime(Agent):
    """Gives each row of a batch, as a lone `State`, to an agent of its own."""

    def __init__(self, build: Callable[[], Any], device: Device | None = None) -> None:
        self._build, self._device = build, device
        self.agents = [build()]

    def act(self, state: State) -> list[Any]:
        self.agents += [self._build() for _ in range(len(state) - len(self.agents))]
        states = state if self._device is None else state.to(self._device)
        return [agent.act(row) for agent, row in zip(self.agents, states, strict=False)]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.agents += [self._build() for _ in range(len(state.get("agents", ())) - len(self.agents))]
        super().load_state_dict(state)
