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
from all.nn.recurrent import Recurrent, Segments, Window
from all.nn.returns import Returns
from all.nn.scaler import Scaler
from all.nn.serializer import BoxSerializer
from all.nn.transformers import GTrXL

__all__ = [
    "BoxSerializer",
    "CategoricalDueling",
    "Dueling",
    "GTrXL",
    "Linear0",
    "NoisyFactorizedLinear",
    "NoisyLinear",
    "RLNetwork",
    "RandomShift",
    "Recurrent",
    "Returns",
    "Scale",
    "Scaler",
    "Segments",
    "TanhActionBound",
    "Window",
]


def __getattr__(name: str) -> Any:
    return getattr(torch.nn, name)
