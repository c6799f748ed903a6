from typing import Any

from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation import Approximation
from all.core import State
from all.nn import RLNetwork, TanhActionBound


class DeterministicPolicy(Approximation):
    """The model's output, squashed by tanh to the action bounds. It explores through its agent's noise."""

    default_name = "policy"

    def __init__(self, model: nn.Module, optimizer: Optimizer | None = None, space: Any = None, **options: Any) -> None:
        self.space = space
        super().__init__(_Squashed(model, space), optimizer, **options)

    def sample(self, states: State) -> Tensor:
        return self.explore(states)

    def best(self, states: State) -> Tensor:
        return self.eval(states)


class _Squashed(RLNetwork):
    def __init__(self, model: nn.Module, space: Box) -> None:
        super().__init__(model)
        self.bound = TanhActionBound(space)

    def forward(self, state: State) -> Tensor:
        return self.bound(self.outputs(state))
