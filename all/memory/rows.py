"""Replay's storage: one row for each call, one entry in it for each environment. A successor is the next row."""

import math
from typing import Any

import numpy as np

from all.core import Stateful
from all.core.saving import decode, encode
from all.core.tree import Tree, tree_at, tree_leaves, tree_map, tree_paths
from all.memory.compressed import CompressedRing
from all.memory.ring import DeviceRing, Ring

COMPRESS_FROM_BYTES = 1_024


class Rows(Stateful):
    """Named columns over `[time, env]`, addressed by position: time · width + env.

    Of an observation that stacks `frames` frames, only the newest is kept. The column `age` counts the earlier rows
    that belong to the same episode, up to `frames` − 1, which is all that rebuilding a stack needs.
    """

    def __init__(
        self, length: int, width: int, frames: int, compress: bool, example: dict[str, Tree], device: Any = None
    ) -> None:
        """Images are compressed, or else kept on the `device` if there is one."""
        self.length, self.width, self.frames, self.compress, self._device = length, width, frames, compress, device
        self.count = 0
        self._example = tree_map(lambda leaf: leaf[:0].copy(), example)
        self.columns = tree_map(lambda _: Ring(length * width), example)
        self.columns["observation"] = tree_map(self._frame_ring, example["observation"])
        self._rings, self._paths = tree_leaves(self.columns), list(tree_paths(self.columns))
        self._back = np.arange(frames - 1, -1, -1)

    def append(self, row: dict[str, Tree], keep_from: int) -> None:
        """Add a row, laid out as the example was, and grow if that would overwrite the row `keep_from`."""
        if self.count - keep_from >= self.length:
            self.length += max(self.length // 8, 2)
            for ring in self._rings:
                ring.grow(self.length * self.width)
        if self.frames > 1:
            row = {
                **row,
                "observation": tree_map(lambda leaf: split_frames(leaf, self.frames)[:, -1], row["observation"]),
            }
        for path, ring in self._paths:
            ring.append(row[path[0]] if len(path) == 1 else tree_at(row, path))
        self.count += 1

    def extend(self, rows: dict[str, Tree]) -> None:
        """Add many rows of one environment, for which there is room. Observations are single frames."""
        if self.frames > 1:
            rows = {**rows, "observation": tree_map(lambda leaf: leaf.reshape(len(leaf), -1), rows["observation"])}
        tree_map(_append, self.columns, rows)
        self.count += len(rows["done"])

    def inputs(self, starts: np.ndarray, ends: np.ndarray) -> tuple[dict[str, Tree], dict[str, Tree]]:
        """What networks read of the states at both ends of some transitions."""
        if self.frames > 1:  # together, since a stack shares frames with its successor
            both, n = self.take("observation", np.concatenate([starts, ends])), len(starts)
            observations = tree_map(lambda leaf: leaf[:n], both), tree_map(lambda leaf: leaf[n:], both)
        else:
            observations = self.take("observation", starts), self.take("observation", ends)
        first, last = {"observation": observations[0]}, {"observation": observations[1]}
        if "action_mask" in self.columns:
            first["action_mask"], last["action_mask"] = self.take("action_mask", starts), self.take("action_mask", ends)
        return first, last

    def take(self, name: str, positions: np.ndarray) -> Tree:
        column = self.columns[name]
        if name == "observation" and self.frames > 1:
            back = np.minimum(self._back, self.columns["age"].take(positions)[:, None])
            stacks = positions[:, None] - back * self.width
            return tree_map(
                lambda ring, like: ring.take(stacks).reshape(-1, *like.shape[1:]), column, self._example[name]
            )
        return column.take(positions) if type(column) is Ring else tree_map(lambda ring: ring.take(positions), column)

    def state_dict(self) -> dict[str, Any]:
        layout = [self.length, self.width, self.frames, self.compress, encode(self._example)]
        return {"layout": layout, "count": self.count, "rings": [ring.state_dict() for ring in self._rings]}

    @classmethod
    def restored(cls, state: dict[str, Any], device: Any) -> "Rows":
        rows = cls(*decode(state["layout"]), device=device)  # type: ignore[misc]
        rows.count = state["count"]
        for ring, saved in zip(rows._rings, state["rings"], strict=True):
            ring.load_state_dict(saved)
        return rows

    def _frame_ring(self, leaf: np.ndarray) -> Any:
        size, is_image = self.length * self.width, is_compressible(leaf.dtype, math.prod(leaf.shape[1:]) // self.frames)
        if is_image and self.compress:
            return CompressedRing(size, self.width)
        return DeviceRing(size, self._device) if is_image and self._device else Ring(size)


def _append(ring: Ring, items: np.ndarray) -> None:
    ring.append(items)


def is_compressible(dtype: np.dtype, frame_size: int) -> bool:
    return dtype == np.uint8 and frame_size >= COMPRESS_FROM_BYTES


def split_frames(stacks: np.ndarray, frames: int) -> np.ndarray:
    """(rows, frames, values) from observations as `FrameStack` joins them."""
    return stacks.reshape(len(stacks), frames, -1)
