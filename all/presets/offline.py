"""The parts of agents that learn from a dataset. Their exploration matters only if they go on learning online."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium.spaces import Box, Discrete

from all.approximation import Approximation, FixedTarget, PolyakTarget, QContinuous, QNetwork, TargetNetwork, VNetwork
from all.approximation.multiplier import Multiplier
from all.core import InputError, Settings, setting
from all.core.settings import flag
from all.core.spaces import centre_and_half_width, choices
from all.nn import RLNetwork
from all.nn.critics import Torso
from all.nn.deviation import FlooredGaussianOutputs
from all.nn.encoders import Network
from all.policies import DeterministicPolicy, GaussianNoise, GreedyPolicy, StochasticPolicy
from all.policies.drawing import ClippedGaussian, DrawingPolicy, SquashedGaussian
from all.policies.generative import ActionVAE, Autoencoder, Perturbation
from all.policies.layout import ActionLayout
from all.presets.networks import Networks, Task
from all.presets.off_policy import ActorParts, ReplayParts

INITIAL_DEVIATION = 0.5


@dataclass(frozen=True)
class _GaussianSettings(Settings):
    least_deviation: float = setting(0.05, "of continuous actions, in half-widths of their range", above=0, at_most=1)


@dataclass(frozen=True)
class CloningParts(_GaussianSettings, ReplayParts):
    """Networks and replay"""

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        _refuse(self, ("q_head", "share_encoder", "prioritized"), "bc has no critic")
        _refuse(config, ("n_critics", "target_reduction", "bootstrap"), "bc has no critic")

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        networks, layout = Networks(task, self), ActionLayout(task.action_space)
        model = _network(networks, sum(layout.choices) + layout.size)
        if layout.size:
            half_width = centre_and_half_width(layout.box)[1]
            model.append(FlooredGaussianOutputs(half_width, INITIAL_DEVIATION, self.least_deviation))
        policy = StochasticPolicy(**networks.training(model, "policy"), space=task.action_space)
        return {"policy": policy, **self.replay(task)}


@dataclass(frozen=True)
class _OfflineParts(ActorParts):
    target_update_frequency: int | None = setting(
        None, "updates between copies to the target networks; auto moves them by --polyak-rate instead", at_least=1
    )

    def target(self) -> TargetNetwork:
        frequency = self.target_update_frequency
        return FixedTarget(frequency) if frequency else PolyakTarget(self.polyak_rate)

    def continuous(self, networks: Networks, config: Any) -> dict[str, Any]:
        """Critics and replay."""
        space: Any = networks.task.action_space
        critics = self.critics(networks.using(self.for_critic()), config.n_critics, 1, ActionLayout(space).size)
        return {"q": QContinuous(**critics, space=space, target=self.target()), **self.replay(networks.task)}


@dataclass(frozen=True)
class WeightedParts(_GaussianSettings, _OfflineParts):
    """Networks and replay"""

    def policy(self, networks: Networks, **options: Any) -> DrawingPolicy:
        space: Any = networks.task.action_space
        size = ActionLayout(space).size
        model = _network(networks, size)
        model.append(FlooredGaussianOutputs(torch.ones(size), INITIAL_DEVIATION, self.least_deviation))
        return DrawingPolicy(**networks.training(model, "policy"), space=space, distribution=ClippedGaussian, **options)

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        networks = Networks(task, self)
        return {**self.continuous(networks, config), "policy": self.policy(networks)}


@dataclass(frozen=True)
class RegressionParts(WeightedParts):
    """Networks and replay"""

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        networks = Networks(task, self)
        return {**self.continuous(networks, config), "policy": self.policy(networks, target=self.target())}


@dataclass(frozen=True)
class ImplicitParts(WeightedParts):
    """Networks and replay"""

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        if config.target_reduction == "none":
            raise InputError("iql has one V for all its critics, so --target-reduction none cannot work; min does")

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        networks = Networks(task, self)
        critic_networks = networks.using(self.for_critic())
        v = VNetwork(**critic_networks.training(_network(critic_networks, 1), "v"))
        return {**self.continuous(networks, config), "policy": self.policy(networks), "v": v}


@dataclass(frozen=True)
class _DiscreteParts(_OfflineParts):
    dueling: bool = setting(False, "discrete actions: separate streams for the value and the advantages")
    exploration: float = setting(0.05, "discrete actions: ε while learning online", at_least=0, at_most=1)

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        if isinstance(task.action_space, Discrete):
            shared = _DiscreteParts.types()
            _refuse(self, [name for name in self.types() if name not in shared], "the actions are discrete")
        else:
            _refuse(self, ("dueling", "exploration"), "the actions are continuous")

    def discrete(self, networks: Networks, config: Any) -> dict[str, Any]:
        n_actions = choices(networks.task.action_space)[0]
        critics = self.critics(networks.using(self.for_critic()), config.n_critics, n_actions, 0, self.dueling)
        q = QNetwork(**critics, target=self.target())
        return {"q": q, "policy": GreedyPolicy(q, n_actions, self.exploration), **self.replay(networks.task)}


@dataclass(frozen=True)
class _ConstrainedParts(_OfflineParts):
    initial_temperature: float = setting(1.0, "the entropy bonus's weight at the start", above=0)
    temperature_lr: float = setting(1e-4, "learning rate of its logarithm; 0 holds it", at_least=0)
    initial_multiplier: float = setting(1.0, "the constraint's weight α at the start", above=0)
    multiplier_lr: float = setting(1e-4, "learning rate of log α; 0 holds α", at_least=0)

    def constrained(self, networks: Networks, config: Any) -> dict[str, Any]:
        space: Any = networks.task.action_space
        actor, device = self.actor(networks, 2 * ActionLayout(space).size), networks.task.device
        return {
            **self.continuous(networks, config),
            "policy": DrawingPolicy(**actor, space=space, distribution=SquashedGaussian),
            "temperature": Multiplier(self.initial_temperature, self.temperature_lr, device, name="temperature"),
            "multiplier": Multiplier(self.initial_multiplier, self.multiplier_lr, device),
        }


@dataclass(frozen=True)
class ConservativeParts(_ConstrainedParts, _DiscreteParts):
    """Networks, replay and exploration"""

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        build = self.discrete if isinstance(task.action_space, Discrete) else self.constrained
        return build(Networks(task, self), config)


@dataclass(frozen=True)
class _GenerativeParts(_OfflineParts):
    latent_size: int | None = setting(
        None, "dimensions of the VAE's latent; auto is twice the action's size", at_least=1, at_most=1_000
    )
    kl_weight: float = setting(0.5, "β of the VAE; lower lets it propose a wider range of actions", at_least=0)

    def vae(self, networks: Networks) -> ActionVAE:
        space: Any = networks.task.action_space
        size, (encoder, features) = ActionLayout(space).size, networks.encoder()
        latents = self.latent_size or 2 * size
        posterior = networks.layers(features + size, self.hidden, 2 * latents)
        model = Autoencoder(encoder, posterior, networks.layers(features + latents, self.hidden, size))
        return ActionVAE(**networks.training(model, "vae"), space=space, latent_size=latents, kl_weight=self.kl_weight)

    def perturber(self, networks: Networks) -> Perturbation:
        space: Any = networks.task.action_space
        size, (encoder, features) = ActionLayout(space).size, networks.encoder()
        model = Torso(encoder, networks.layers(features + size, self.hidden, size))
        return Perturbation(**networks.training(model, "perturbation"), space=space, target=self.target())


@dataclass(frozen=True)
class SupportParts(_ConstrainedParts, _GenerativeParts):
    """Networks and replay"""

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        networks = Networks(task, self)
        return {**self.constrained(networks, config), "vae": self.vae(networks)}


@dataclass(frozen=True)
class _NoiseSettings(Settings):
    noise_scale: float = setting(0.1, "deviation of the noise on actions online, in half-widths", at_least=0)


@dataclass(frozen=True)
class BatchConstrainedParts(_NoiseSettings, _GenerativeParts, _DiscreteParts):
    """Networks, replay and exploration"""

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        space, networks = task.action_space, Networks(task, self)
        if isinstance(space, Discrete):
            logits = RLNetwork(_network(networks, int(space.n)))
            return {**self.discrete(networks, config), "clone": Approximation(**networks.training(logits, "clone"))}
        parts = {"vae": self.vae(networks), "policy": self.perturber(networks)}
        return {**self.continuous(networks, config), **parts, "noise": GaussianNoise(space, self.noise_scale)}


@dataclass(frozen=True)
class LatentParts(_NoiseSettings, _GenerativeParts):
    """Networks, replay and exploration"""

    latent_bound: float = setting(2.0, "bound on the policy's latents; more reaches rarer actions", above=0)
    perturbation: bool = setting(False, "a second network moves the decoded action, by at most --flexibility")
    pretraining_fraction: float = setting(0.2, "share of --updates that trains the VAE alone", at_least=0, below=1)

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        if self.norm == "batch":
            raise InputError("plas freezes its VAE, which --norm batch would go on changing; --norm layer works")
        if not self.perturbation:
            _refuse(config, ["flexibility"], "--perturbation is off")

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        networks = Networks(task, self)
        vae = self.vae(networks)
        latents = Box(-self.latent_bound, self.latent_bound, (vae.latent_size,))
        return {
            **self.continuous(networks, config),
            "vae": vae,
            "policy": DeterministicPolicy(**self.actor(networks, vae.latent_size), space=latents, target=self.target()),
            "perturbation": self.perturber(networks) if self.perturbation else None,
            "pretraining": round(self.pretraining_fraction * task.updates),
            "noise": GaussianNoise(task.action_space, self.noise_scale),
        }


def _network(networks: Networks, outputs: int) -> Network:
    encoder, features = networks.encoder()
    return Network(encoder, networks.layers(features, networks.settings.hidden, outputs))


def _refuse(settings: Settings, names: Any, reason: str) -> None:
    """Settings that would be ignored must be left as they are."""
    for field in dataclasses.fields(settings):
        if field.name in names and getattr(settings, field.name) != field.default:
            raise InputError(f"{flag(field.name)} cannot apply, since {reason}")
