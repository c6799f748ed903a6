"""The parts of agents that learn from rollouts."""

from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Box, Discrete
from torch import nn

from all.approximation import FeatureNetwork, QNetwork, VNetwork
from all.core import InputError, setting
from all.core.spaces import centre_and_half_width, choices
from all.memory.rollout import EpisodeRollout
from all.nn.encoders import GaussianOutputs, Network
from all.nn.histories import ControlHead, ControlValue
from all.nn.layers import Float
from all.policies import GaussianPolicy, SoftmaxPolicy, StochasticPolicy
from all.policies.layout import ActionLayout
from all.presets.cores import require_recurrent_core
from all.presets.exploration import ExplorationSettings
from all.presets.footprint import require_room_for_rows
from all.presets.networks import ActorCriticSettings, Networks, NetworkSettings, Task, orthogonal


@dataclass(frozen=True)
class RolloutParts(NetworkSettings):
    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        if self.core in ("lstm", "gru", "gtrxl") and min(config.n_steps, self.sequence_length) == 1:
            raise InputError(f"--core {self.core} cannot learn from single rows; raise --n-steps and --sequence-length")
        rows = config.n_steps * task.n_envs
        require_room_for_rows(task, rows, "a rollout", "--n-steps or --n-envs")
        if config.minibatch_size is None and config.minibatches > rows:
            raise InputError(f"--minibatches must be at most the rollout's {rows} rows, not {config.minibatches}")
        if self.norm == "batch" and config.batch_size(rows) < 2:
            raise InputError("--norm batch needs minibatches of 2 rows or more")

    def sequences(self, config: Any) -> dict[str, Any]:
        return {} if self.core == "none" else {"sequence_length": min(self.sequence_length, config.n_steps)}


@dataclass(frozen=True)
class ActorCriticParts(ActorCriticSettings, RolloutParts):
    """Networks"""

    constructible = ("features", "policy", "v")

    share_encoder: bool = setting(False, "the actor and the critic share every hidden layer")
    initial_deviation: float = setting(
        1.0, "of continuous actions at the start, in half-widths of their range", above=0
    )

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        if self.share_encoder and (self.critic_hidden or self.critic_encoder):
            raise InputError("--critic-hidden and --critic-encoder need --share-encoder false")

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        space, layout, networks = task.action_space, ActionLayout(task.action_space), Networks(task, self)
        critic_networks, parts = networks.using(self.for_critic()), self.sequences(config)
        outputs = sum(layout.choices) + layout.size
        own: dict[str, Any] = {part: self.own(part, task) for part in self.constructors or ()}
        if self.controls(space) > 1:
            actor, critic = self._for_each_control(networks, critic_networks, layout.choices, parts)
        elif self.share_encoder or "features" in own or (own and isinstance(space, Discrete)):
            torso, width = self._torso(networks, own.get("features"))
            parts["features"] = FeatureNetwork(**networks.training(torso, "features"))
            actor, critic = nn.Sequential(nn.Linear(width, outputs)), nn.Sequential(nn.Linear(width, 1))
        else:
            actor, critic = whole_network(networks, outputs), whole_network(critic_networks, 1)
        orthogonal(actor, last_gain=0.01)
        if layout.size:
            actor.append(GaussianOutputs(centre_and_half_width(layout.box)[1], self.initial_deviation))
        training = networks.training(own.get("policy", actor), "policy")
        policy: Any
        if isinstance(space, Discrete):
            policy = SoftmaxPolicy(**training)
        elif isinstance(space, Box) and len(space.shape) == 1:
            policy = GaussianPolicy(**training, space=space)
        else:
            policy = StochasticPolicy(**training, space=space)
        return {
            **parts,
            "policy": policy,
            "v": VNetwork(**critic_networks.training(own.get("v", orthogonal(critic, last_gain=1)), "v")),
        }

    def _torso(self, networks: Networks, own: nn.Module | None) -> tuple[nn.Module, int]:
        if own is not None:
            return own, networks.feature_count(nn.Sequential(Float(), own))
        encoder, features = networks.encoder()
        return orthogonal(Network(encoder, networks.layers(features, self.hidden))), (features, *self.hidden)[-1]

    def _for_each_control(
        self, networks: Networks, critic_networks: Networks, sizes: list[int], parts: dict[str, Any]
    ) -> tuple[nn.Sequential, nn.Sequential]:
        """A history core predicts once for each control, and one head serves them all."""
        choosing = ControlHead(networks.layers(self.core_size, self.hidden, max(sizes)), sizes)
        valuing = ControlValue(critic_networks.layers(self.core_size, critic_networks.settings.hidden, 1), sizes)
        if self.share_encoder:
            parts["features"] = FeatureNetwork(**networks.training(Network(networks.encoder()[0]), "features"))
            return nn.Sequential(choosing), nn.Sequential(valuing)
        return Network(networks.encoder()[0], choosing), Network(critic_networks.encoder()[0], valuing)


@dataclass(frozen=True)
class EpisodicParts(ActorCriticParts):
    """Networks"""

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        if task.n_envs > 1:
            raise InputError(
                f"vpg learns from whole episodes of one environment, not {task.n_envs}; a2c takes any --n-envs"
            )

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        return {**super().build(task, config), "memory": EpisodeRollout(config.n_steps)}


@dataclass(frozen=True)
class OnlineQParts(ExplorationSettings, RolloutParts):
    """Networks and exploration"""

    constructible = ("q",)

    def check(self, task: Task, config: Any) -> None:
        require_recurrent_core(self.core)
        super().check(task, config)

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        networks = Networks(task, self)
        model = self.own("q", task)
        model = whole_network(networks, choices(task.action_space)[0]) if model is None else model
        q = QNetwork(**networks.training(model, "q"))
        return {"q": q, "policy": self.greedy_policy(q, task), **self.sequences(config)}


def whole_network(networks: Networks, outputs: int) -> nn.Sequential:
    encoder, features = networks.encoder()
    return Network(encoder, networks.layers(features, networks.settings.hidden, outputs))
