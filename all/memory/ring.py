from typing import Any

import numpy as np
import torch

from all.core import Stateful
from all.core.saving import constant

BLOCK_BYTES = 16 << 20
BLOCK_ITEMS = 1 << 16


class Ring(Stateful):
    """The latest `size` items of an endless, append-only column. Items keep their position, counted from 0, for good.

    It is saved as blocks named by their positions. Those never change, so a checkpoint writes only the new ones.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.count = 0
        self._first = 0  # nothing before this survived the last `grow`
        self._items: Any = None

    def append(self, items: np.ndarray) -> None:
        if self._items is None:
            self._items = self._allocate(items)
        start, added = self.count % self.size, len(items)
        if start + added <= self.size:
            self._items[start : start + added] = items
        else:
            self._items[np.arange(start, start + added) % self.size] = items
        self.count += added

    def take(self, positions: np.ndarray) -> np.ndarray:
        return self._items.take(positions % self.size if self.count >= self.size else positions, 0, None, "clip")

    def blank(self, count: int) -> np.ndarray:
        return np.zeros_like(self._items, shape=(count, *self._items.shape[1:]))

    def grow(self, size: int) -> None:
        self.refill(size, [block for _, block in self._blocks()], self.count)

    def state_dict(self) -> dict[str, Any]:
        blocks = [constant(f"{start}+{len(block)}", torch.as_tensor(block)) for start, block in self._blocks()]
        return {"size": self.size, "count": self.count, "blocks": blocks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.refill(state["size"], [block["value"].numpy(force=True) for block in state["blocks"]], state["count"])

    def _allocate(self, like: Any) -> Any:
        return np.zeros((self.size, *like.shape[1:]), like.dtype)  # pages are committed when written

    def refill(self, size: int, blocks: list[np.ndarray], count: int) -> None:
        self.size, self._items = size, None
        self.count = self._first = count - sum(map(len, blocks))
        for block in blocks:
            self.append(block)

    def _blocks(self) -> list[tuple[int, np.ndarray]]:
        if self._items is None:
            return []
        length = min(BLOCK_ITEMS, max(1, BLOCK_BYTES // max(1, self._items[0].nbytes)))
        blocks, start = [], max(self._first, self.count - self.size)
        while start < self.count:
            # Also cut where the ring wraps, so that each block is a view.
            stop = min(self.count, (start // length + 1) * length, (start // self.size + 1) * self.size)
            blocks.append((start, self._items[start % self.size :][: stop - start]))
            start = stop
        return blocks


class DeviceRing(Ring):
    """A `Ring` in a GPU's memory, from which `take` gives tensors. Only new items and positions cross to it."""

    def __init__(self, size: int, device: torch.device) -> None:
        super().__init__(size)
        self.device = device

    def append(self, items: Any) -> None:
        super().append(torch.as_tensor(items, device=self.device))  # type: ignore[arg-type]

    def take(self, positions: np.ndarray) -> Any:
        return self._items[torch.as_tensor(positions % self.size, device=self.device)]

    def _allocate(self, like: Any) -> Any:
        return like.new_zeros((self.size, *like.shape[1:]))
