"""Replay's storage: one row for each call, one entry in it for each environment. A successor is the next row."""

import math
from typing import Any

import numpy as np

from all.core import Stateful
from all.core.saving import decode, encode
from all.core.tree import Tree, path_name, tree_at, tree_leaves, tree_map, tree_paths
from all.memory.compressed import CompressedRing
from all.memory.ring import DeviceRing, Ring

COMPRESS_FROM_BYTES = 1_024


class Rows(Stateful):
    """Named columns over `[time, env]`, addressed by position: time · width + env.

    Of an observation that stacks `frames` frames, only the newest is kept. The column `age` counts the earlier rows
    that belong to the same episode, up to `frames` − 1, which is all that rebuilding a stack needs.
    `follows` says whether an action led to a row from the one before, and `choice` holds that action.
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
        self._rings = list(tree_paths(self.columns))
        sizes = (math.prod(leaf.shape[1:]) * leaf.itemsize for leaf in tree_leaves(example["observation"]))
        self.observation_bytes = max(1, width * sum(sizes))  # of one row
        self._back = np.arange(frames - 1, -1, -1)

    def append(self, row: dict[str, Tree], keep_from: int) -> None:
        """Add rows, laid out as the example was. It grows if the first would overwrite the row `keep_from`."""
        if self.count - keep_from >= self.length:
            self.length += max(self.length // 8, 2)
            for _, ring in self._rings:
                ring.grow(self.length * self.width)
        if self.frames > 1:
            row = {
                **row,
                "observation": tree_map(lambda leaf: split_frames(leaf, self.frames)[:, -1], row["observation"]),
            }
        for path, ring in self._rings:
            ring.append(row[path[0]] if len(path) == 1 else tree_at(row, path))
        self.count += len(row["done"]) // self.width

    def extend(self, rows: dict[str, Tree]) -> None:
        """Add many rows of one environment, for which there is room. Observations are single frames."""
        if self.frames > 1:
            rows = {**rows, "observation": tree_map(lambda leaf: leaf.reshape(len(leaf), -1), rows["observation"])}
        tree_map(lambda ring, items: ring.append(items), self.columns, rows)
        self.count += len(rows["done"])

    def take(self, name: str, positions: np.ndarray) -> Tree:
        column = self.columns[name]
        if name == "observation" and self.frames > 1:
            back = np.minimum(self._back, self.columns["age"].take(positions)[..., None])
            stacks = positions[..., None] - back * self.width
            shape, likes = positions.shape, self._example[name]
            return tree_map(lambda ring, like: ring.take(stacks).reshape(*shape, *like.shape[1:]), column, likes)
        return column.take(positions) if type(column) is Ring else tree_map(lambda ring: ring.take(positions), column)

    def state_dict(self) -> dict[str, Any]:
        layout = [self.length, self.width, self.frames, self.compress, encode(self._example)]
        columns = {path_name("", path): ring.state_dict() for path, ring in self._rings}
        return {"layout": layout, "count": self.count, "columns": columns}

    @classmethod
    def restored(cls, state: dict[str, Any], device: Any) -> "Rows":
        rows = cls(*decode(state["layout"]), device=device)  # type: ignore[misc]
        rows.count = state["count"]
        for path, ring in rows._rings:
            ring.load_state_dict(state["columns"][path_name("", path)])
        return rows

    def _frame_ring(self, leaf: np.ndarray) -> Any:
        size, is_image = self.length * self.width, is_compressible(leaf.dtype, math.prod(leaf.shape[1:]) // self.frames)
        if is_image and self.compress:
            return CompressedRing(size, self.width)
        return DeviceRing(size, self._device) if is_image and self._device else Ring(size)


def is_compressible(dtype: np.dtype, frame_size: int) -> bool:
    return dtype == np.uint8 and frame_size >= COMPRESS_FROM_BYTES


def split_frames(stacks: np.ndarray, frames: int) -> np.ndarray:
    """(rows, frames, values) from observations as `FrameStack` joins them."""
    return stacks.reshape(len(stacks), frames, -1)
