"""Ways to choose among actions, given a network's outputs. In a mask, 1 means legal.

Calling a selector checks the mask. `select` does not, so that it can be captured; environments check theirs.
Its `noise` stands in for fresh uniform draws.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from all.core import State, Stateful
from all.optim import LinearScheduler

# Its exponential is exactly 0. It is finite, so that 0 · log 0 is 0 and gradients stay numbers.
ILLEGAL = -1e30

Epsilon = float | LinearScheduler | Tensor | Sequence[float] | Mapping[int, float]


def masked(logits: Tensor, mask: Tensor | None) -> Tensor:
    return logits if mask is None else torch.where(mask.bool(), logits, ILLEGAL)


def best_legal(values: Tensor, states: State) -> Tensor:
    """The legal action of highest value in each state."""
    return ArgMax().select(values, states.get("action_mask"))


class Selector(Stateful):
    """From logits or values (batch, actions) to actions (batch,)."""

    needs = 1  # legal actions in each row

    def __call__(self, logits: Tensor, mask: Tensor | ArrayLike | None = None) -> Tensor:
        mask = None if mask is None else torch.as_tensor(mask, device=logits.device).bool().expand_as(logits)
        legal = (torch.ones_like(logits) if mask is None else mask).sum(-1).flatten()
        if (legal < self.needs).any():
            row = int(legal.argmin())
            raise ValueError(f"row {row} has {int(legal[row])} legal actions, but {self.needs} or more are needed")
        return self.select(logits, mask)

    def select(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        raise NotImplementedError


class ArgMax(Selector):
    def select(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked(logits, mask).argmax(-1)


class Multinomial(Selector):
    """Samples softmax(logits / temperature)."""

    def __init__(self, temperature: float = 1.0) -> None:
        if temperature <= 0:
            raise ValueError(f"temperature must be above 0, not {temperature}")
        self.temperature = temperature

    def select(self, logits: Tensor, mask: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        return masked(_perturbed(logits, self.temperature, noise), mask).argmax(-1)


class EpsilonGreedy(Selector):
    """With probability ε, any legal action; otherwise the choice of `selector`. Each environment draws on its own.

    `epsilon` is a number, a schedule, or one number for each environment, as a sequence or a mapping by index.
    """

    def __init__(self, epsilon: Epsilon, selector: Selector | None = None) -> None:
        if isinstance(epsilon, Mapping):
            epsilon = [epsilon[index] for index in range(len(epsilon))]
        self.epsilon = epsilon if isinstance(epsilon, (LinearScheduler, int, float)) else torch.as_tensor(epsilon)
        self.selector = selector or ArgMax()

    def select(self, logits: Tensor, mask: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        epsilon = self.epsilon.tensor if isinstance(self.epsilon, LinearScheduler) else self.epsilon
        epsilon = epsilon.to(logits.device) if isinstance(epsilon, Tensor) else epsilon
        draws = torch.rand(*logits.shape[:-1], logits.shape[-1] + 1, device=logits.device) if noise is None else noise
        anything = masked(draws[..., 1:], mask).argmax(-1)
        return torch.where(draws[..., 0] < epsilon, anything, self.selector.select(logits, mask))


class Combination(Selector):
    """`k` distinct actions, (batch, k): the best ones in order or, with `sample`, drawn without replacement."""

    def __init__(self, k: int, sample: bool = False, temperature: float = 1.0) -> None:
        self.needs, self.sample, self.temperature = k, sample, temperature

    def select(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = _perturbed(logits, self.temperature) if self.sample else logits
        return masked(scores, mask).topk(self.needs, -1).indices


class Normal:
    """Continuous selection: μ + σ·z, with gradients through the draw, or μ itself if `deterministic`."""

    def __init__(self, deterministic: bool = False) -> None:
        self.deterministic = deterministic

    def __call__(self, mean: Tensor, deviation: Tensor | None = None) -> Tensor:
        if self.deterministic or deviation is None:
            return mean
        return mean + deviation * torch.randn(mean.shape, device=mean.device)


class Hybrid(Stateful):
    """A discrete `type` from one selector, with continuous `arguments` from another or, by default, as they came."""

    def __init__(self, types: Selector, arguments: Normal | None = None) -> None:
        self.types, self.arguments = types, arguments or Normal(deterministic=True)

    def __call__(
        self, logits: Tensor, mean: Tensor, deviation: Tensor | None = None, mask: Tensor | ArrayLike | None = None
    ) -> dict[str, Any]:
        action = {"type": self.types(logits, mask), "arguments": self.arguments(mean, deviation)}
        return {"action": action, "logits": logits, "mean": mean, "deviation": deviation}


def _perturbed(logits: Tensor, temperature: float, noise: Tensor | None = None) -> Tensor:
    """With Gumbel noise added, sorting draws from the softmax without replacement."""
    uniform = torch.rand(logits.shape, device=logits.device) if noise is None else noise[..., : logits.shape[-1]]
    uniform = uniform.clamp(min=1e-20)
    return (logits if temperature == 1 else logits / temperature) - (-uniform.log()).log()
