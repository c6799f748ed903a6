"""The least and the greatest value of each reading that a policy has acted on in training."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.core import State
from all.core.offsets import Offsets
from all.core.padding import marks_in
from all.core.spaces import choices, leaf_spaces, lowest, space_tree
from all.core.tree import Tree, tree_leaves, tree_map, tree_paths
from all.nn.encoders import ImageLayout

MARGIN = 0.05  # of a range's width, since a new episode of the same plant often sets a record by a little
ROUNDING = 2.0**-22  # of a value, which training saw as float32
MOST_WAITING, VALUES_AT_ONCE = 256, 1 << 18  # states

Ends = list[list[list[float]] | None]  # for each leaf, its flat lows and highs, less any offset; an image has none


class TrainedRange:
    """Gathers the `ends`. It does so for many states at once, since each would cost a small agent a tenth of a step."""

    def __init__(self, space: Space) -> None:
        leaves = leaf_spaces(space)
        self._tree, self._sizes = space_tree(space), [math.prod(leaf.shape) for leaf in leaves]
        self._ends = {
            index: np.full((2, self._sizes[index]), [[np.inf], [-np.inf]])
            for index, leaf in enumerate(leaves)
            if not ImageLayout.of(leaf, 1)
        }
        pairs = enumerate(tree_paths(self._tree))
        self._tables = {index: leaf.shape for index, (path, leaf) in pairs if marks_in(path)}
        self._waiting: list[State] = []
        self._most_waiting, self._is_whole, self._has_seen = 0, True, False

    def observe(self, states: State) -> None:
        self._has_seen = True
        if self._ends:
            self._waiting.append(states)
            if len(self._waiting) > self._most_waiting:
                self._most_waiting = min(MOST_WAITING, VALUES_AT_ONCE // (math.prod(states.shape) * sum(self._sizes)))
                self._catch_up()

    def observe_log(self, observations: Tree, done: np.ndarray) -> None:
        """An episode's last observation is left out: nothing acts on it, and some simulators give any value there."""
        if not done.all():
            self._has_seen = True
            leaves = tree_leaves(tree_map(lambda _, column: column, self._tree, observations))
            for index in self._ends:
                self._widen(index, leaves[index][~done])

    def for_checkpoint(self) -> Ends | None:
        """What `resume` takes."""
        return (self.ends() or []) if self._is_whole else None

    def resume(self, ends: Ends | None) -> None:
        """A run that has kept none so far never gets any, since they would leave out most of its training."""
        self._is_whole, self._has_seen = ends is not None, bool(ends)
        self.include(ends)

    def include(self, ends: Ends | None) -> None:
        """Those of the run that this one starts from."""
        for index, pair in enumerate(ends or ()):
            if pair and index in self._ends and len(pair[0]) == self._sizes[index]:
                self._widen(index, np.array(pair))

    def ends(self) -> Ends | None:
        """`None` until something has been seen."""
        self._catch_up()
        empty = {index: np.zeros_like(self._ends[index]) for index in self._tables if self._ends[index][1, 0] < 1}
        ends = self._ends | empty
        if not (self._is_whole and self._has_seen) or any(np.isinf(pair).any() for pair in ends.values()):
            return None
        return [ends[index].tolist() if index in ends else None for index in range(len(self._sizes))]

    def _catch_up(self) -> None:
        waiting, lone = (
            [each for each in self._waiting if each.shape],
            [each for each in self._waiting if not each.shape],
        )
        waiting, self._waiting = [*waiting, State.array(lone)] if lone else waiting, []
        if waiting:
            done = _joined([each.done for each in waiting])
            if not done.all():
                columns = tree_leaves(
                    tree_map(lambda _, *rows: list(rows), self._tree, *(x.observation for x in waiting))
                )
                for index in self._ends:
                    self._widen(index, _joined(columns[index])[~done])

    def _widen(self, index: int, rows: np.ndarray) -> None:
        if shape := self._tables.get(index):  # any row may hold any item, and padding holds none
            items = rows.reshape(-1, shape[1])
            if not len(items := items[items[:, 0] > 0]):
                return
            rows = np.tile([items.min(0), items.max(0)], shape[0])
        rows, (low, high) = rows.reshape(len(rows), -1), self._ends[index]
        np.minimum(low, rows.min(0), out=low)
        np.maximum(high, rows.max(0), out=high)


def accepted(space: Space, ends: Ends | None, offsets: Offsets, seen: Space) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value that counts as inside, for each entry of the flat part that is `seen`, in the
    environment's own units. Where none was recorded, that is any value of the space's kind."""
    bounds, wanted = [], dict(tree_paths(space_tree(seen)))
    for index, (path, leaf) in enumerate(tree_paths(space_tree(space))):
        if path in wanted:
            bounds.append(_of_leaf(leaf, ends[index] if ends else None) + np.ravel(offsets.by_path.get(path, 0.0)))
            if marks := marks_in(path):  # an edge's nodes are no readings
                bounds[-1].reshape(2, *leaf.shape)[..., :marks] = [[[-np.inf]], [[np.inf]]]
    low, high = np.concatenate(bounds, 1)
    return low, high


def _of_leaf(leaf: Any, pair: list[list[float]] | None) -> np.ndarray:
    if not isinstance(leaf, Box):
        first = lowest(leaf).ravel()
        return np.array(pair, float) if pair else np.array([first, first + choices(leaf) - 1], float)
    if pair is None:
        return np.full((2, math.prod(leaf.shape)), [[-np.inf], [np.inf]])
    ends = np.array(pair, float)
    return ends + np.array([[-1], [1]]) * (MARGIN * (ends[1] - ends[0]) + ROUNDING * np.abs(ends))


def _joined(tensors: list[Tensor]) -> np.ndarray:
    """States may come on the CPU at a reset, and on a GPU from then on."""
    if not all(each.is_cpu for each in tensors):
        device = next(each.device for each in tensors if not each.is_cpu)
        tensors = [each.to(device) for each in tensors]
    return torch.cat(tensors).numpy(force=True)
