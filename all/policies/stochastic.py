"""Policies that give a distribution, with `sample`, `log_prob`, `entropy` and `mode`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation import Approximation
from all.core import State
from all.core.tree import Tree
from all.nn import RLNetwork
from all.nn.layers import ActionRange
from all.policies.distributions import Categorical, Factored, Gaussian
from all.policies.held import HELD_VARIANCE, HOLDING, NOISE, ROLLOUT_NOISE, normal
from all.policies.layout import ActionLayout


class _DistributionPolicy(Approximation):
    default_name = "policy"

    def sample(self, states: State) -> Tree:
        return self.explore(states).sample()

    def best(self, states: State) -> Tree:
        return self.eval(states).mode


class SoftmaxPolicy(_DistributionPolicy):
    """The model gives a logit for each action. A state's `action_mask`, if it has one, rules actions out."""

    def __init__(self, model: nn.Module, optimizer: Optimizer | None = None, **options: Any) -> None:
        super().__init__(_Softmax(model), optimizer, **options)


class GaussianPolicy(_DistributionPolicy):
    """The model gives D offsets from the centre of `space`, then D log-variances in units of half its range."""

    def __init__(self, model: nn.Module, optimizer: Optimizer | None = None, space: Any = None, **options: Any) -> None:
        super().__init__(_Gaussian(model, space), optimizer, **options)


class StochasticPolicy(_DistributionPolicy):
    """For any action space. The model gives each discrete dimension's logits, then a `GaussianPolicy`'s outputs."""

    def __init__(self, model: nn.Module, optimizer: Optimizer | None, space: Space, **options: Any) -> None:
        super().__init__(_Factored(model, ActionLayout(space)), optimizer, **options)


class _Softmax(RLNetwork):
    def forward(self, state: State) -> Categorical:
        return Categorical(self.outputs(state), state.get("action_mask"), state.get(NOISE))


class _Gaussian(RLNetwork):
    def __init__(self, model: nn.Module, space: Box) -> None:
        super().__init__(model)
        self.range = ActionRange(space)

    def forward(self, state: State) -> Gaussian | Factored:
        return self.gaussian(self.outputs(state), state)

    def gaussian(self, outputs: Tensor, state: State) -> Gaussian:
        offsets, log_variances = outputs.chunk(2, -1)
        log_deviations = log_variances / 2 + self.range.half_width.clamp(min=1e-8).log()
        gaussian = Gaussian(self.range.centre + offsets, log_deviations, state.get(NOISE))
        if ROLLOUT_NOISE in state:
            return gaussian.given(normal(state[ROLLOUT_NOISE], offsets), HELD_VARIANCE * state[HOLDING].unsqueeze(-1))
        return gaussian


class _Factored(_Gaussian):
    def __init__(self, model: nn.Module, layout: ActionLayout) -> None:
        super().__init__(model, layout.box)
        self.layout = layout
        self._groups = [(len([*same]), choices) for choices, same in itertools.groupby(layout.choices)]

    def forward(self, state: State) -> Factored:
        outputs = self.outputs(state)
        columns = map(self._by_group, (outputs, state.get("action_mask"), state.get(NOISE)))
        groups = [Categorical(*group) for group in zip(*columns, strict=True)]
        rest = outputs[..., sum(self.layout.choices) :]
        return Factored(self.layout, groups, self.gaussian(rest, state) if self.layout.size else None)

    def _by_group(self, columns: Tensor | None) -> Sequence[Tensor | None]:
        if columns is None or not self._groups:
            return [None] * len(self._groups)
        parts = columns[..., : sum(self.layout.choices)].split([math.prod(shape) for shape in self._groups], -1)
        return [part.unflatten(-1, shape).movedim(-2, 0) for part, shape in zip(parts, self._groups, strict=True)]
