"""Bodies that play the opening moves of each episode. Meanwhile the other environments are paused."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from all.bodies.holding import HoldingBody
from all.core import StateArray
from all.core.random import new_generator

NOOP, FIRE = 0, 1


class _Scripted:
    """The agent's episode starts where the script ends, with reward 0. For a `HoldingBody`."""

    saved: ClassVar[tuple[str, ...]] = ("_scripts", "_ended", "_opening")
    _gather: Any
    _hold: Any

    def script(self) -> list[int]:
        raise NotImplementedError

    def clear(self) -> None:
        super().clear()  # type: ignore[misc]
        self._scripts: list[list[int]] = []
        self._ended: list[bool] = []
        self._opening: list[bool] = []  # the agent has yet to see these episodes

    def act_on_batch(self, states: StateArray, ask: Any) -> Any:
        if not self._scripts:
            self._scripts = [[] for _ in range(len(states))]
            self._ended, self._opening = [True] * len(states), [False] * len(states)
        states = self._gather(states)
        for row, done in enumerate(states.done.tolist()):
            if self._ended[row] and not done:
                self._scripts[row], self._opening[row] = self.script(), True
            elif self._opening[row] and done:
                self._scripts[row] = [NOOP]  # it ended during the script: this resets it, and the agent never knows
            self._ended[row] = done
        if any(self._scripts):
            actions = torch.tensor([script[0] if script else NOOP for script in self._scripts])
            held = [not script for script in self._scripts]
            self._scripts = [script[1:] for script in self._scripts]
            return self._hold(actions, held)
        if any(self._opening):
            states = states.with_rows(self._opening, states.update("reward", 0.0).update("mask", 1.0))
            self._opening = [False] * len(states)
        return ask(states)


class NoopReset(_Scripted, HoldingBody):
    """Starts each episode with 1 to `noop_max` no-ops, so that a deterministic game does not always begin alike."""

    saved = ("_random",)

    def __init__(self, agent: Any, noop_max: int = 30) -> None:
        if noop_max < 1:
            raise ValueError(f"noop_max must be at least 1, not {noop_max}")
        self.noop_max = noop_max
        super().__init__(agent)

    def clear(self) -> None:
        super().clear()
        self._random = new_generator()

    def script(self) -> list[int]:
        return [NOOP] * int(self._random.integers(1, self.noop_max, endpoint=True))


class FireReset(_Scripted, HoldingBody):
    """Starts each episode with actions 1 and 2. Given a game's `action_meanings`, only if action 1 is FIRE."""

    def __init__(self, agent: Any, action_meanings: Sequence[str] | None = None) -> None:
        self.fires = action_meanings is None or (len(action_meanings) > 2 and action_meanings[FIRE] == "FIRE")
        super().__init__(agent)

    def script(self) -> list[int]:
        return [FIRE, 2] if self.fires else []
