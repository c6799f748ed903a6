from typing import Literal

import torch
from torch import Tensor

from all.functional.shapes import require_same_shape


def squared_error(predictions: Tensor, targets: Tensor) -> Tensor:
    require_same_shape(predictions=predictions, targets=targets)
    return (targets - predictions).square()


def half_squared_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """`huber` with no threshold."""
    return 0.5 * squared_error(predictions, targets)


def huber(predictions: Tensor, targets: Tensor) -> Tensor:
    """u²/2 within ±1, and |u| − 1/2 beyond, where u is the error."""
    require_same_shape(predictions=predictions, targets=targets)
    return _huber(targets - predictions)


def expectile_loss(predictions: Tensor, targets: Tensor, expectile: float) -> Tensor:
    """|τ − 1[u < 0]|·u², whose minimum is the targets' τ-expectile (arXiv 2110.06169, section 4.1)."""
    return torch.where(targets < predictions, 1 - expectile, expectile) * squared_error(predictions, targets)


def mmd(x: Tensor, y: Tensor, kernel: Literal["laplacian", "gaussian"], width: float) -> Tensor:
    """The maximum mean discrepancy between samples (..., N, D) and (..., M, D) (arXiv 1906.00949, section 5).

    The kernel is exp(−‖d‖₁/2σ) or exp(−‖d‖²/2σ), where σ is `width`.
    """

    def similarity(a: Tensor, b: Tensor) -> Tensor:
        differences = a.unsqueeze(-2) - b.unsqueeze(-3)
        distances = (differences.abs() if kernel == "laplacian" else differences.square()).sum(-1)
        return torch.expm1(-distances / (2 * width)).mean((-2, -1))  # less 1, which cancels, to keep the digits

    # The root's slope is infinite at 0.
    return (similarity(x, x) + similarity(y, y) - 2 * similarity(x, y)).clamp(min=1e-8).sqrt()


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip: float | Tensor) -> Tensor:
    """PPO's objective as a loss (arXiv 1707.06347, equation 7)."""
    require_same_shape(ratios=ratios, advantages=advantages)
    return -torch.minimum(ratios * advantages, torch.clamp(ratios, 1 - clip, 1 + clip) * advantages)  # type: ignore[arg-type]


def quantile_huber(
    predictions: Tensor, fractions: Tensor, targets: Tensor, target_weights: Tensor | None = None
) -> Tensor:
    """|τ − 1[u < 0]|·Huber(u), summed over N predictions and averaged over M targets (arXiv 1710.10044).

    `predictions` and `fractions` are (..., N); `targets` and their weights, which sum to 1, are (..., M).
    """
    require_same_shape(predictions=predictions[..., 0], targets=targets[..., 0])
    errors = targets.unsqueeze(-2) - predictions.unsqueeze(-1)
    fractions = fractions.unsqueeze(-1)
    losses = torch.where(errors < 0, 1 - fractions, fractions) * _huber(errors)
    return (losses.mean(-1) if target_weights is None else (losses * target_weights.unsqueeze(-2)).sum(-1)).sum(-1)


def project(probabilities: Tensor, support: Tensor, atoms: Tensor) -> Tensor:
    """Move the mass at each point of `support` to its two nearest, evenly spaced `atoms` (arXiv 1707.06887, eq. 7)."""
    spacing = (atoms[-1] - atoms[0]) / (len(atoms) - 1)
    places = ((support - atoms[0]) / spacing).clamp(0, len(atoms) - 1)
    below = places.floor().nan_to_num().clamp(max=len(atoms) - 2)
    upper = probabilities * (places - below)
    index, lower = below.long().expand_as(upper), probabilities - upper
    projected = upper.new_zeros((*upper.shape[:-1], len(atoms)))
    return projected.scatter_add(-1, torch.cat([index, index + 1], -1), torch.cat([lower, upper], -1))


def fraction_gradient(at_fractions: Tensor, at_midpoints: Tensor) -> Tensor:
    """∂W₁/∂τ_i = 2·Q(τ_i) − Q(τ̂_i) − Q(τ̂_{i−1}), for the N − 1 inner fractions (arXiv 1911.02140, proposition 1)."""
    require_same_shape(at_fractions=at_fractions, between_midpoints=at_midpoints[..., 1:])
    return 2 * at_fractions - at_midpoints[..., 1:] - at_midpoints[..., :-1]


def _huber(errors: Tensor) -> Tensor:
    clipped = errors.detach().clamp(-1, 1)  # the derivative, so that the backward pass is one product
    return clipped * (errors - 0.5 * clipped)
