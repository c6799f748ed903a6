"""The pieces of a self-predictive agent (SPR, arXiv 2007.05929). Latent states are flat vectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from all.nn.encoders import ImageEncoder
from all.nn.returns import Returns


def map_shape(encoder: ImageEncoder) -> torch.Size:
    """The height, width and channels of the features that it flattens."""
    layout = encoder.layout
    images = torch.zeros(1, layout.frames * layout.channels, layout.height, layout.width)
    return encoder.convolutions(images)[0].movedim(0, -1).shape


class Renormalize(nn.Module):
    """Stretches each latent state to span 0 to 1."""

    def forward(self, x: Tensor) -> Tensor:
        least, most = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
        return (x - least) / (most - least + 1e-5)


class Transition(nn.Module):
    """The next latent state, from one and a discrete action. Where `shape` is a feature map's height, width and
    channels, its two layers are convolutions."""

    def __init__(self, shape: Sequence[int], n_actions: int) -> None:
        super().__init__()
        self.shape, self.n_actions, width = tuple(shape), n_actions, shape[-1]
        first, second = (
            nn.Linear(inputs, width) if len(shape) == 1 else nn.Conv2d(inputs, width, 3, padding=1)
            for inputs in (width + n_actions, width)
        )
        self.layers, self.renormalize = nn.Sequential(first, nn.ReLU(), second, nn.ReLU()), Renormalize()

    def forward(self, latents: Tensor, actions: Tensor) -> Tensor:
        chosen = (actions[:, None, None] == torch.arange(self.n_actions, device=actions.device)).float()
        places = latents.unflatten(1, (math.prod(self.shape[:-1]), -1))
        both = torch.cat([places, chosen.expand(-1, places.shape[1], -1)], -1).reshape(
            len(places), *self.shape[:-1], -1
        )
        return self.renormalize(self.layers(both.movedim(-1, 1)).movedim(1, -1).flatten(1))


class ProjectedCritic(nn.Module):
    """A Q head on hidden `layers`, whose first, linear one also serves as the `projection` of latent states."""

    def __init__(self, layers: nn.Sequential, head: nn.Module) -> None:
        super().__init__()
        self.projection, self.activation, self.head = layers[0], layers[1:], head

    def forward(self, latents: Tensor) -> Returns:
        return Returns.stack([self.head(self.activation(self.projection(latents)))])
