"""Action distributions that can be captured: torch's own validate their arguments, which a trace cannot do."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, distributions
from torch.nn import functional

from all.core.tree import Tree
from all.policies.held import normal
from all.policies.layout import ActionLayout
from all.policies.selectors import ILLEGAL, ArgMax, Multinomial, masked

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(distributions.Categorical):
    """Illegal actions have probability exactly 0."""

    def __init__(self, logits: Tensor, mask: Tensor | None = None, noise: Tensor | None = None) -> None:
        self._noise = noise
        self.logits = self._param = masked(logits, mask).log_softmax(-1)
        self._num_events = logits.shape[-1]
        distributions.Distribution.__init__(self, logits.shape[:-1], validate_args=False)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logits = self.logits.detach().expand(*sample_shape, *self.logits.shape)
        return Multinomial().select(logits, noise=None if sample_shape else self._noise)

    def log_prob(self, value: Tensor) -> Tensor:
        if value.shape != self.batch_shape:
            return super().log_prob(value)
        return self.logits.gather(-1, value.long().unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits).sum(-1)

    def greatest_entropy(self) -> Tensor:
        """That of a uniform choice among the legal actions."""
        return self.is_legal.sum(-1).log()

    @property
    def is_legal(self) -> Tensor:
        return self.logits > ILLEGAL / 2

    @property
    def probs(self) -> Tensor:
        return self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ArgMax().select(self.logits)


class Gaussian:
    """Independent normal distributions along the last axis."""

    def __init__(self, mean: Tensor, log_deviation: Tensor, noise: Tensor | None = None) -> None:
        self._noise = noise
        self.mean = self.mode = mean
        self.log_deviation = log_deviation
        self.stddev = log_deviation.exp()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        mean = self.mean.expand(*sample_shape, *self.mean.shape)
        return mean + self.stddev * normal(None if sample_shape else self._noise, mean)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(sample_shape).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return -(0.5 * ((value - self.mean) / self.stddev).square() + self.log_deviation + _LOG_ROOT_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_deviation + (0.5 + _LOG_ROOT_TWO_PI)).sum(-1)

    def given(self, z: Tensor, share: Tensor) -> "Gaussian":
        """The distribution of μ + σ·(√w·z + √(1 − w)·ε) once z is known, where w is `share`. Its `mode` stays μ."""
        rest = Gaussian(self.mean + self.stddev * share.sqrt() * z, self.log_deviation + (1 - share).log() / 2)
        rest.mode = self.mode
        return rest


def squashed_draw(mean: Tensor, log_deviation: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """A Gaussian draw u, and the log-density of tanh(u) (arXiv 1812.05905, appendix C)."""
    noise = torch.randn(mean.shape, device=mean.device) if noise is None else noise
    u = mean + log_deviation.exp() * noise
    # log(1 − tanh²u), in a form that stays finite where tanh u rounds to 1
    log_slope = 2 * (math.log(2) - u - functional.softplus(-2 * u))
    return u, -(0.5 * noise.square() + log_deviation + _LOG_ROOT_TWO_PI + log_slope).sum(-1)


class Factored:
    """Independent distributions for the discrete and the continuous dimensions of any action space.

    Neighbouring dimensions with as many choices form one of the `groups`, whose logits are (dimensions, ..., choices).
    """

    def __init__(self, layout: ActionLayout, groups: Sequence[Categorical], gaussian: Gaussian | None) -> None:
        self.layout, self._groups, self.gaussian = layout, groups, gaussian

    @property
    def controls(self) -> list[Categorical]:
        """One for each discrete dimension."""
        return [Categorical(logits) for group in self._groups for logits in group.logits]

    def sample(self) -> Tree:
        indices = [group.sample() for group in self._groups]
        return self._join(indices, self.gaussian.sample() if self.gaussian else None)

    @property
    def mode(self) -> Tree:
        return self._join([group.mode for group in self._groups], self.gaussian.mode if self.gaussian else None)

    def log_prob(self, actions: Tree) -> Tensor:
        indices, values = self.layout.split(actions)
        parts = indices.movedim(-1, 0).split([each.logits.shape[0] for each in self._groups]) if self._groups else ()
        terms = [group.log_prob(part).sum(0) for group, part in zip(self._groups, parts, strict=True)]
        return reduce(torch.add, [*terms, self.gaussian.log_prob(values)] if self.gaussian else terms)

    def entropy(self) -> Tensor:
        terms = [group.entropy().sum(0) for group in self._groups]
        return reduce(torch.add, [*terms, self.gaussian.entropy()] if self.gaussian else terms)

    def _join(self, indices: list[Tensor], values: Tensor | None) -> Tree:
        return self.layout.join(torch.cat(indices).movedim(0, -1).contiguous() if indices else None, values)
