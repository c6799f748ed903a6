from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.core import State, Stateful
from all.core.tree import Tree, tree_map
from all.memory.batch import Batch
from all.memory.replay import ExperienceReplayBuffer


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
        self.online.set_returns(n_steps, discount_factor)

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        """As `ExperienceReplayBuffer.fill`, into a buffer of just the size needed."""
        self.logged = self._empty_log(int(np.count_nonzero(~rows["done"])))
        self.logged.fill(rows, frames)

    def append(self, states: State, actions: Tree, **extras: Tensor) -> None:
        self.online.append(states, actions, **extras)

    def cut(self) -> None:
        self.online.cut()

    def sample(self, n: int) -> Batch:
        self._from_log = n - min(round(n * (1 - self.fraction)), len(self.online))
        if self._from_log in (0, n):
            return (self.logged if self._from_log else self.online).sample(n)
        logged = self.logged.sample(self._from_log).fields
        online = self.online.sample(n - self._from_log).fields
        for name in ("states", "next_states"):
            allow_all_if_unmasked(logged[name], online[name], self._from_log)
            allow_all_if_unmasked(online[name], logged[name], n - self._from_log)
        return Batch(tree_map(lambda *parts: torch.cat(parts), logged, online))

    def update_priorities(self, td_errors: Tensor) -> None:
        parts = td_errors[..., : self._from_log], td_errors[..., self._from_log :]
        for buffer, errors in zip((self.logged, self.online), parts, strict=True):
            if errors.numel():
                buffer.update_priorities(errors)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "logged_size": self.logged.size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.logged = self._empty_log(state["logged_size"])
        super().load_state_dict(state)

    def _empty_log(self, size: int) -> ExperienceReplayBuffer:
        return self.online.like(size)


def allow_all_if_unmasked(states: dict[str, Tree], others: dict[str, Tree], rows: int) -> None:
    if "action_mask" in others and "action_mask" not in states:
        states["action_mask"] = others["action_mask"].new_ones(rows, others["action_mask"].shape[1])
