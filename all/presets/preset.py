"""A user's own preset, in the shape of autonomous-learning-library 0.9."""

from abc import ABC, abstractmethod
from typing import Any

from all.core import InputError


class Preset(ABC):
    """Holds models, and builds the agents that train and test them. Its constructor takes `env, name, device` and the
    hyperparameters. Its agents get one `State` at a time."""

    def __init__(self, name: str, device: Any, hyperparameters: dict[str, Any]) -> None:
        self.name, self.device, self.hyperparameters = name, device, hyperparameters

    @abstractmethod
    def agent(self, logger: Any = None, train_steps: float = float("inf")) -> Any:
        """An agent that trains the models."""

    @abstractmethod
    def test_agent(self) -> Any:
        """An agent that acts with the models, and changes nothing."""

    def save(self, filename: Any) -> None:
        raise InputError("presets are not pickled: all.train saves a run's weights, and all.load opens them")


class ParallelPreset(Preset):
    """Its training agent gets a `StateArray` of `n_envs` environments."""

    @property
    def n_envs(self) -> int:
        return self.hyperparameters["n_envs"]

    def parallel_test_agent(self) -> Any:
        """As `test_agent`, for a `StateArray`. Runs test with `test_agent` alone."""
        return self.test_agent()
