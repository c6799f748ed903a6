"""Gaussian policies that draw several actions in each state, from noise (batch, N, D) that the caller supplies.

Log-probabilities are those of the action scaled to ±1.
"""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation import Approximation
from all.core import State
from all.core.state import Device
from all.nn import RLNetwork
from all.nn.layers import ActionRange
from all.policies.distributions import Gaussian, squashed_draw
from all.policies.soft import LOG_DEVIATION_RANGE


def fresh_noise(states: State, n: int, size: int) -> Tensor:
    return torch.randn((states.shape[0], n, size), device=states.device)


def fixed_noise(n: int, size: int, device: Device) -> Tensor:
    """The same `n` draws for every state, so that an agent that acts on the best of several draws repeats itself.

    They are zero, then pairs of opposites, so even a few lean to neither side.
    """
    draws = np.random.RandomState(0).standard_normal((n, size))  # the one generator whose stream NumPy keeps for good
    paired = np.concatenate([np.zeros((n % 2, size)), np.stack([draws, -draws], 1).reshape(-1, size)])
    return torch.tensor(paired[None, :n], dtype=torch.float32, device=device)


class ClippedGaussian:
    """Draws are clipped to the bounds. The density is the unclipped one, so it is finite on the bounds too."""

    def __init__(self, outputs: Tensor, action_range: ActionRange) -> None:
        means, log_variances = outputs.chunk(2, -1)
        self._gaussian, self.range = Gaussian(means, log_variances / 2), action_range

    @property
    def mode(self) -> Tensor:
        return self.range(self._gaussian.mean.clamp(-1, 1))

    def draw(self, noise: Tensor) -> Tensor:
        return self.range((self._gaussian.mean[:, None] + self._gaussian.stddev[:, None] * noise).clamp(-1, 1))

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._gaussian.log_prob(self.range.inverse(actions))


class SquashedGaussian:
    """SAC's tanh-Gaussian."""

    def __init__(self, outputs: Tensor, action_range: ActionRange) -> None:
        self._means, log_deviations = outputs.chunk(2, -1)
        self._log_deviations, self.range = log_deviations.clamp(*LOG_DEVIATION_RANGE), action_range

    @property
    def mode(self) -> Tensor:
        return self.squash(self._means)

    def draw(self, noise: Tensor) -> Tensor:
        return self.squash(self.unsquashed(noise)[0])

    def unsquashed(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Draws before the tanh, and the log-probabilities of their actions."""
        return squashed_draw(self._means[:, None], self._log_deviations[:, None], noise)

    def squash(self, draws: Tensor) -> Tensor:
        return self.range(draws.tanh())


Drawn = ClippedGaussian | SquashedGaussian


class DrawingPolicy(Approximation):
    """Calls give a `distribution`. The model gives D means, then D log-variances for a `ClippedGaussian`, or D
    log standard deviations for a `SquashedGaussian`.
    """

    default_name = "policy"

    def __init__(
        self, model: nn.Module, optimizer: Optimizer | None, space: Box, distribution: type[Drawn], **options: Any
    ) -> None:
        self.space, self.size = space, int(np.prod(space.shape))
        super().__init__(_Distribution(model, space, distribution), optimizer, **options)

    def noise(self, states: State, n: int = 1) -> Tensor:
        return fresh_noise(states, n, self.size)

    def sample(self, states: State) -> Tensor:
        return self.explore(states).draw(self.noise(states))[:, 0]

    def best(self, states: State) -> Tensor:
        return self.eval(states).mode


class _Distribution(RLNetwork):
    def __init__(self, model: nn.Module, space: Box, distribution: type[Drawn]) -> None:
        super().__init__(model)
        self.range, self.distribution = ActionRange(space), distribution

    def forward(self, state: State) -> Drawn:
        return self.distribution(self.outputs(state), self.range)
