"""torch's layers, and those that reinforcement learning adds: `from all import nn` serves for both."""

from typing import Any

import torch.nn

from all.nn.augment import RandomShift
from all.nn.layers import (
    CategoricalDueling,
    Dueling,
    Linear0,
    NoisyFactorizedLinear,
    NoisyLinear,
    RLNetwork,
    Scale,
    TanhActionBound,
)
from all.nn.returns import Returns
from all.nn.scaler import Scaler

__all__ = [
    "CategoricalDueling",
    "Dueling",
    "Linear0",
    "NoisyFactorizedLinear",
    "NoisyLinear",
    "RLNetwork",
    "RandomShift",
    "Returns",
    "Scale",
    "Scaler",
    "TanhActionBound",
]


def __getattr__(name: str) -> Any:
    return getattr(torch.nn, name)
