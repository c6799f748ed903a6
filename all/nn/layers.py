import math
from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn import functional

from all.core import State
from all.core.spaces import centre_and_half_width, require_bounded
from all.core.tree import Tree


class Exploring(nn.Module):
    """A layer whose noise is part of the algorithm: unlike dropout, it stays on while exploring and in targets."""


class RLNetwork(nn.Module):
    """Runs `model` on a state's observation, and gives zero where the state's `mask` is 0."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, state: State) -> Any:
        return state.apply_mask(self.outputs(state))

    def outputs(self, state: State) -> Tensor:
        """The model's own outputs, whatever the mask."""
        return state.as_output(self.model(self.inputs(state)))

    def inputs(self, state: State) -> Tree:
        observation = state.as_input("observation")
        takes_raw = getattr(self.model, "takes_raw_observations", False) or not isinstance(observation, Tensor)
        return observation if takes_raw else observation.float()


class Dueling(nn.Module):
    """Q = V + A − mean A (arXiv 1511.06581)."""

    def __init__(self, value_model: nn.Module, advantage_model: nn.Module) -> None:
        super().__init__()
        self.value_model = value_model
        self.advantage_model = advantage_model

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantage_model(features)
        return self.value_model(features) + advantages - advantages.mean(-1, keepdim=True)


class CategoricalDueling(Dueling):
    """Dueling for K outputs per action: the value stream gives K, and the advantage stream A·K."""

    def forward(self, features: Tensor) -> Tensor:
        values = self.value_model(features).unsqueeze(-2)
        advantages = self.advantage_model(features).unflatten(-1, (-1, values.shape[-1]))
        return (values + advantages - advantages.mean(-2, keepdim=True)).flatten(-2)


class NoisyLinear(nn.Linear, Exploring):
    """A linear layer with learned, independent noise on each weight (arXiv 1706.10295). Eval mode has none."""

    def __init__(self, in_features: int, out_features: int, sigma_init: float = 0.017, bias: bool = True) -> None:
        super().__init__(in_features, out_features, bias)
        self.sigma_weight = nn.Parameter(torch.full_like(self.weight, sigma_init))
        self.sigma_bias = nn.Parameter(torch.full_like(self.bias, sigma_init)) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) + self._noise(input) if self.training else super().forward(input)

    def _noise(self, input: Tensor) -> Tensor:
        noise = torch.randn(self.out_features, self.in_features + 1, device=input.device)
        bias = None if self.sigma_bias is None else self.sigma_bias * noise[:, -1]
        return functional.linear(input, self.sigma_weight * noise[:, :-1], bias)


class NoisyFactorizedLinear(NoisyLinear):
    """`NoisyLinear` whose noise is the outer product of one draw for each input and one for each output."""

    def __init__(
        self, in_features: int, out_features: int, sigma_init: float = 0.5, init_scale: float = 1, bias: bool = True
    ) -> None:
        super().__init__(in_features, out_features, sigma_init / math.sqrt(in_features), bias)
        with torch.no_grad():  # to be uniform within ±√(init_scale / in_features)
            for parameter in (self.weight, self.bias) if bias else (self.weight,):
                parameter *= math.sqrt(init_scale)

    def _noise(self, input: Tensor) -> Tensor:
        draws = torch.randn(self.in_features + self.out_features, device=input.device)
        noise_in, noise_out = (draws.sign() * draws.abs().sqrt()).split([self.in_features, self.out_features])
        return functional.linear(input * noise_in, self.sigma_weight, self.sigma_bias) * noise_out


class Linear0(nn.Linear):
    """A linear layer that starts at zero."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


class Scale(nn.Module):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale


class ActionRange(nn.Module):
    """Maps flat vectors in ±1 to a Box's own shape and units, and back."""

    centre: Tensor
    half_width: Tensor

    def __init__(self, action_space: Box) -> None:
        super().__init__()
        self.shape = action_space.shape
        for name, value in zip(("centre", "half_width"), centre_and_half_width(action_space), strict=True):
            self.register_buffer(name, value.flatten(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (self.centre + self.half_width * x).reshape((*x.shape[:-1], *self.shape))

    def inverse(self, actions: Tensor) -> Tensor:
        flat = actions.reshape(*actions.shape[: actions.ndim - len(self.shape)], -1)
        return (flat - self.centre) / self.half_width.clamp(min=1e-8)


class TanhActionBound(ActionRange):
    """Squashes with tanh, then rescales to the bounds of the action space."""

    def __init__(self, action_space: Box) -> None:
        require_bounded(action_space, "a squashed policy")
        super().__init__(action_space)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.tanh())


class ChannelNorm(nn.LayerNorm):
    """Layer normalization over an image's channels."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
