"""A simulator that draws from a global generator gets a state of that generator to itself."""

import random
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch

from all.environments.habits import Habits


class _OwnRandomness(gymnasium.Wrapper):
    """While it runs, a global generator is its own. That follows its seeds, and no other copy disturbs it."""

    def __init__(
        self, env: gymnasium.Env, seed: Callable[[int], object], swap: Callable[[Any], Any], state: Any
    ) -> None:
        super().__init__(env)
        self._seed, self._swap, self._state = seed, swap, state

    def reset(self, **options: Any) -> Any:
        return self._alone(self._reset, options)

    def step(self, action: Any) -> Any:
        return self._alone(self.env.step, action)

    def _reset(self, options: dict[str, Any]) -> Any:
        if options.get("seed") is not None:
            self._seed(options["seed"])
        return self.env.reset(**options)

    def _alone(self, function: Callable[[Any], Any], argument: Any) -> Any:
        outside = self._swap(self._state)
        try:
            return function(argument)
        finally:
            self._state = self._swap(outside)


def with_own_randomness(env: gymnasium.Env, habits: Habits) -> gymnasium.Env:
    if "numpy" in habits.global_generators:
        env = _OwnRandomness(env, np.random.seed, swap_numpy, np.random.MT19937(0))
    if "torch" in habits.global_generators:
        env = _OwnRandomness(env, torch.default_generator.manual_seed, _swap_torch, torch.Generator().get_state())
    if "python" in habits.global_generators:
        env = _OwnRandomness(env, random.seed, swap_python, random.Random(0).getstate())
    return env


def swap_numpy(new: np.random.BitGenerator) -> np.random.BitGenerator:
    old = np.random.get_bit_generator()  # type: ignore[attr-defined]
    np.random.set_bit_generator(new)  # type: ignore[attr-defined]
    return old


def _swap_torch(new: torch.Tensor) -> torch.Tensor:
    old = torch.get_rng_state()
    torch.set_rng_state(new)
    return old


def swap_python(new: tuple[Any, ...]) -> tuple[Any, ...]:
    old = random.getstate()
    random.setstate(new)
    return old
