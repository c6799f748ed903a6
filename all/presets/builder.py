"""Builds a user's own preset, in the shape of autonomous-learning-library 0.9."""

import copy
from collections.abc import Mapping
from typing import Any, Self

from all.core import InputError
from all.core.errors import choose


class PresetBuilder:
    """Each method gives a new builder. `build` calls `constructor(env, name, device, **hyperparameters)`."""

    def __init__(
        self,
        default_name: str,
        default_hyperparameters: Mapping[str, Any],
        constructor: Any,
        device: Any = "cpu",
        env: Any = None,
        hyperparameters: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        self.default_name, self.default_hyperparameters = default_name, dict(default_hyperparameters)
        self.constructor = constructor
        self.chosen = {"env": env, "name": name or default_name, "device": device}
        self.values = self._overridden(self.default_hyperparameters, hyperparameters or {})

    def device(self, device: Any) -> Self:
        return self._with(self.values, device=device)

    def env(self, env: Any) -> Self:
        return self._with(self.values, env=env)

    def name(self, name: str) -> Self:
        return self._with(self.values, name=name)

    def hyperparameters(self, **hyperparameters: Any) -> Self:
        return self._with(self._overridden(self.values, hyperparameters))

    def build(self) -> Any:
        if self.chosen["env"] is None:
            raise InputError("a preset needs an environment: call env(...) before build()")
        return self.constructor(*self.chosen.values(), **self.values)

    def _with(self, values: dict[str, Any], **chosen: Any) -> Self:
        other = copy.copy(self)
        other.values, other.chosen = values, {**self.chosen, **chosen}
        return other

    @staticmethod
    def _overridden(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        return values | {choose("hyperparameter", name, values): value for name, value in changes.items()}


ParallelPresetBuilder = PresetBuilder
