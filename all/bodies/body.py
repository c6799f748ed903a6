import copy
from typing import Any, Self

from all.core import Agent, State, StateArray
from all.core.random import forked_random


class Body(Agent):
    """Wraps an agent, to change what it sees (`process_state`) or what it does (`process_action`).

    A body that remembers anything sets it up in `clear`, and forgets it for each environment after a `done` state.
    Attributes that a body lacks come from the agent inside.
    """

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.clear()

    def act(self, state: State, **options: Any) -> Any:
        return self.process_action(self.agent.act(self.process_state(state), **options))

    def eval(self, state: State) -> Any:
        """As `act`, for an agent that has an `eval` of its own."""
        return self.process_action(self.agent.eval(self.process_state(state)))

    def process_state(self, state: State) -> State:
        return state

    def process_action(self, action: Any) -> Any:
        return action

    def clear(self) -> None:
        """Forget everything seen so far, in this body alone."""

    def reset(self) -> None:
        """`clear` this body and those inside it."""
        self.clear()
        if hasattr(self.agent, "reset"):
            self.agent.reset()

    def for_evaluation(self) -> Self:
        with forked_random():
            fresh = copy.deepcopy(self, {id(self.agent): self.agent.for_evaluation()})
            fresh.clear()
        return fresh

    def supplier(self, name: str) -> Any:
        """The outermost layer, body or agent, that has the attribute `name`."""
        if name in vars(self) or hasattr(type(self), name):
            return self
        if isinstance(self.agent, Body):
            return self.agent.supplier(name)
        getattr(self.agent, name)
        return self.agent

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "agent":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.agent, name)


class BatchBody(Body):
    """A body written for flat batches. A lone state passes through it as a batch of one."""

    def process_state(self, state: State) -> State:
        return (
            self.process_batch(state) if isinstance(state, StateArray) else self.process_batch(State.array([state]))[0]
        )

    def process_batch(self, states: StateArray) -> StateArray:
        raise NotImplementedError
