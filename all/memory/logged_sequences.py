"""A dataset as sequences, for recurrent agents."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.core.tree import Tree, tree_leaves, tree_map
from all.memory.batch import Batch
from all.memory.mixed import MixedReplay, allow_all_if_unmasked
from all.memory.sequences import SequenceReplayBuffer, episode_starts

# From the cores' states and some rows' observations and episode starts, (time, batch), to the states after them.
Advance = Callable[[Tree, Tree, Tensor], Tree]


class LoggedSequences(SequenceReplayBuffer):
    """A dataset has no hidden states, so the one before each sequence starts at zero, and `refresh` works it out.

    The log is read as a circle, so that its first and last rows are learned from as the others are.
    """

    saved = ("_states", "_refreshes")

    def __init__(self, rows: int, like: SequenceReplayBuffer) -> None:
        numbers = like.length, like.burn_in, like.alpha, like.beta
        super().__init__(rows + like.stride - 1, *numbers, compress=like.compress)
        self.set_returns(like.n_steps, like.discount_factor)
        self._states: Tree = None
        self._refreshes = 0

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        self._take_rows(rows, frames)
        starts = np.arange(self.size) * self.stride
        self._spans.append(np.stack([starts, np.full_like(starts, self.length)], 1))

    def refresh(self, advance: Advance, lanes: int) -> None:
        """Move some readers, spread evenly over the log, on by one sequence each. They carry the state as they go.

        So a state holds its whole episode, as recent weights see it, at a cost that the log's size does not change.
        """
        lanes = min(lanes, -(-self.size // 2))
        slots = (np.arange(lanes) * self.size // lanes + self._refreshes) % self.size
        positions = self._positions(slots)[: self.stride]
        starts = episode_starts(self._column("done", positions))
        hidden = self._hidden_at(slots) if self._states else {}
        after = advance(hidden, self._column("observation", positions), starts)
        after = tree_map(lambda leaf: leaf.numpy(force=True), after)
        self._states = self._states or tree_map(lambda x: np.zeros_like(x, shape=(self.size, *x.shape[1:])), after)
        goes_on = (slots + 1 < self.size) & ~self._rows.take("done", positions[-1])
        for stored, new in zip(tree_leaves(self._states), tree_leaves(after), strict=True):
            stored[slots[goes_on] + 1] = new[goes_on]
        self._refreshes += 1

    def _positions(self, slots: np.ndarray) -> np.ndarray:
        return super()._positions(slots) % self._rows.count

    def _hidden_at(self, slots: np.ndarray) -> Tree:
        return tree_map(lambda states: torch.from_numpy(states[slots]), self._states)


class MixedSequences(MixedReplay):
    """`MixedReplay`, whose shares are counted in sequences."""

    online: SequenceReplayBuffer
    logged: LoggedSequences

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        self.logged = LoggedSequences(len(rows["done"]), self.online)
        self.logged.fill(rows, frames)

    def sample(self, n: int) -> Batch:
        learned = self.online.learned
        count = -(-n // learned)
        self._from_log = count - min(round(count * (1 - self.fraction)), len(self.online))
        if self._from_log in (0, count):
            return (self.logged if self._from_log else self.online).sample(n)
        counts = self._from_log, count - self._from_log
        logged, online = self.logged.sample(counts[0] * learned).fields, self.online.sample(counts[1] * learned).fields

        def flat(*parts: Tensor) -> Tensor:
            return torch.cat([part.unflatten(0, (learned, -1)) for part in parts], 1).flatten(0, 1)

        pasts = {}
        for name in ("states", "next_states"):
            allow_all_if_unmasked(logged[name], online[name], counts[0] * learned)
            allow_all_if_unmasked(online[name], logged[name], counts[1] * learned)
            both = logged[name].pop("past"), online[name].pop("past")
            past = {"hidden": tree_map(lambda *parts: torch.cat(parts), *(each.pop("hidden") for each in both))}
            if "rows" in both[0]:
                places = zip((each.pop("rows") for each in both), counts, (0, counts[0]), strict=True)
                past["rows"] = flat(*(rows // own * count + rows % own + first for rows, own, first in places))
            pasts[name] = past | tree_map(lambda *parts: torch.cat(parts, 1), *both)
        fields = tree_map(flat, logged, online)
        return Batch(fields | {name: {**fields[name], "past": past} for name, past in pasts.items()})

    def update_priorities(self, td_errors: Tensor) -> None:
        super().update_priorities(td_errors.reshape(self.online.learned, -1))

    def _empty_log(self, size: int) -> Any:
        return LoggedSequences(size * self.online.stride, self.online)
