"""A dataset as sequences, for recurrent agents."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from all.core.tree import Tree, tree_leaves, tree_map
from all.memory.sequences import SequenceReplayBuffer
from all.memory.window import Starts, Window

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
        self._states: Tree = None
        self._refreshes = 0

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        self._take_rows(rows, frames)
        self._starts.append(np.arange(self.size) * self.stride)

    def window(self, slots: np.ndarray, weights: np.ndarray) -> Window:
        hidden = tree_map(lambda states: torch.from_numpy(states[slots]), self._states or {})
        starts = Starts(self._rows, self._starts.take(slots), wraps=True)
        return Window([starts], self.length + self.n_steps, weights, hidden)

    def refresh(self, advance: Advance, lanes: int) -> None:
        """Move some readers, spread evenly over the log, on by one sequence each. They carry the state as they go.

        So a state holds its whole episode, as recent weights see it, at a cost that the log's size does not change.
        """
        lanes = min(lanes, -(-self.size // 2))
        slots = (np.arange(lanes) * self.size // lanes + self._refreshes) % self.size
        window = self.window(slots, np.ones(lanes)).resized(self.stride)
        observations, starts = tree_map(torch.from_numpy, (window.take("observation"), ~window.follows))
        after = advance(window.hidden, observations, starts)
        after = tree_map(lambda leaf: leaf.numpy(force=True), after)
        self._states = self._states or tree_map(lambda x: np.zeros_like(x, shape=(self.size, *x.shape[1:])), after)
        goes_on = (slots + 1 < self.size) & ~window.take("done")[-1]
        for stored, new in zip(tree_leaves(self._states), tree_leaves(after), strict=True):
            stored[slots[goes_on] + 1] = new[goes_on]
        self._refreshes += 1
