from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.core import Stateful
from all.core.tree import Tree, arranger, tree_leaves
from all.memory.batch import Batch
from all.memory.prioritized import PrioritizedReplayBuffer
from all.memory.replay import ExperienceReplayBuffer

MOST_BATCHES = 32
MOST_BYTES = 256 << 10
STALE_SHARE = 0.01


class Prefetcher(Stateful):
    """Draws several small batches at once, since a draw costs about the same for one as for many.

    They miss what is stored while they wait. So there are only as many as keep that within 1% of the buffer, when
    `steps_per_batch` are stored between two. Their new priorities wait too, and are set together.
    """

    saved = ("_waiting", "_most", "_drawn", "_errors")
    unsaved = ("_leaves", "_pieces")

    def __init__(self, steps_per_batch: float) -> None:
        self._steps_per_batch = steps_per_batch
        self._errors: list[tuple[np.ndarray, np.ndarray, Tensor]] = []  # after the slots and starts that they are of
        self.clear()

    def clear(self) -> None:
        self._waiting: list[dict[str, Tree]] = []
        self._drawn: list[tuple[np.ndarray, ...]] = []  # of those batches, if replay is prioritized
        self._most = 0  # batches that fit `MOST_BYTES`, once one has been seen
        self._leaves: list[Tensor] = []  # of the latest draw, and its batches, which are views of them
        self._pieces: list[dict[str, Tree]] = []

    def sample(
        self, sample: Callable[[int], Batch], n: int, buffer: ExperienceReplayBuffer, may_reuse: bool = False
    ) -> Batch:
        """If it `may_reuse` them, earlier batches' tensors are overwritten, which is quicker than making views anew."""
        if self._waiting:
            return self._next(buffer)
        if self._errors:
            self._set_priorities(buffer)
        count = max(1, min(self._most, int(STALE_SHARE * len(buffer) / self._steps_per_batch)))
        batch = sample(count * n)
        leaves = tree_leaves(batch.fields)
        self._most = self._most or max(1, min(MOST_BATCHES, MOST_BYTES // sum(leaf.nbytes for leaf in leaves)))
        if count == 1:
            return batch
        if isinstance(buffer, PrioritizedReplayBuffer):
            # Its draws come in the order of their slots, so they are dealt out, and each batch spans the buffer.
            self._drawn = list(zip(*(each.reshape(n, count).T for each in buffer.drawn), strict=True))
            leaves = [leaf.unflatten(0, (n, count, -1)).transpose(0, 1).flatten(0, 2) for leaf in leaves]
        if may_reuse and len(self._pieces) == count:
            for old, new in zip(self._leaves, leaves, strict=True):
                old.copy_(new)
        else:
            self._leaves = [leaf.contiguous() for leaf in leaves]
            pieces = zip(*(leaf.unflatten(0, (count, -1)).unbind() for leaf in self._leaves), strict=True)
            self._pieces = [*map(arranger(batch.fields), pieces)]
        self._waiting = self._pieces.copy()
        return self._next(buffer)

    def update_priorities(self, td_errors: Tensor, buffer: Any) -> None:
        """Of the batch that `sample` gave last."""
        if self._drawn or self._errors:
            self._errors.append((buffer.drawn[0], buffer.drawn[1], td_errors))
        else:
            buffer.update_priorities(td_errors)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"drawn": [], "errors": [], **state})

    def _next(self, buffer: Any) -> Batch:
        if self._drawn:
            buffer.drawn = self._drawn.pop()
        return Batch(self._waiting.pop())

    def _set_priorities(self, buffer: Any) -> None:
        (slots, starts, errors), self._errors = zip(*self._errors, strict=True), []
        buffer.drawn = np.concatenate(slots), np.concatenate(starts)
        buffer.update_priorities(torch.cat(errors))
