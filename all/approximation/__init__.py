"""A network with its optimizer and its target."""

from all.approximation.approximation import Approximation, optimize
from all.approximation.features import FeatureNetwork, Identity
from all.approximation.targets import FixedTarget, PolyakTarget, TargetNetwork, TrivialTarget
from all.approximation.temperature import Temperature
from all.approximation.values import QContinuous, QDist, QNetwork, VNetwork

__all__ = [
    "Approximation",
    "FeatureNetwork",
    "FixedTarget",
    "Identity",
    "PolyakTarget",
    "QContinuous",
    "QDist",
    "QNetwork",
    "TargetNetwork",
    "Temperature",
    "TrivialTarget",
    "VNetwork",
    "optimize",
]
