from typing import Any

from all.bodies.holding import HoldingBody
from all.core import StateArray


class RepeatActions(HoldingBody):
    """Action repeat: asks the agent on every `repeats`-th call, with the rewards summed since it was last asked.

    All environments decide together. One that reaches an episode's final state, or its first, is paused there until
    the next decision, so that the agent sees both and two episodes' rewards never merge. If all are paused, the
    decision comes at once.
    """

    saved = ("_actions", "_resetting", "_calls")

    def __init__(self, agent: Any, repeats: int = 4) -> None:
        if repeats < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}")
        self.repeats = repeats
        super().__init__(agent)

    def clear(self) -> None:
        super().clear()
        self._actions: Any = None
        self._resetting: list[bool] = []  # the last decision was on their last row
        self._calls = 0

    def act_on_batch(self, states: StateArray, ask: Any) -> Any:
        states = self._gather(states)
        done = states.done.tolist()
        self._calls += 1
        if self._actions is not None and self._calls < self.repeats:
            waiting = [ended or started for ended, started in zip(done, self._resetting, strict=True)]
            if not all(waiting):
                return self._hold(self._actions, waiting)
        states = states.with_rows(self._resetting, states.update("reward", 0.0)) if any(self._resetting) else states
        self._actions, self._resetting, self._calls = ask(states), done, 0
        return self._actions
