"""The kit from which agents build their parts, and the groups of hyperparameters that it reads."""

from all.parts.actors import ActorCriticSettings, GaussianSettings, TemperatureSettings
from all.parts.critics import (
    ActorSettings,
    CriticSettings,
    DeepQSettings,
    DuelingSettings,
    OwnCriticSettings,
    TargetSettings,
)
from all.parts.exploration import ExplorationSettings, FixedExplorationSettings, NoiseSettings
from all.parts.kit import Kit
from all.parts.memories import ReplaySettings, RolloutSettings
from all.parts.networks import CriticOnlySettings
from all.parts.offline import ConstraintSettings, VAESettings

__all__ = [
    "ActorCriticSettings",
    "ActorSettings",
    "ConstraintSettings",
    "CriticOnlySettings",
    "CriticSettings",
    "DeepQSettings",
    "DuelingSettings",
    "ExplorationSettings",
    "FixedExplorationSettings",
    "GaussianSettings",
    "Kit",
    "NoiseSettings",
    "OwnCriticSettings",
    "ReplaySettings",
    "RolloutSettings",
    "TargetSettings",
    "TemperatureSettings",
    "VAESettings",
]
