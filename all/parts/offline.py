"""Policies that are fitted to logged actions, or kept near them."""

from dataclasses import dataclass
from typing import Any

import torch

from all.approximation import TargetNetwork
from all.approximation.multiplier import Multiplier
from all.core import InputError, Settings, setting
from all.core.spaces import centre_and_half_width
from all.nn.critics import Torso
from all.nn.deviation import FlooredGaussianOutputs
from all.parts.actors import GaussianSettings, shared_deviations
from all.parts.critics import new_target
from all.parts.networks import Networks
from all.policies import StochasticPolicy
from all.policies.drawing import ClippedGaussian, DrawingPolicy, SquashedGaussian
from all.policies.generative import ActionVAE, Autoencoder, Perturbation
from all.policies.layout import ActionLayout

INITIAL_DEVIATION = 0.5


@dataclass(frozen=True)
class ConstraintSettings(Settings):
    """Policy"""

    initial_temperature: float = setting(1.0, "initial entropy coefficient", above=0)
    temperature_lr: float = setting(1e-4, "learning rate of the log entropy coefficient; 0 fixes it", at_least=0)
    initial_multiplier: float = setting(1.0, "initial Lagrange multiplier α of the constraint", above=0)
    multiplier_lr: float = setting(1e-4, "learning rate of log α; 0 fixes α", at_least=0)


@dataclass(frozen=True)
class VAESettings(Settings):
    """Policy"""

    latent_size: int | None = setting(
        None, "the VAE's latent dimensions; auto is twice the action's", at_least=1, at_most=1_000
    )
    kl_weight: float = setting(0.5, "weight β of the VAE's KL loss; lower gives more varied actions", at_least=0)


def cloning_policy(kit: Networks) -> StochasticPolicy:
    """A distribution over any action space, with a minimum standard deviation."""
    layout = ActionLayout(kit.action_space)
    model = kit.model(sum(layout.choices) + layout.size)
    if layout.size:
        least = kit.settings[GaussianSettings].least_deviation
        half_width = centre_and_half_width(layout.box)[1]
        model.append(FlooredGaussianOutputs(half_width, INITIAL_DEVIATION, least, shared_deviations(kit)))
    return StochasticPolicy(**kit.training(model), space=kit.action_space)


def gaussian_policy(kit: Networks, target: TargetNetwork | None = None) -> DrawingPolicy:
    """A Gaussian over a Box, with clipped samples and a minimum standard deviation."""
    space, size = _box(kit)
    model = kit.model(size)
    least = kit.settings[GaussianSettings].least_deviation
    model.append(FlooredGaussianOutputs(torch.ones(size), INITIAL_DEVIATION, least, shared_deviations(kit)))
    return DrawingPolicy(**kit.training(model), space=space, distribution=ClippedGaussian, target=target)


def squashed_policy(kit: Networks) -> DrawingPolicy:
    """A squashed Gaussian over a Box, from which many actions can be sampled in each state."""
    space, size = _box(kit)
    return DrawingPolicy(**kit.training(kit.model(2 * size)), space=space, distribution=SquashedGaussian)


def multipliers(kit: Networks) -> tuple[Multiplier, Multiplier]:
    """The bounded weights of an entropy bonus and of a constraint."""
    own = kit.settings[ConstraintSettings]
    return (
        Multiplier(own.initial_temperature, own.temperature_lr, kit.device),
        Multiplier(own.initial_multiplier, own.multiplier_lr, kit.device),
    )


def vae(kit: Networks) -> ActionVAE:
    """A conditional VAE of the dataset's actions."""
    if kit.acted_on:
        raise InputError("this agent's VAE cannot give an action for each item of a set; td3bc and iql can")
    own, (space, size), (encoder, features) = kit.settings[VAESettings], _box(kit), kit.encoder()
    latents = own.latent_size or 2 * size
    posterior = kit.layers(features + size, kit.hidden, 2 * latents)
    model = Autoencoder(encoder, posterior, kit.layers(features + latents, kit.hidden, size))
    return ActionVAE(**kit.training(model), space=space, latent_size=latents, kl_weight=own.kl_weight)


def perturbation(kit: Networks) -> Perturbation:
    """BCQ's perturbation network, with a target network."""
    (space, size), (encoder, features) = _box(kit), kit.encoder()
    model = Torso(encoder, kit.layers(features + size, kit.hidden, size))
    return Perturbation(**kit.training(model), space=space, target=new_target(kit))


def _box(kit: Networks) -> tuple[Any, int]:
    return kit.action_space, ActionLayout(kit.action_space).size
