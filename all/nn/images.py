"""Convolutional encoders. Each takes float images (batch, channels, height, width) and gives feature maps."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from all.nn.layers import ChannelNorm


def convolutions(layers: Sequence[tuple[int, int, int, int]], channels: int, norm: bool) -> nn.Sequential:
    """A plain stack, from each layer's filters, kernel size, stride and padding."""
    stack = nn.Sequential()
    for filters, kernel, stride, padding in layers:
        stack.append(nn.Conv2d(channels, filters, kernel, stride, padding))
        stack.extend([ChannelNorm(filters), nn.ReLU()] if norm else [nn.ReLU()])
        channels = filters
    return stack


class Contrast(nn.Module):
    """An image's mean channel, less its brightness, and the magnified differences between its channels.

    In a stack of frames those are what moves, which is often a few pixels on a bright background. Unlike statistics of
    each pixel, this commutes with a shift.
    """

    def forward(self, images: Tensor) -> Tensor:
        x = images.flatten(2)  # compiled, this takes half the time
        still = x.mean(1, keepdim=True)
        both = torch.cat([3 * (still - still.mean(2, keepdim=True)), 8 * (x[:, 1:] - x[:, :-1])], 1)
        return both.view_as(images).contiguous(memory_format=torch.channels_last)


def lean(channels: int, norm: bool) -> nn.Module:
    """On 48×48 frames, a third of the work that the Nature network does on 84×84."""
    return convolutions([(32, 6, 3, 0), (64, 3, 2, 0), (32, 3, 1, 0)], channels, norm).insert(0, Contrast())


def pad_to_edges(stack: nn.Module, sides: Sequence[int]) -> None:
    """Pads each layer of a plain stack whose strides would stop short of the last rows or columns."""
    for layer in stack.children():
        if isinstance(layer, nn.Conv2d) and (stride := layer.stride[0]) > 1:
            kernel = layer.kernel_size[0]
            layer.padding = pads = tuple(((kernel - side) % stride + 1) // 2 for side in sides)
            sides = [(side + 2 * pad - kernel) // stride + 1 for side, pad in zip(sides, pads, strict=True)]


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu())


def impala(channels: int, norm: bool, width: int = 1) -> nn.Module:
    """IMPALA's deep network (arXiv 1802.01561, figure 3)."""
    stack = nn.Sequential()
    for filters in (16 * width, 32 * width, 32 * width):
        block = nn.Sequential(nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, padding=1))
        if norm:
            block.append(ChannelNorm(filters))
        stack.append(block.extend([Residual(filters), Residual(filters)]))
        channels = filters
    return stack.append(nn.ReLU())


class HadamaxBlock(nn.Module):
    """The product of two normalized convolutions, max-pooled."""

    def __init__(self, channels: int, filters: int, kernel: int, pool: nn.Module) -> None:
        super().__init__()
        self.padding = ((kernel - 1) // 2, kernel // 2) * 2
        self.left, self.right = (
            nn.Sequential(nn.Conv2d(channels, filters, kernel), ChannelNorm(filters), nn.GELU()) for _ in range(2)
        )
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(x, self.padding)
        return self.pool(self.left(x) * self.right(x))


def hadamax(channels: int, norm: bool) -> nn.Module:
    """The Hadamax encoder (arXiv 2505.15345), which always normalizes."""
    return nn.Sequential(
        HadamaxBlock(channels, 32, 8, nn.MaxPool2d(4, ceil_mode=True)),
        HadamaxBlock(32, 64, 4, nn.MaxPool2d(2, ceil_mode=True)),
        HadamaxBlock(64, 64, 3, nn.MaxPool2d(3, 1, padding=1)),
    )


# Each with the least height and width that it takes.
IMAGE_ENCODERS: dict[str, tuple[Callable[[int, bool], nn.Module], int]] = {
    "nature": (partial(convolutions, [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]), 36),  # Mnih et al., 2015
    "small": (partial(convolutions, [(16, 4, 2, 0), (32, 4, 2, 0), (32, 3, 2, 0)]), 18),
    "shallow": (partial(convolutions, [(32, 6, 4, 0), (32, 4, 2, 0)]), 18),  # under two thirds of small's work
    "lean": (lean, 24),
    "tiny": (partial(convolutions, [(16, 3, 1, 1)]), 1),
    "impala": (impala, 1),
    "impala4": (partial(impala, width=4), 1),  # BBF's
    "hadamax": (hadamax, 4),
}
