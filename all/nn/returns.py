"""What a critic predicts: a distribution of returns. Each Q head has its own kind, which knows its own loss."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, Self

import torch
from torch import Tensor

from all.functional import project, quantile_huber, squared_error

Criterion = Callable[[Tensor, Tensor], Tensor]  # of predictions and targets
Reduction = Literal["min", "max", "mean", "mix", "none"]


@dataclasses.dataclass(frozen=True)
class Returns:
    """K possible returns and their probabilities, shaped (critics, batch, actions, K).

    There is no action axis for continuous actions or after `of`, and no critic axis after a reduction.
    """

    values: Tensor
    weights: Tensor

    @property
    def mean(self) -> Tensor:
        return self.values.squeeze(-1) if self.values.shape[-1] == 1 else (self.values * self.weights).sum(-1)

    def of(self, actions: Tensor) -> Self:
        """The returns of one discrete action in each row."""
        index = actions.long()[..., None, None]
        return self._map(lambda x: x.gather(-2, index.expand(*x.shape[:-2], 1, x.shape[-1])).squeeze(-2))

    def rows(self, which: slice) -> Self:
        """Part of the batch, of every critic."""
        return self._map(lambda x: x[:, which])

    def only_action(self) -> Self:
        """Without an action axis of length one."""
        return self._map(lambda x: x.squeeze(-2))

    def grouped(self, n: int) -> Self:
        """With every `n` consecutive rows as the action axis of one."""
        return self._map(lambda x: x.unflatten(-2, (-1, n)))

    def best(self) -> Self:
        """The returns of the action whose mean is highest."""
        return self.of(self.mean.argmax(-1))

    def under(self, probabilities: Tensor) -> Returns:
        """The returns when the discrete action is drawn with `probabilities`."""
        return Returns(self.values.flatten(-2), (self.weights * probabilities.unsqueeze(-1)).flatten(-2))

    def plus(self, bonus: Tensor) -> Returns:
        return Returns(self.values + bonus.unsqueeze(-1), self.weights)

    def times(self, factor: Tensor) -> Returns:
        return Returns(self.values * factor.unsqueeze(-1), self.weights)

    def reduce(self, how: Reduction, mix: float = 0.75) -> Returns:
        """One target from all critics. `min` and `max` pick a whole critic by its mean; `none` keeps them apart."""
        plain = Returns(self.values, self.weights)
        if how == "none":
            return plain
        if how == "mean" or len(self.values) == 1:
            return plain._map(lambda x: x.mean(0))
        if how == "mix":
            least, most = self.reduce("min"), self.reduce("max")
            return Returns(most.values.lerp(least.values, mix), most.weights.lerp(least.weights, mix))
        index = (self.mean.argmin(0) if how == "min" else self.mean.argmax(0))[None, ..., None]
        return plain._map(lambda x: x.gather(0, index.expand(1, *x.shape[1:])).squeeze(0))

    def loss(self, targets: Returns) -> Tensor:
        """One loss for each critic and transition."""
        raise NotImplementedError

    def error(self, targets: Returns) -> Tensor:
        """Each transition's error, as its replay priority."""
        return self.loss(targets).detach().mean(0)

    def errors(self, targets: Returns) -> dict[str, Tensor]:
        """What a driver takes from an update: each transition's priority, and by how much its mean is too low."""
        return {"priorities": self.error(targets), "td_errors": (targets.mean - self.mean).detach().mean(0)}

    @staticmethod
    def stack(critics: Sequence[Returns]) -> Returns:
        """Single critics' predictions as one, with the critic axis first."""
        if len(critics) == 1:
            return critics[0]._map(lambda x: x.unsqueeze(0))
        stacked = {name: torch.stack([getattr(one, name) for one in critics]) for name in critics[0]._tensors()}
        return dataclasses.replace(critics[0], **stacked)

    def _for_each_critic(self, targets: Returns) -> Returns:
        rows = self.values.shape[:-1]
        if targets.values.shape[:-1] not in (rows, rows[1:]):
            raise ValueError(f"targets of shape {tuple(targets.values.shape[:-1])} for predictions of {tuple(rows)}")
        return Returns(targets.values.detach().expand(*rows, -1), targets.weights.detach().expand(*rows, -1))

    def _tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return dataclasses.replace(self, **{name: function(value) for name, value in self._tensors().items()})


@dataclasses.dataclass(frozen=True)
class MeanReturns(Returns):
    """One number: the expected return."""

    criterion: Criterion

    @classmethod
    def around(cls, means: Tensor, criterion: Criterion = squared_error) -> MeanReturns:
        values = means.unsqueeze(-1)
        return cls(values, torch.ones_like(values), criterion)

    def loss(self, targets: Returns) -> Tensor:
        return self.criterion(self.mean, self._for_each_critic(targets).mean)

    def error(self, targets: Returns) -> Tensor:
        return (targets.mean - self.mean).detach().abs().mean(0)


@dataclasses.dataclass(frozen=True)
class CategoricalReturns(Returns):
    """Learned probabilities of fixed atoms. The loss is the KL divergence from the projected target."""

    log_weights: Tensor

    def loss(self, targets: Returns) -> Tensor:
        targets = self._for_each_critic(targets)
        projected = project(targets.weights, targets.values, atoms=self.values.flatten(0, -2)[0])
        return (projected * (projected.clamp(min=1e-12).log() - self.log_weights)).sum(-1)


@dataclasses.dataclass(frozen=True)
class QuantileReturns(Returns):
    """Learned returns at the quantile `fractions`."""

    fractions: Tensor
    fraction_loss: Tensor | None = None  # FQF's: its value is 0, and its gradient trains the fractions

    def loss(self, targets: Returns) -> Tensor:
        targets = self._for_each_critic(targets)
        loss = quantile_huber(self.values, self.fractions, targets.values, targets.weights)
        return loss if self.fraction_loss is None else loss + self.fraction_loss.squeeze(-1)
