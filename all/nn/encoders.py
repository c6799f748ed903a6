"""From any observation to one flat vector of features."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from all.core.spaces import choices, lowest
from all.core.tree import Tree, tree_at


@dataclasses.dataclass(frozen=True)
class ImageLayout:
    """How a leaf of the observation holds `frames` stacked images."""

    frames: int
    channels: int
    height: int
    width: int
    channels_last: bool

    @classmethod
    def of(cls, leaf: Any, frames: int) -> "ImageLayout | None":
        """The layout of a stacked leaf space, or `None` if it holds no images."""
        if not isinstance(leaf, Box) or len(leaf.shape) not in (2, 3):
            return None
        shape = (leaf.shape[0] // frames, *leaf.shape[1:])
        if len(shape) == 2:
            return cls(frames, 1, *shape, False) if leaf.dtype == np.uint8 else None
        first, middle, last = shape
        # Channels are the shorter of the two outer axes.
        return cls(frames, last, first, middle, True) if last < first else cls(frames, first, middle, last, False)

    def to_images(self, x: Tensor) -> Tensor:
        """As (batch, frames · channels, height, width)."""
        if self.channels_last:
            x = x.reshape(-1, self.frames, self.height, self.width, self.channels).permute(0, 1, 4, 2, 3)
        return x.reshape(-1, self.frames * self.channels, self.height, self.width)

    def from_images(self, images: Tensor, shape: Sequence[int]) -> Tensor:
        if self.channels_last:
            images = images.unflatten(1, (self.frames, self.channels)).permute(0, 1, 3, 4, 2)
        return images.reshape(shape)


class Network(nn.Sequential):
    """Layers that start with an `Encoder`, and so take observations as they are: nested, bytes or integers."""

    takes_raw_observations = True


class Encoder(nn.Module):
    """Encodes each leaf of an observation with a module of its own, and joins the results."""

    def __init__(self, parts: dict[tuple[Any, ...], nn.Module]) -> None:
        super().__init__()
        self.paths, self.parts = list(parts), nn.ModuleList(parts.values())

    def forward(self, observation: Tree) -> Tensor:
        features = [part(tree_at(observation, path)) for path, part in zip(self.paths, self.parts, strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, -1)


class VectorEncoder(nn.Module):
    def __init__(self, scaler: nn.Module) -> None:
        super().__init__()
        self.scaler = scaler

    def forward(self, x: Tensor) -> Tensor:
        return self.scaler(x.float()).reshape(x.shape[0], -1)


class OneHotEncoder(nn.Module):
    """For Discrete and MultiDiscrete leaves."""

    controls: Tensor
    values: Tensor

    def __init__(self, leaf: Any) -> None:
        super().__init__()
        pairs = [
            (control, start + choice)
            for control, (start, count) in enumerate(zip(lowest(leaf).flatten().tolist(), choices(leaf), strict=True))
            for choice in range(count)
        ]
        for name, column in zip(("controls", "values"), torch.tensor(pairs).T, strict=True):
            self.register_buffer(name, column.contiguous(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x.reshape(x.shape[0], -1)[:, self.controls] == self.values).float()


class ImageEncoder(nn.Module):
    def __init__(self, layout: ImageLayout, scaler: nn.Module, convolutions: nn.Module, bfloat16: bool) -> None:
        super().__init__()
        self.layout, self.scaler, self.in_bfloat16 = layout, scaler, bfloat16
        self.convolutions = convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        images = self.layout.to_images(self.scaler(x.float())).contiguous(memory_format=torch.channels_last)
        if self.in_bfloat16:
            with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
                maps = self.convolutions(images).float()
        else:
            maps = self.convolutions(images)
        return maps.permute(0, 2, 3, 1).flatten(1)  # in the order in which they lie, so nothing is copied
