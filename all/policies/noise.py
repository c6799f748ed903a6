"""Action noise, for exploration. Continuous noise is in units of half the action range."""

import math
from typing import Any, SupportsFloat

import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.core import State, Stateful
from all.core.spaces import centre_and_half_width
from all.core.state import Device
from all.core.tree import Tree
from all.policies.held import NOISE, normal
from all.policies.layout import ActionLayout


class Noise(Stateful):
    def __call__(self, actions: Tree, states: State | None = None) -> Tree:
        raise NotImplementedError

    def reset(self, done: Tensor | bool = True) -> None:
        """Forget the past in the environments whose episode is `done`."""

    def cut(self) -> None:
        self.reset()


class Persistence(Noise):
    """Repeats the last discrete action with probability `persistence` · ε.

    Random actions that last reach states which fresh ones, cancelling each other out, do not (arXiv 2006.01782).
    """

    saved = ("previous",)

    def __init__(self, persistence: float, epsilon: SupportsFloat) -> None:
        self.persistence, self.epsilon = persistence, epsilon
        self.previous = torch.tensor(-1)

    def __call__(self, actions: Tensor, states: State | None = None) -> Tensor:
        previous = self.previous.expand_as(actions)
        repeats = (torch.rand(actions.shape) < self.persistence * float(self.epsilon)) & (previous >= 0)
        if states is not None and "action_mask" in states:
            repeats &= states["action_mask"][torch.arange(len(actions)), previous]
        self.previous = previous.where(repeats, actions)
        return self.previous

    def reset(self, done: Tensor | bool = True) -> None:
        self.previous = self.previous.masked_fill(torch.as_tensor(done), -1)


class GaussianNoise(Noise):
    """Adds normal noise of standard deviation `deviation`, clipped to ±`clip`, and clips the action to its bounds.

    Both are in units of half the action range. Discrete parts of an action are untouched.
    """

    takes_held_noise = True

    def __init__(self, space: Space, deviation: float = 0.1, clip: float = math.inf, device: Device = "cpu") -> None:
        self.layout, self.deviation, self.clip = ActionLayout(space), deviation, clip
        box: Box = self.layout.box
        self.half_width = centre_and_half_width(box)[1].to(device)
        self.low, self.high = torch.tensor(box.low, device=device), torch.tensor(box.high, device=device)

    def __call__(self, actions: Tree, states: State | None = None) -> Tree:
        indices, values = self.layout.split(actions)
        held = states.get(NOISE) if states is not None and self.takes_held_noise else None
        drawn = self.draw(values) if held is None else self.deviation * normal(held, values)
        noisy = values + self.half_width * drawn.clamp(-self.clip, self.clip)
        return self.layout.join(indices, torch.clamp(noisy, self.low, self.high))

    def draw(self, like: Tensor) -> Tensor:
        return self.deviation * normal(None, like)


class OUNoise(GaussianNoise):
    """Ornstein-Uhlenbeck noise, x ← (1 − θ)·x + σ·z, with a state for each environment (arXiv 1509.02971)."""

    takes_held_noise = False  # it persists by itself
    saved = ("state",)

    def __init__(self, space: Space, deviation: float = 0.2, theta: float = 0.15, **options: Any) -> None:
        super().__init__(space, deviation, **options)
        self.theta = theta
        self.state = torch.zeros((), device=self.low.device)

    def draw(self, like: Tensor) -> Tensor:
        self.state = (1 - self.theta) * self.state + super().draw(like)
        return self.state

    def reset(self, done: Tensor | bool = True) -> None:
        self.state = self.state * ~torch.as_tensor(done, device=self.state.device).unsqueeze(-1)
