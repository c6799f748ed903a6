"""SAC's policies. Log-probabilities are those of the action scaled to ±1, so entropy ignores the bounds' scale."""

import itertools
from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation import Approximation
from all.core import State
from all.core.tree import Tree
from all.nn import RLNetwork, TanhActionBound
from all.policies.distributions import Categorical, squashed_draw
from all.policies.held import NOISE, normal
from all.policies.layout import ActionLayout

LOG_DEVIATION_RANGE = -20, 2


class SoftDeterministicPolicy(Approximation):
    """A tanh-Gaussian. Calls give a differentiable draw and its log-probability.

    The model gives D means, then D log standard deviations.
    """

    default_name = "policy"

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | None = None,
        space: Any = None,
        *,
        log_std_min: float = LOG_DEVIATION_RANGE[0],
        log_std_max: float = LOG_DEVIATION_RANGE[1],
        **options: Any,
    ) -> None:
        super().__init__(_TanhGaussian(model, space, (log_std_min, log_std_max)), optimizer, **options)

    def sample(self, states: State) -> Tensor:
        return self.explore(states)[0]

    def best(self, states: State) -> Tensor:
        return self.eval(states, True)[0]


class SoftHybridPolicy(Approximation):
    """For any bounded space. Calls give a `Categorical` over every combination of the discrete actions, then a
    draw of the continuous values and its log-probability.

    The model gives the combinations' logits, then a `SoftDeterministicPolicy`'s outputs.
    """

    default_name = "policy"

    def __init__(self, model: nn.Module, optimizer: Optimizer | None, space: Space, **options: Any) -> None:
        self.layout = ActionLayout(space)
        self.model: _Hybrid
        super().__init__(_Hybrid(model, self.layout), optimizer, **options)

    def sample(self, states: State) -> Tree:
        choice, values, _ = self.explore(states)
        return self.layout.join(self.model.combinations[choice.sample()], values)

    def best(self, states: State) -> Tree:
        choice, values, _ = self.eval(states, True)
        return self.layout.join(self.model.combinations[choice.mode], values)

    def split(self, actions: Tree) -> tuple[Tensor, Tensor]:
        """The number of each action's combination, and its continuous values."""
        indices, values = self.layout.split(actions)
        numbers = (
            values.new_zeros(len(values), dtype=torch.int64) if indices is None else torch.zeros_like(indices[:, 0])
        )
        for control, count in enumerate(self.layout.choices):
            numbers = numbers * count + indices[:, control]
        return numbers, values


class _TanhGaussian(RLNetwork):
    def __init__(self, model: nn.Module, space: Box, limits: tuple[float, float] = LOG_DEVIATION_RANGE) -> None:
        super().__init__(model)
        self.bound, self.limits = TanhActionBound(space), limits

    def forward(self, state: State, deterministic: bool = False) -> Any:
        return self.draw(self.outputs(state), state, deterministic)

    def draw(self, outputs: Tensor, state: State, deterministic: bool) -> tuple[Tensor, Tensor | None]:
        means, log_deviations = outputs.split(outputs.shape[-1] // 2, -1)
        if deterministic:
            return self.bound(means), None
        u, log_probs = squashed_draw(means, log_deviations.clamp(*self.limits), normal(state.get(NOISE), means))
        return self.bound(u), log_probs


class _Hybrid(_TanhGaussian):
    combinations: Tensor
    mask_entries: Tensor

    def __init__(self, model: nn.Module, layout: ActionLayout) -> None:
        super().__init__(model, layout.box)
        combinations = torch.tensor(list(itertools.product(*map(range, layout.choices))), dtype=torch.int64)
        starts = torch.tensor([0, *itertools.accumulate(layout.choices)][:-1], dtype=torch.int64)
        self.register_buffer("combinations", combinations, persistent=False)
        self.register_buffer("mask_entries", combinations + starts, persistent=False)

    def forward(self, state: State, deterministic: bool = False) -> Any:
        outputs, count, mask = self.outputs(state), len(self.combinations), state.get("action_mask")
        choice = Categorical(outputs[..., :count], None if mask is None else mask[..., self.mask_entries].all(-1))
        return choice, *self.draw(outputs[..., count:], state, deterministic)
