"""Bodies that work on images. `FrameStack` takes any observation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.bodies.body import BatchBody
from all.core import State, StateArray
from all.core.tree import Tree, tree_map


class FrameStack(BatchBody):
    """The last `size` observations, oldest first, joined along their first axis. An episode's first one fills all."""

    saved = ("_stack", "_ended")

    def __init__(self, agent: Any, size: int = 4, lazy: bool = False) -> None:
        """`lazy` changes nothing: replay always keeps each frame once."""
        if size < 1:
            raise ValueError(f"a stack needs at least one frame, not {size}")
        self.size = size
        super().__init__(agent)

    def clear(self) -> None:
        self._stack: Tree = None
        self._ended: Any = None

    def process_batch(self, states: StateArray) -> StateArray:
        frames = tree_map(lambda leaf: leaf if leaf.ndim > 1 else leaf.unsqueeze(1), states.observation)
        self._stack = (
            tree_map(self._filled, frames) if self._stack is None else tree_map(self._push, self._stack, frames)
        )
        self._ended = states.done
        return State.wrap({**dict(states.items()), "observation": self._stack}, states.shape, self.size)

    def _filled(self, frames: Tensor) -> Tensor:
        return torch.cat([frames] * self.size, 1)

    def _push(self, stack: Tensor, frames: Tensor) -> Tensor:
        stack = torch.cat([stack[:, frames.shape[1] :], frames], 1)
        if any(self._ended.tolist()):
            stack[self._ended] = self._filled(frames[self._ended])
        return stack


class Deflicker(BatchBody):
    """The pixelwise maximum of each raw frame and the one before, since some games draw sprites on alternate frames."""

    saved = ("_previous", "_ended")

    def clear(self) -> None:
        self._previous: Any = None
        self._ended: Any = None

    def process_batch(self, states: StateArray) -> StateArray:
        frames = states.observation
        pooled = frames
        if self._previous is not None:
            pooled = torch.maximum(frames, self._previous)
            if any(self._ended.tolist()):
                pooled[self._ended] = frames[self._ended]
        self._previous, self._ended = frames, states.done
        return states.update("observation", pooled)


class Resize(BatchBody):
    """Turns height×width×3 colour frames, or height×width grey ones, into grey 1×height×width frames of `size`.

    `cheap` takes the channels' mean at every second pixel instead: 210×160×3 becomes 1×105×80.
    """

    def __init__(self, agent: Any, size: tuple[int, int] = (84, 84), cheap: bool = False) -> None:
        self.size, self.cheap = size, cheap
        super().__init__(agent)

    def process_batch(self, states: StateArray) -> StateArray:
        frames = states.observation
        if frames.ndim != 3 and (frames.ndim != 4 or frames.shape[-1] != 3):
            raise ValueError(f"Resize takes height×width or height×width×3 frames, not {tuple(frames.shape[1:])}")
        small = np.stack([self._shrunk(frame) for frame in frames.numpy(force=True)])
        return states.update("observation", torch.from_numpy(small).unsqueeze(1).to(frames.device))

    def _shrunk(self, frame: np.ndarray) -> np.ndarray:
        import cv2

        if self.cheap:
            return np.atleast_3d(frame[::2, ::2]).mean(-1).astype(frame.dtype)
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.ndim == 3 else frame
        return cv2.resize(grey, self.size[::-1], interpolation=cv2.INTER_AREA)
