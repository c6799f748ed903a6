from collections.abc import Sequence

import torch
from torch import Tensor, nn

from all.core.tree import Tree
from all.nn.returns import Returns


class Torso(nn.Module):
    """An encoder, then layers. Continuous actions, if any, join between the two."""

    def __init__(self, encoder: nn.Module, layers: nn.Module) -> None:
        super().__init__()
        self.encoder, self.layers = encoder, layers

    def forward(self, observation: Tree, actions: Tensor | None = None) -> Tensor:
        features = self.encoder(observation)
        return self.layers(features if actions is None else torch.cat([features, actions], -1))


class Critics(nn.Module):
    """An ensemble of Q heads, each on a torso of its own or all on one. The critics are the first axis."""

    takes_raw_observations = True

    def __init__(self, torsos: Sequence[nn.Module], heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.torsos, self.heads = nn.ModuleList(torsos), nn.ModuleList(heads)

    def forward(self, observation: Tree, actions: Tensor | None = None) -> Returns:
        features = [torso(observation, actions) for torso in self.torsos]
        if len(features) < len(self.heads):
            # The heads' losses are summed, so a shared torso gets the mean of their gradients.
            shared = features[0]
            features = [shared.detach().lerp(shared, 1 / len(self.heads))] * len(self.heads)
        return Returns.stack([head(x) for head, x in zip(self.heads, features, strict=True)])
