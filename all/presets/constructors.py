"""Whole networks from a user's `model_constructor` functions, in the shapes of autonomous-learning-library 0.9."""

import inspect
from dataclasses import dataclass
from typing import Any

from gymnasium import Space
from torch import nn

from all.core import InputError
from all.core.imports import import_object


@dataclass(frozen=True)
class Spaces:
    """What a constructor gets as `env`, so that loading a policy builds no environment."""

    state_space: Space
    action_space: Space

    @property
    def observation_space(self) -> Space:
        return self.state_space


def construct(constructor: Any, env: Spaces, **offered: Any) -> nn.Module:
    """It gets `env` if it has a required argument, and those of `offered` that it names."""
    constructor = import_object(constructor)
    parameters = inspect.signature(constructor).parameters
    first = next(iter(parameters.values()), None)
    arguments = [env] if first and (first.default is first.empty or first.name == "env") else []
    model = constructor(*arguments, **{name: value for name, value in offered.items() if name in parameters})
    if not isinstance(model, nn.Module):
        raise InputError(f"a model_constructor must give a torch.nn.Module, but gave {model!r:.60}")
    return model
