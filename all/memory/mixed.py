from typing import Any

import numpy as np
from torch import Tensor

from all.core import State, Stateful
from all.core.tree import Tree
from all.memory.batch import Batch
from all.memory.logged_sequences import LoggedSequences
from all.memory.replay import ExperienceReplayBuffer
from all.memory.sequences import SequenceReplayBuffer
from all.memory.window import Window


class MixedReplay(Stateful):
    """Logged transitions, which are never overwritten, beside an `online` buffer. `fraction` of a batch is logged.

    While the online buffer has fewer transitions than its share of a batch, logged ones make up the rest.
    """

    def __init__(self, online: ExperienceReplayBuffer, fraction: float = 0.5) -> None:
        self.online, self.fraction = online, fraction
        self.logged = self._empty_log(1)
        self._from_log = 0

    @property
    def stored(self) -> int:
        return self.logged.stored + self.online.stored

    def __len__(self) -> int:
        return len(self.logged) + len(self.online)

    def set_returns(self, n_steps: int, discount_factor: float) -> None:
        for buffer in (self.online, self.logged):
            buffer.set_returns(n_steps, discount_factor)

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        """As `ExperienceReplayBuffer.fill`, into a buffer of just the size needed."""
        # Sequences run across episodes' last rows.
        is_sequences = isinstance(self.online, SequenceReplayBuffer)
        self.logged = self._empty_log(len(rows["done"]) if is_sequences else int(np.count_nonzero(~rows["done"])))
        self.logged.fill(rows, frames)

    def append(self, states: State, actions: Tree, **extras: Tensor) -> None:
        self.online.append(states, actions, **extras)

    def cut(self) -> None:
        self.online.cut()

    def sample(self, n: int) -> Batch:
        online, logged, items = self.online, self.logged, -(-n // self.online.learned)
        self._from_log = items - min(round(items * (1 - self.fraction)), len(online))
        shares = (logged, self._from_log), (online, items - self._from_log)
        return online.read(Window.joined([each.window(*each.draw(k * each.learned)) for each, k in shares if k]))

    def update_priorities(self, td_errors: Tensor) -> None:
        parts = np.split(self.online.item_errors(td_errors), [self._from_log])
        for buffer, errors in zip((self.logged, self.online), parts, strict=True):
            if len(errors):
                buffer.set_priorities(errors)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "logged_size": self.logged.size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.logged = self._empty_log(state["logged_size"] * self.online.stride)
        super().load_state_dict(state)

    def _empty_log(self, rows: int) -> ExperienceReplayBuffer:
        online = self.online
        log = LoggedSequences(rows, online) if isinstance(online, SequenceReplayBuffer) else online.like(rows)
        log.set_returns(online.n_steps, online.discount_factor)
        return log
