from collections.abc import Sequence

import torch
from torch import Tensor, nn

from all.core.tree import Tree, tree_map
from all.nn.returns import Returns


class Torso(nn.Module):
    """An encoder, then layers. Continuous actions, if any, join between the two.

    Actions of shape (batch, N, D) give batch · N rows, from one encoding of each observation.
    """

    takes_raw_observations = True

    def __init__(self, encoder: nn.Module, layers: nn.Module) -> None:
        super().__init__()
        self.encoder, self.layers = encoder, layers

    def forward(self, observation: Tree, actions: Tensor | None = None) -> Tensor:
        features = self.encoder(observation)
        return self.layers(features if actions is None else beside(features, actions))


class Critics(nn.Module):
    """An ensemble of Q heads, each on a torso of its own or all on one. The critics are the first axis."""

    takes_raw_observations = True

    def __init__(self, torsos: Sequence[nn.Module], heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.torsos, self.heads = nn.ModuleList(torsos), nn.ModuleList(heads)

    def forward(self, observation: Tree, actions: Tensor | None = None) -> Returns:
        if len(self.torsos) == (n := len(self.heads)):
            features = [torso(observation, actions) for torso in self.torsos]
        else:
            # The heads' losses are summed, so a shared torso gets the mean of their gradients. Actions get all of it.
            actions = None if actions is None else actions.detach().lerp(actions, n)
            features = [tree_map(lambda x: x.detach().lerp(x, 1 / n), self.torsos[0](observation, actions))] * n
        return Returns.stack([head(x) for head, x in zip(self.heads, features, strict=True)])


def beside(features: Tensor, vectors: Tensor) -> Tensor:
    """Each row's features joined to its vector, or to each of its N. A batch of one gives every row the same N."""
    if vectors.ndim == 2:
        return torch.cat([features, vectors], -1)
    repeated = features.unsqueeze(1).expand(-1, vectors.shape[1], -1)
    return torch.cat([repeated, vectors.expand(features.shape[0], -1, -1)], -1).flatten(0, 1)
