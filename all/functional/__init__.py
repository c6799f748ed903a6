"""The mathematics, as pure functions of tensors. Losses come back unreduced: callers apply weights."""

from all.functional.losses import (
    clipped_surrogate,
    expectile_loss,
    huber,
    mmd,
    project,
    quantile_huber,
    squared_error,
)
from all.functional.returns import gae, n_step_returns
from all.functional.statistics import normalize, weighted_mean

__all__ = [
    "clipped_surrogate",
    "expectile_loss",
    "gae",
    "huber",
    "mmd",
    "n_step_returns",
    "normalize",
    "project",
    "quantile_huber",
    "squared_error",
    "weighted_mean",
]
