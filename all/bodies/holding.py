"""The base of bodies that let frames go by without asking their agent."""

import operator
from typing import Any, ClassVar

from all.bodies.body import Body
from all.core import State, StateArray
from all.core.state import info_values
from all.core.tree import tree_map


class HoldingBody(Body):
    """Keeps, for each environment, the row that the agent is to see next.

    Rows of a batch must stay in step, so an environment that has to wait is held: its action is `None`.
    """

    saved: ClassVar[tuple[str, ...]] = ("_pending", "_held")
    unsaved: ClassVar[tuple[str, ...]] = ("summed",)
    summed: tuple[str, ...] = ()  # keys of `info` that add up as rewards do, such as costs

    def clear(self) -> None:
        self._pending: Any = None
        self._held: list[bool] = []

    def act(self, state: State, **options: Any) -> Any:
        def ask(states: StateArray) -> Any:
            self._pending = None
            # The rows that the agent gets are not consecutive, so they no longer count as a stack of frames.
            seen = self.process_state(State.wrap(dict(states.items()), states.shape) if state.shape else states[0])
            answer = self.agent.act(seen, **options)
            return answer if state.shape else [answer]

        actions = self.act_on_batch(state if isinstance(state, StateArray) else State.array([state]), ask)
        return self.process_action(actions if state.shape else actions[0])

    def act_on_batch(self, states: StateArray, ask: Any) -> Any:
        """`ask(states)` gives the agent's actions."""
        raise NotImplementedError

    def _gather(self, states: StateArray) -> StateArray:
        """Fold `states` into the pending rows: rewards add up, and a lost life is not forgotten."""
        for key in self.summed:
            found = [info_values(each, key) for each in (self._pending, states) if each is not None]
            if rows := [each for each in found if each is not None]:
                states = states.update(key, [sum(x or 0.0 for x in row) for row in zip(*rows, strict=True)])
        if self._pending is not None:
            pending = self._pending
            states = states.update("reward", pending.reward + states.reward).update("mask", pending.mask * states.mask)
            if any(self._held):
                # A held row comes again unchanged, unless its episode was cut short from outside.
                kept = pending.update("done", pending.done | states.done)
                states = states.with_rows(self._held, kept)
        self._pending = states
        return states

    def _hold(self, actions: Any, held: list[bool]) -> Any:
        self._held = held
        if not any(held):
            return actions
        return [None if is_held else tree_map(operator.itemgetter(row), actions) for row, is_held in enumerate(held)]
