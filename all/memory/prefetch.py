from collections.abc import Callable

from all.core import Stateful
from all.core.tree import Tree, arranger, tree_leaves
from all.memory.batch import Batch

MOST_BATCHES = 32
MOST_BYTES = 256 << 10
STALE_SHARE = 0.01


class Prefetcher(Stateful):
    """Draws several small batches at once, since a draw costs about the same for one as for many.

    They miss what is stored while they wait. So there are only as many as keep that within 1% of the buffer, when
    `steps_per_batch` are stored between two. Priorities cannot wait, so this is for uniform replay only.
    """

    saved = ("_waiting", "_most")

    def __init__(self, steps_per_batch: float) -> None:
        self._steps_per_batch = steps_per_batch
        self._waiting: list[dict[str, Tree]] = []
        self._most = 0  # batches that fit `MOST_BYTES`, once one has been seen

    def clear(self) -> None:
        self._waiting, self._most = [], 0

    def sample(self, sample: Callable[[int], Batch], n: int, stored: int) -> Batch:
        if self._waiting:
            return Batch(self._waiting.pop())
        count = max(1, min(self._most, int(STALE_SHARE * stored / self._steps_per_batch)))
        batch = sample(count * n)
        leaves = tree_leaves(batch.fields)
        self._most = self._most or max(1, min(MOST_BATCHES, MOST_BYTES // sum(leaf.nbytes for leaf in leaves)))
        if count == 1:
            return batch
        pieces = zip(*(leaf.unflatten(0, (count, -1)).unbind() for leaf in leaves), strict=True)
        self._waiting = [*map(arranger(batch.fields), pieces)]
        return Batch(self._waiting.pop())
