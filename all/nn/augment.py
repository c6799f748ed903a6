"""Data augmentation (DrQ, arXiv 2004.13649). Each keeps the shape, draws for each sample, and is off in eval mode."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Augmentation(nn.Module):
    """`for_images` ones take (batch, channels, height, width) with values from 0 to `white`."""

    for_images = True

    def __init__(self, white: float = 255.0) -> None:
        super().__init__()
        self.white = white

    def forward(self, x: Tensor) -> Tensor:
        return self.augment(x) if self.training else x

    def augment(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class RandomShift(Augmentation):
    """Pads by repeating the edge, then crops at a random place."""

    def __init__(self, pad: int = 4, white: float = 255.0) -> None:
        super().__init__(white)
        self.pad = pad

    def augment(self, x: Tensor) -> Tensor:
        pad, (height, width) = self.pad, x.shape[2:]
        top, left = (_uniform(x, 0, 2 * pad + 1).long().clamp(max=2 * pad).flatten() for _ in range(2))
        for axis in (2, 3):
            x = torch.cat([x.narrow(axis, 0, 1)] * pad + [x] + [x.narrow(axis, -1, 1)] * pad, axis)
        # Whole crops are picked, so that a compiler copies rows, and does not look up each pixel.
        return x.unfold(2, height, 1).unfold(3, width, 1)[torch.arange(len(x), device=x.device), :, top, left]


class Cutout(Augmentation):
    """Blacks out a rectangle, of up to a third of each side, in half of the images."""

    def augment(self, x: Tensor) -> Tensor:
        inside = _uniform(x, 0, 1) < 0.5
        for axis in (2, 3):
            size = x.shape[axis]
            inside = inside & ((_coordinates(x, axis) - _uniform(x, 0, size)).abs() <= _uniform(x, size / 20, size / 6))
        return x * ~inside


class HorizontalFlip(Augmentation):
    axis = 3

    def augment(self, x: Tensor) -> Tensor:
        return torch.where(_uniform(x, 0, 1) < 0.5, x.flip(self.axis), x)


class VerticalFlip(HorizontalFlip):
    axis = 2


class Rotation(Augmentation):
    """By up to five degrees either way."""

    def augment(self, x: Tensor) -> Tensor:
        angles = _uniform(x, -math.radians(5), math.radians(5)).squeeze(1)
        rows, columns = (_coordinates(x, axis).squeeze(1) - (x.shape[axis] - 1) / 2 for axis in (2, 3))
        across = (columns * angles.cos() - rows * angles.sin()) * 2 / x.shape[3]
        down = (columns * angles.sin() + rows * angles.cos()) * 2 / x.shape[2]
        grid = torch.stack([across, down], -1)
        return functional.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)


class ColourJitter(Augmentation):
    """Brightness, contrast and, where the channels come in threes, saturation, each scaled by 0.6 to 1.4."""

    def augment(self, x: Tensor) -> Tensor:
        x = x * _uniform(x, 0.6, 1.4)
        x = torch.lerp(x.mean((1, 2, 3), keepdim=True), x, _uniform(x, 0.6, 1.4))
        if x.shape[1] % 3 == 0:
            colours = x.unflatten(1, (-1, 3))
            x = torch.lerp(colours.mean(2, keepdim=True), colours, _uniform(colours, 0.6, 1.4)).flatten(1, 2)
        return x.clamp(0, self.white)


class Intensity(Augmentation):
    def augment(self, x: Tensor) -> Tensor:
        return x * (1 + 0.1 * torch.randn(len(x), 1, 1, 1, device=x.device).clamp(-2, 2))


class Jitter(Augmentation):
    """BBF's, for any size: a shift that is up to 4 pixels in 84, and 5% of noise in the intensity."""

    def augment(self, x: Tensor) -> Tensor:
        x = RandomShift(round(min(x.shape[2:]) * 4 / 84)).augment(x)
        return x * (1 + 0.05 * torch.randn(len(x), 1, 1, 1, device=x.device).clamp(-2, 2))


class Amplitude(Augmentation):
    """Multiplies each vector by U(0.8, 1.2)."""

    for_images = False

    def augment(self, x: Tensor) -> Tensor:
        return x * _uniform(x, 0.8, 1.2)


class ElementAmplitude(Amplitude):
    """Multiplies each element by its own U(0.8, 1.2)."""

    def augment(self, x: Tensor) -> Tensor:
        return x * (0.8 + 0.4 * torch.rand(x.shape, device=x.device))


AUGMENTATIONS: dict[str, type[Augmentation]] = {
    "shift": RandomShift,
    "cutout": Cutout,
    "horizontal-flip": HorizontalFlip,
    "vertical-flip": VerticalFlip,
    "rotation": Rotation,
    "colour-jitter": ColourJitter,
    "intensity": Intensity,
    "jitter": Jitter,
    "amplitude": Amplitude,
    "element-amplitude": ElementAmplitude,
}


def _uniform(x: Tensor, low: float, high: float) -> Tensor:
    """One draw for each sample, shaped to broadcast over `x`."""
    return low + (high - low) * torch.rand(len(x), *[1] * (x.ndim - 1), device=x.device)


def _coordinates(x: Tensor, axis: int) -> Tensor:
    return torch.arange(x.shape[axis], device=x.device).view([-1 if other == axis else 1 for other in range(4)])
