from array import array
from typing import Any

import lz4.block
import numpy as np
import torch

from all.core import Stateful
from all.core.saving import constant

BLOCK_FRAMES = 8_192
KEY_EVERY = 128  # frames of each environment


class _Block:
    def __init__(self, data: Any = None, ends: Any = None) -> None:
        self.data = bytearray() if data is None else bytearray(data)
        self.ends = array("q", [0] if ends is None else ends)

    def add(self, frame: np.ndarray) -> None:
        self.data += lz4.block.compress(frame, store_size=False)
        self.ends.append(len(self.data))

    def read(self, index: int, size: int) -> bytes:
        return lz4.block.decompress(self.data[self.ends[index] : self.ends[index + 1]], uncompressed_size=size)


class CompressedRing(Stateful):
    """A `Ring` of byte frames, kept losslessly at a fraction of their size. It takes whole rows of `width` frames.

    A frame is XORed with its environment's latest key frame, which leaves mostly zeros, and then packed with LZ4.
    """

    def __init__(self, size: int, width: int) -> None:
        self.size, self.width = size, width
        self.count = 0
        self._group = KEY_EVERY * width  # positions that share one row of key frames
        self._block_length = self._group * max(1, BLOCK_FRAMES // self._group)
        self._blocks: dict[int, _Block] = {}
        self._keys: dict[int, np.ndarray] = {}  # for each block: (groups, width, ...) raw key frames

    def append(self, frames: np.ndarray) -> None:
        for start in range(0, len(frames), self.width):
            self._append_row(frames[start : start + self.width])

    def _append_row(self, frames: np.ndarray) -> None:
        number, offset = divmod(self.count, self._block_length)
        if offset == 0:
            self._start_block(number, frames)
        key = self._keys[number][offset // self._group]
        if offset % self._group == 0:
            key[:] = frames
        for difference in frames ^ key:
            self._blocks[number].add(difference)
        self.count += self.width

    def take(self, positions: np.ndarray) -> np.ndarray:
        wanted, order = np.unique(positions, return_inverse=True)  # a stack and its successor share most frames
        frames = np.empty((len(wanted), *next(iter(self._keys.values())).shape[2:]), np.uint8)
        for frame, position in zip(frames.reshape(len(wanted), -1), wanted.tolist(), strict=True):
            number, offset = divmod(position, self._block_length)
            difference = np.frombuffer(self._blocks[number].read(offset, len(frame)), np.uint8)
            np.bitwise_xor(
                difference, self._keys[number][offset // self._group, offset % self.width].ravel(), out=frame
            )
        return frames[order.reshape(positions.shape)]

    def grow(self, size: int) -> None:
        self.size = size

    def state_dict(self) -> dict[str, Any]:
        blocks = []
        for number, block in self._blocks.items():
            is_open = len(block.ends) <= self._block_length
            # A bytearray cannot grow while a view of it lives, so the open block is copied.
            data = np.frombuffer(bytearray(block.data) if is_open else block.data, np.uint8)
            arrays = {"data": data, "ends": np.array(block.ends), "keys": self._keys[number]}
            value = {"number": number, **{name: torch.from_numpy(part) for name, part in arrays.items()}}
            blocks.append(constant(f"{number}+{len(block.ends) - 1}", value))
        return {"size": self.size, "count": self.count, "blocks": blocks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.size, self.count = state["size"], state["count"]
        saved = [block["value"] for block in state["blocks"]]
        self._blocks = {each["number"]: _Block(each["data"].numpy().data, each["ends"].tolist()) for each in saved}
        self._keys = {each["number"]: each["keys"].numpy().copy() for each in saved}

    def _start_block(self, number: int, frames: np.ndarray) -> None:
        if number - 1 in self._blocks:
            full = self._blocks[number - 1]
            full.data = bytearray(full.data)  # gives back the room that it had reserved to grow into
        for old in [old for old in self._blocks if (old + 1) * self._block_length <= self.count - self.size]:
            del self._blocks[old], self._keys[old]
        self._blocks[number] = _Block()
        self._keys[number] = np.zeros((self._block_length // self._group, *frames.shape), np.uint8)
