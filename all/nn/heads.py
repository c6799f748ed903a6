"""Q heads: each turns features (batch, F) into `Returns` of shape (batch, actions, K).

A set's features are a pair: its items' (batch, items, F), and its own.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from all.core.tree import Tree, tree_leaves, tree_like, tree_map
from all.functional.losses import fraction_gradient, squared_error
from all.nn.layers import Exploring
from all.nn.returns import CategoricalReturns, Criterion, MeanReturns, QuantileReturns, Returns

# Given K, builds the layers from features to K numbers for each action, flat.
Outputs = Callable[[int], nn.Module]
COSINES = 64


class MeanHead(nn.Module):
    def __init__(self, outputs: Outputs, criterion: Criterion = squared_error) -> None:
        super().__init__()
        self.outputs, self.criterion = outputs(1), criterion

    def forward(self, features: Tensor) -> Returns:
        return MeanReturns.around(self.outputs(features), self.criterion)


class CategoricalHead(nn.Module):
    """C51 (arXiv 1707.06887)."""

    atoms: Tensor

    def __init__(self, outputs: Outputs, n_atoms: int, v_min: float, v_max: float) -> None:
        super().__init__()
        self.outputs = outputs(n_atoms)
        self.register_buffer("atoms", torch.linspace(v_min, v_max, n_atoms), persistent=False)

    def forward(self, features: Tensor) -> Returns:
        log_weights = self.outputs(features).unflatten(-1, (-1, len(self.atoms))).log_softmax(-1)
        return CategoricalReturns(self.atoms.expand_as(log_weights), log_weights.exp(), log_weights)


class QuantileHead(nn.Module):
    """Quantile regression at fixed fractions (arXiv 1710.10044)."""

    def __init__(self, outputs: Outputs, n_quantiles: int) -> None:
        super().__init__()
        self.outputs, self.n_quantiles = outputs(n_quantiles), n_quantiles

    def forward(self, features: Tensor) -> Returns:
        values = self.outputs(features).unflatten(-1, (-1, self.n_quantiles))
        return _equally_likely(values, _midpoints(self.n_quantiles, values))


class _QuantileFunction(nn.Module):
    """Z(τ): each fraction is embedded by cosines and multiplied into the features."""

    def __init__(self, outputs: Outputs, n_features: int | tuple[int, int], n_quantiles: int) -> None:
        super().__init__()
        self.outputs, self.n_quantiles = outputs(1), n_quantiles
        self.widths = tree_leaves(n_features)
        self.embedding = nn.Linear(COSINES, sum(self.widths))

    def at(self, features: Tree, fractions: Tensor) -> Tensor:
        angles = fractions.unsqueeze(-1) * (math.pi * torch.arange(COSINES, device=fractions.device))
        factors = tree_like(features, self.embedding(angles.cos()).relu().split(self.widths, -1))

        def mixed(x: Tensor, factor: Tensor) -> Tensor:
            return (x.unsqueeze(1) * (factor if x.ndim == 2 else factor.unsqueeze(2))).flatten(0, 1)

        return self.outputs(tree_map(mixed, features, factors)).unflatten(0, (-1, fractions.shape[1])).transpose(1, 2)


class ImplicitQuantileHead(_QuantileFunction, Exploring):
    """IQN (arXiv 1806.06923). Evaluation uses evenly spaced fractions, so that greedy actions repeat."""

    def forward(self, features: Tree) -> Returns:
        whole = tree_leaves(features)[-1]
        if self.training:
            fractions = torch.rand(len(whole), self.n_quantiles, device=whole.device)
        else:
            fractions = _midpoints(self.n_quantiles, whole).unsqueeze(0)
        return _equally_likely(self.at(features, fractions), fractions.unsqueeze(1))


class FractionHead(_QuantileFunction):
    """FQF (arXiv 1911.02140): the fractions are learned, by a layer with its own, much lower, learning rate."""

    def __init__(self, outputs: Outputs, n_features: int | tuple[int, int], n_quantiles: int) -> None:
        super().__init__(outputs, n_features, n_quantiles)
        self.proposal = nn.Linear(self.widths[-1], n_quantiles)
        nn.init.xavier_uniform_(self.proposal.weight, gain=0.01)
        nn.init.zeros_(self.proposal.bias)

    def forward(self, features: Tree) -> Returns:
        widths = self.proposal(tree_leaves(features)[-1].detach()).softmax(-1)
        fractions = widths.cumsum(-1)
        midpoints = (fractions - widths / 2).detach()
        values = self.at(features, midpoints)
        fraction_loss = None
        if torch.is_grad_enabled():
            inner = fractions[:, :-1]
            with torch.no_grad():
                gradient = fraction_gradient(self.at(features, inner), values)
            fraction_loss = (gradient * (inner - inner.detach()).unsqueeze(1)).sum(-1, keepdim=True)
        widths, midpoints = (x.detach().unsqueeze(1).expand_as(values) for x in (widths, midpoints))
        return QuantileReturns(values, widths, midpoints, fraction_loss)


def _midpoints(n: int, like: Tensor) -> Tensor:
    return (torch.arange(n, device=like.device) + 0.5) / n


def _equally_likely(values: Tensor, fractions: Tensor) -> Returns:
    return QuantileReturns(values, torch.full_like(values, 1 / values.shape[-1]), fractions.expand_as(values))
