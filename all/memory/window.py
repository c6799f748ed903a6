"""How replay is read: in windows of consecutive rows. n-step returns, sequences and relabelling are made of them."""

import copy
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from all.core.tree import Tree, tree_map
from all.memory.batch import Batch
from all.memory.rows import Rows

INPUTS, FLAGS = ("observation", "action_mask"), ("reward", "done", "mask")


class Starts(NamedTuple):
    """Positions in one store. A store that `wraps` is read as a circle."""

    rows: Rows
    positions: np.ndarray
    wraps: bool = False

    def ahead(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions so many rows on, and which of them are stored yet. The start stands in for the others."""
        ahead, end = self.positions + self.rows.width * times, self.rows.count * self.rows.width
        ahead = ahead % end if self.wraps else ahead
        return np.where(ahead < end, ahead, self.positions), ahead < end


class Window:
    """`length` consecutive rows of one environment from each of some starts, which may lie in several stores.

    `window[name]` is a tensor of `[batch, time]`: the `observation`, `action_mask`, `reward`, `done` or `mask`, or a
    field of the states. A window may run past its episode's end, so use only the rows that are `within` it.
    """

    def __init__(self, starts: Sequence[Starts], length: int, weights: np.ndarray, hidden: Tree = None) -> None:
        self.starts, self.length, self.weights = starts, length, weights
        self.hidden = hidden  # the cores' states before the first rows
        self._replaced: dict[str, Tree] = {}

    @staticmethod
    def joined(windows: Sequence["Window"]) -> "Window":
        hidden = windows[0].hidden and tree_map(lambda *leaves: torch.cat(leaves), *(each.hidden for each in windows))
        weights = np.concatenate([each.weights for each in windows])
        return Window([part for each in windows for part in each.starts], windows[0].length, weights, hidden)

    def __len__(self) -> int:
        return len(self.weights)

    def __contains__(self, name: str) -> bool:
        return name in self._replaced or any(name in part.rows.columns for part in self.starts)

    def __getitem__(self, name: str) -> Tree:
        return tree_map(_batch_first, self.take(name) if name in self else self.take("info")[name])

    @property
    def within(self) -> Tensor:
        """Which rows lie in the same episode as the first, `[batch, time]`."""
        return _batch_first(np.logical_and.accumulate(self.follows))

    def resized(self, length: int) -> "Window":
        """`length` rows from the same starts, as they were stored."""
        return Window(self.starts, length, self.weights, self.hidden)

    def steps(self, discount_factor: float = 1.0) -> Batch:
        """Its one-step transitions as a flat batch, those of the first start first. Pairs that are none weigh 0."""
        rows, flags = self.states(), {name: self.take(name)[1:] for name in FLAGS}
        fields = {
            **_at(self.take("choice"), slice(1, None)),
            "states": _at(rows, slice(-1)),
            "next_states": _at(rows, slice(1, None)) | flags,
            "rewards": flags["reward"],
            "discount": np.float32(discount_factor) * flags["mask"],
            "weights": self.follows[1:].astype(np.float32),
        }
        if "info" in self:
            fields["info"] = _at(self.take("info"), slice(1, None))
        return Batch(tree_map(lambda leaf: _batch_first(leaf).flatten(0, 1), fields), window=self)

    def with_steps(self, steps: Batch, before: Batch) -> "Window":
        """With the rewards, discounts, observations and masks of `steps`, which was made from its own, `before`."""

        def rows(first: np.ndarray, later: Tensor) -> np.ndarray:
            in_time = later.numpy(force=True).reshape(len(self), -1, *later.shape[1:]).swapaxes(0, 1)
            return np.concatenate([first[None], in_time], dtype=first.dtype, casting="same_kind")

        states, next_states = steps.fields["states"], steps.fields["next_states"]
        columns = {"reward": rows(self.take("reward")[0], steps.rewards)}
        if steps.discount is not before.discount:
            columns["discount"] = rows(np.ones(len(self), np.float32), steps.discount)
        if states is not before.fields["states"] or next_states is not before.fields["next_states"]:
            firsts = tree_map(lambda leaf: leaf[:: self.length - 1].numpy(force=True), states["observation"])
            columns["observation"] = tree_map(rows, firsts, next_states["observation"])
            columns["mask"] = rows(self.take("mask")[0], next_states["mask"])
        return self.replace(**columns)

    def replace(self, **columns: Tree) -> "Window":
        """With these columns, as `take` gives them, in place of the stored ones."""
        other = copy.copy(self)
        other._replaced = self._replaced | columns
        return other

    @cached_property
    def follows(self) -> np.ndarray:
        """`[time, batch]`: whether an action led to each row from the one before it. It is true of the first."""
        follows = self.take("follows") & np.concatenate([is_stored for _, is_stored in self._every_row], 1)
        follows[0] = True
        return follows

    def states(self, times: np.ndarray | None = None) -> dict[str, Tree]:
        """The fields that networks read."""
        inputs = {name: self.take(name, times) for name in INPUTS if name in self}
        return inputs | self.take("info", times) if "info" in self else inputs

    def take(self, name: str, times: np.ndarray | None = None) -> Tree:
        """A column as arrays of `[time, batch]`: of every row, or of those at `times`, which has that shape too."""
        if name in self._replaced:
            return self._replaced[name] if times is None else _at(self._replaced[name], (times, np.arange(len(self))))
        found = self._every_row if times is None else self._find(times)
        if len(self.starts) == 1:
            return self.starts[0].rows.take(name, found[0][0])
        parts = [(part.rows, positions) for part, (positions, _) in zip(self.starts, found, strict=True)]
        columns = [rows.take(name, positions) if name in rows.columns else None for rows, positions in parts]
        return _side_by_side(columns, [positions.shape for _, positions in parts], name == "action_mask")

    @cached_property
    def _every_row(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [part.ahead(np.arange(self.length)[:, None]) for part in self.starts]

    def _find(self, times: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        found, first = [], 0
        for part in self.starts:
            found.append(part.ahead(times[:, first : first + len(part.positions)]))
            first += len(part.positions)
        return found


def n_step(window: Window, discount_factor: float) -> Batch:
    """A transition from each start, over the whole window or to its episode's end, or to a lost life, if sooner."""
    rewards, masks, n = window.take("reward"), window.take("mask"), window.length - 1
    counts = window.follows[1:].copy()
    counts[1:] &= masks[1:-1] != 0
    counts = np.logical_and.accumulate(counts)
    lengths = counts.sum(0)
    times, ends = np.stack([np.zeros_like(lengths), lengths]), (lengths, np.arange(len(window)))
    both = window.states(times)  # together, since a stack shares frames with its successor
    flags = {"reward": rewards[ends], "done": window.take("done")[ends], "mask": masks[ends]}
    if "discount" in window:  # each step's own
        discounts = window.take("discount").cumprod(0)
    else:
        discounts = np.broadcast_to(
            np.float32(discount_factor) ** np.arange(n + 1, dtype=np.float32)[:, None], masks.shape
        )
    fields = {
        **_at(window.take("choice", times[:1] + 1), 0),
        "states": _at(both, 0),
        "next_states": _at(both, 1) | flags,
        "weights": window.weights,
        "rewards": np.vecdot(rewards[1:].T.copy(), (counts * discounts[:-1]).T.copy()),
        "discount": discounts[ends] * flags["mask"],
    }
    if "info" in window:
        fields["info"] = _at(window.take("info", times[:1] + 1), 0)
    for name, others in fields.pop("fields", {}).items():
        fields[name] |= others
    return Batch(tree_map(_as_tensor, fields), window=window)


def _at(tree: Tree, index: object) -> Tree:
    return tree_map(operator.itemgetter(index), tree)


def _as_tensor(leaf: np.ndarray | Tensor) -> Tensor:
    """A store on a GPU gives its images as tensors."""
    return leaf if isinstance(leaf, Tensor) else torch.from_numpy(leaf)


def _batch_first(leaf: np.ndarray | Tensor) -> Tensor:
    return _as_tensor(leaf).transpose(0, 1).contiguous()


def _side_by_side(columns: list[Tree], shapes: list[tuple[int, ...]], absent: bool) -> Tree:
    """`absent` fills in for a store that lacks a column or a field, as a log may."""
    given = [each for each in columns if each is not None]
    if isinstance(given[0], dict):
        keys = dict.fromkeys(key for each in given for key in each)
        return {key: _side_by_side([each and each.get(key) for each in columns], shapes, absent) for key in keys}
    filled = [
        tree_map(lambda like, shape=shape: np.full_like(like, absent, shape=shape + like.shape[2:]), given[0])
        if each is None
        else each
        for each, shape in zip(columns, shapes, strict=True)
    ]
    return tree_map(lambda *leaves: np.concatenate(leaves, 1), *filled)
