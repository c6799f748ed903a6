from typing import Any, Self

from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation.approximation import Approximation
from all.core import State
from all.core.state import Device
from all.nn import RLNetwork


class FeatureNetwork(Approximation):
    """Layers that several approximations share: it gives the same states with features as their observation."""

    default_name = "features"

    def __init__(self, model: nn.Module, optimizer: Optimizer | None = None, **options: Any) -> None:
        super().__init__(_Features(model), optimizer, **options)

    def reinforce(self, loss: Tensor | None = None) -> Self:
        """With no loss, apply the gradients that other approximations' losses have sent here."""
        return self.step() if loss is None else super().reinforce(loss)


class Identity(FeatureNetwork):
    """Stands in for a `FeatureNetwork` where nothing is shared."""

    default_name = "identity"

    def __init__(self, device: Device = "cpu", **options: Any) -> None:
        Approximation.__init__(self, nn.Identity(), **options)

    def eval(self, *inputs: Any) -> Any:
        return inputs[0]

    explore = eval


class _Features(RLNetwork):
    def forward(self, state: State) -> State:
        return state.update("observation", self.outputs(state))
