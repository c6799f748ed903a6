"""Statistics over the last axis that ignore samples of weight 0."""

from torch import Tensor


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Σ w·x / Σ w, and 0 where every weight is 0."""
    if values.shape[-1:] != weights.shape[-1:]:
        raise ValueError(f"values of shape {tuple(values.shape)} do not match weights of {tuple(weights.shape)}")
    return (values * weights).sum(-1) / weights.sum(-1).clamp(min=1e-12)


def normalize(values: Tensor, weights: Tensor) -> Tensor:
    """`values` with weighted mean 0 and standard deviation 1."""
    centred = values - weighted_mean(values, weights).unsqueeze(-1)
    return centred / (weighted_mean(centred.square(), weights).sqrt().unsqueeze(-1) + 1e-8)


def unit_scaled(values: Tensor, weights: Tensor) -> Tensor:
    """`values` with a weighted mean square of 1. Unlike `normalize`, it keeps their signs."""
    return values / (weighted_mean(values.square(), weights).sqrt().unsqueeze(-1) + 1e-8)
