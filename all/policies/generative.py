"""A model of the data's actions, and small corrections to what it proposes (arXiv 1812.02900).

Both take N latents or actions for each state, as (batch, N, ...), and encode each observation once.
"""

from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation import Approximation
from all.core import State
from all.nn import RLNetwork
from all.nn.critics import beside
from all.nn.layers import ActionRange

LOG_DEVIATION_RANGE = -4, 15


class Autoencoder(nn.Module):
    """`posterior` maps features and an action to a latent's means and log standard deviations; `decoder` maps
    features and a latent to an action before its tanh.
    """

    takes_raw_observations = True

    def __init__(self, encoder: nn.Module, posterior: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.posterior, self.decoder = encoder, posterior, decoder


class ActionVAE(Approximation):
    """A conditional variational autoencoder. `vae(states, latents)` decodes actions. β is `kl_weight`."""

    default_name = "vae"

    def __init__(
        self,
        model: Autoencoder,
        optimizer: Optimizer | None,
        space: Box,
        latent_size: int,
        kl_weight: float = 0.5,
        **options: Any,
    ) -> None:
        self.latent_size, self.kl_weight = latent_size, kl_weight
        self.model: _Generator
        super().__init__(_Generator(model, space), optimizer, **options)

    def loss(self, states: State, actions: Tensor) -> Tensor:
        """Squared error + β·KL(posterior ‖ N(0, 1)) in each row, each averaged over its dimensions."""
        parts, actions = self.model.model, self.model.range.inverse(actions)
        features = parts.encoder(self.model.inputs(states))
        means, log_deviations = parts.posterior(beside(features, actions)).chunk(2, -1)
        log_deviations = log_deviations.clamp(*LOG_DEVIATION_RANGE)
        latents = means + log_deviations.exp() * torch.randn(means.shape, device=means.device)
        error = (parts.decoder(beside(features, latents)).tanh() - actions).square()
        kl = (means.square() + (2 * log_deviations).exp() - 1) / 2 - log_deviations
        return error.mean(-1) + self.kl_weight * kl.mean(-1)

    def unsquashed(self, states: State, latents: Tensor) -> Tensor:
        """Decoded actions before the tanh, with no gradients."""
        return self.eval(states, latents, False)


class Perturbation(Approximation):
    """`perturbation(states, actions, flexibility)` adds flexibility·tanh(output)·half the action range, and clips.

    The model is a `Torso`.
    """

    default_name = "perturbation"

    def __init__(self, model: nn.Module, optimizer: Optimizer | None, space: Box, **options: Any) -> None:
        super().__init__(_Residual(model, space), optimizer, **options)


class _Generator(RLNetwork):
    model: Autoencoder

    def __init__(self, model: Autoencoder, space: Box) -> None:
        super().__init__(model)
        self.range = ActionRange(space)

    def forward(self, state: State, latents: Any = None, squash: bool = True) -> Tensor:
        features = self.model.encoder(self.inputs(state))
        outputs = self.model.decoder(beside(features, latents)).unflatten(0, (-1, latents.shape[1]))
        return self.range(outputs.tanh()) if squash else outputs


class _Residual(RLNetwork):
    def __init__(self, model: nn.Module, space: Box) -> None:
        super().__init__(model)
        self.range = ActionRange(space)

    def forward(self, state: State, actions: Any = None, flexibility: float = 0.0) -> Tensor:
        actions = self.range.inverse(actions)
        residuals = self.model(self.inputs(state), actions).reshape(actions.shape)
        return self.range((actions + flexibility * residuals.tanh()).clamp(-1, 1))
