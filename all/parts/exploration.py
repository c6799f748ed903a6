"""Exploration: ε-greedy schedules and action noise."""

from dataclasses import dataclass
from typing import Literal

from all.approximation import QNetwork
from all.core import Settings, setting
from all.core.spaces import choices
from all.optim import LinearScheduler
from all.parts.cores import CoreSettings
from all.parts.critics import DeepQSettings
from all.parts.networks import Networks
from all.policies import GaussianNoise, GreedyPolicy, OUNoise
from all.policies.noise import Persistence


@dataclass(frozen=True)
class ExplorationSettings(Settings):
    """Exploration"""

    exploration: float | None = setting(None, "constant ε for ε-greedy; auto anneals it", at_least=0, at_most=1)
    initial_exploration: float = setting(1.0, "initial ε", at_least=0, at_most=1)
    final_exploration: float = setting(0.02, "final ε", at_least=0, at_most=1)
    exploration_fraction: float = setting(0.1, "fraction of the run over which ε is annealed", at_least=0, at_most=1)
    exploration_steps: int | None = setting(
        None, "steps over which ε is annealed; auto follows --exploration-fraction", at_least=0
    )

    def check(self, kit: Networks) -> None:
        kit.settings[CoreSettings].require_recurrent()


@dataclass(frozen=True)
class FixedExplorationSettings(Settings):
    """Exploration"""

    exploration: float = setting(0.05, "discrete actions: ε while learning online", at_least=0, at_most=1)


@dataclass(frozen=True)
class NoiseSettings(Settings):
    """Exploration"""

    noise: Literal["gaussian", "ou"] = setting("gaussian", "exploration noise: independent, or Ornstein-Uhlenbeck")
    noise_scale: float = setting(
        0.1, "standard deviation of each new draw of that noise, in units of half the action range", at_least=0
    )


def greedy_policy(kit: Networks, q: QNetwork) -> GreedyPolicy:
    """ε-greedy over `q`."""
    own, n_actions = kit.settings[ExplorationSettings], choices(kit.action_space)[0]
    if FixedExplorationSettings in kit.settings:
        return GreedyPolicy(q, n_actions, kit.settings[FixedExplorationSettings].exploration)
    ends = (own.initial_exploration, own.final_exploration) if own.exploration is None else (own.exploration,) * 2
    share = own.exploration_fraction * kit.task.schedule_steps
    steps = share if own.exploration_steps is None else own.exploration_steps
    return GreedyPolicy(q, n_actions, LinearScheduler(*ends, 0, steps, "exploration"))


def noise(kit: Networks) -> GaussianNoise:
    """For continuous actions. A `ReplayAgent` adds the part named `noise` to those that it chooses."""
    own = kit.settings[NoiseSettings]
    return (OUNoise if own.noise == "ou" else GaussianNoise)(kit.action_space, own.noise_scale)


def persistence(kit: Networks, policy: GreedyPolicy) -> Persistence | None:
    """The `noise` of discrete actions, where `--persistence` asks for any."""
    chance = kit.settings[DeepQSettings].persistence
    return Persistence(chance, policy.epsilon) if chance else None
