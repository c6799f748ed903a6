"""The parts of agents that learn from replay."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from gymnasium.spaces import Box, Discrete
from torch import nn

from all.approximation import FixedTarget, PolyakTarget, QContinuous, QNetwork, Temperature
from all.core import InputError, setting
from all.core.spaces import require_bounded
from all.memory import ExperienceReplayBuffer, PrioritizedReplayBuffer
from all.memory.augmenter import Augmenter
from all.memory.sequences import SequenceReplayBuffer
from all.nn import CategoricalDueling
from all.nn.critics import Critics, Torso
from all.nn.encoders import Network
from all.nn.heads import CategoricalHead, FractionHead, ImplicitQuantileHead, MeanHead, QuantileHead
from all.nn.layers import Float
from all.optim import LinearScheduler
from all.policies import (
    DeterministicPolicy,
    GaussianNoise,
    OUNoise,
    SoftDeterministicPolicy,
    SoftHybridPolicy,
    SoftmaxPolicy,
)
from all.policies.layout import ActionLayout
from all.policies.noise import Persistence
from all.presets.cores import require_recurrent_core
from all.presets.exploration import ExplorationSettings
from all.presets.footprint import fits_on_gpu, require_room_for_replay, require_room_for_rows
from all.presets.networks import ActorCriticSettings, Networks, NetworkSettings, Task

MOST_COMBINATIONS = 4_096


@dataclass(frozen=True)
class ReplayParts(NetworkSettings):
    """Networks and replay"""

    q_head: Literal["mean", "categorical", "qr", "iqn", "fqf"] = setting("mean", "what a critic predicts of the return")
    n_atoms: int = setting(51, "atoms of the categorical head", at_least=2, at_most=1_000)
    v_min: float = setting(-10.0, "lowest atom, in scaled returns")
    v_max: float = setting(10.0, "highest atom, in scaled returns")
    n_quantiles: int | None = setting(
        None, "quantiles of a quantile head; auto is 32, or 64 for iqn", at_least=2, at_most=1_000
    )
    fraction_lr_scale: float = setting(0.01, "learning rate of fqf's fractions, as a share of the critic's", at_least=0)
    share_encoder: bool = setting(False, "all critics share every layer but the last hidden one")
    replay_buffer_size: int = setting(100_000, "transitions kept", at_least=1)
    compress_frames: bool = setting(False, "keep image frames losslessly compressed in replay")
    prioritized: bool = setting(False, "sample transitions by their error")
    priority_exponent: float = setting(0.6, "α of prioritized replay", at_least=0)
    importance_exponent: float = setting(0.4, "β of prioritized replay, which rises to 1", at_least=0, at_most=1)
    augment: tuple[str, ...] = setting((), "augmentations of sampled observations, such as shift or amplitude")
    augment_draws: int = setting(1, "augmented copies of each transition", at_least=1, at_most=64)
    burn_in: int = setting(4, "first rows of a replayed sequence, which only warm the core's state up", at_least=0)

    @property
    def quantiles(self) -> int:
        return self.n_quantiles or (64 if self.q_head == "iqn" else 32)

    def check(self, task: Task, config: Any) -> None:
        require_recurrent_core(self.core)
        super().check(task, config)
        if self.core != "none" and self.burn_in >= self.sequence_length:
            raise InputError(
                f"a --burn-in of {self.burn_in} leaves nothing of a --sequence-length of {self.sequence_length} to "
                "learn from; lower the one or raise the other"
            )
        if self.core != "none" and self.augment:
            raise InputError("--augment draws anew for each row, so it cannot go with a --core; --frame-stack can")
        if self.v_min >= self.v_max:
            raise InputError(f"--v-min must be below --v-max, but they are {self.v_min} and {self.v_max}")
        if self.augment_draws > 1 and not self.augment:
            raise InputError("--augment-draws needs --augment")
        if self.norm == "batch" and config.minibatch_size < 2:
            raise InputError("--norm batch needs a --minibatch-size of 2 or more")
        require_room_for_replay(task, self.replay_buffer_size, self.compress_frames)
        require_room_for_rows(task, 2 * config.minibatch_size, "a minibatch", "--minibatch-size")

    def replay(self, task: Task) -> dict[str, Any]:
        size, compress = self.replay_buffer_size, self.compress_frames
        # A dataset's rows and sequences are put together in main memory.
        device = task.device if fits_on_gpu(task, size) and not task.updates and self.core == "none" else None
        storage: Any = {"store_device": device, "compress": compress and not device}
        memory = ExperienceReplayBuffer(size, **storage)
        alpha, beta = 0.0, LinearScheduler(self.importance_exponent, 1, 0, task.schedule_steps, "importance_exponent")
        if self.prioritized:
            alpha = self.priority_exponent
            memory = PrioritizedReplayBuffer(size, alpha, beta, **storage)
        if self.core != "none":
            memory = SequenceReplayBuffer(size, self.sequence_length, self.burn_in, alpha, beta, compress=compress)
        augmenter = (
            Augmenter(self.augment, task.observation_space, task.frames, self.augment_draws) if self.augment else None
        )
        return {"memory": memory, "augmenter": augmenter}

    def critics(
        self, networks: Networks, n: int, choices: int, values: int = 0, dueling: bool = False, noise: float = 0.0
    ) -> dict[str, Any]:
        """`n` critics that take `values` continuous actions and tell `choices` discrete ones apart.

        The last hidden layer belongs to the head, so that dueling streams and quantile embeddings each have one.
        """
        hidden, torsos, width = networks.settings.hidden, [], 0
        if self.constructors and self.constructors.keys() & {"q", "q2"}:
            return networks.training(self._own_critics(networks.task, n, robust=not values), "q")
        for _ in range(1 if self.share_encoder else n):
            encoder, features = networks.encoder()
            torsos.append(Torso(encoder, networks.layers(features + values, hidden[:-1])))
            width = (features + values, *hidden[:-1])[-1]
        stream = partial(networks.layers, width, hidden[-1:], noise=noise)

        def outputs(k: int) -> nn.Module:
            return CategoricalDueling(stream(k), stream(choices * k)) if dueling else stream(choices * k)

        head = {
            "mean": partial(MeanHead, outputs, robust=not values),
            "categorical": partial(CategoricalHead, outputs, self.n_atoms, self.v_min, self.v_max),
            "qr": partial(QuantileHead, outputs, self.quantiles),
            "iqn": partial(ImplicitQuantileHead, outputs, width, self.quantiles),
            "fqf": partial(FractionHead, outputs, width, self.quantiles),
        }[self.q_head]
        return networks.training(Critics(torsos, [head() for _ in range(n)]), "q", self.fraction_lr_scale)  # type: ignore[operator]

    def _own_critics(self, task: Task, n: int, robust: bool) -> Critics:
        if self.q_head not in ("mean", "categorical"):
            raise InputError(f"a whole q network needs --q-head mean or categorical; {self.q_head} takes a --model")
        offered = {"atoms": self.n_atoms, "sigma": getattr(self, "noisy_sigma", 0.0)}

        def head(*parts: str) -> nn.Module:
            model: Any = next(own for part in parts if (own := self.own(part, task, **offered)) is not None)
            if self.q_head == "mean":
                return MeanHead(lambda _: model, robust)
            return CategoricalHead(lambda _: model, self.n_atoms, self.v_min, self.v_max)

        heads = [head("q2", "q") if index else head("q", "q2") for index in range(n)]
        return Critics([Torso(Float(), nn.Identity()) for _ in heads], heads)


@dataclass(frozen=True)
class DeepQParts(ExplorationSettings, ReplayParts):
    """Networks, replay and exploration"""

    constructible = ("q",)

    dueling: bool = setting(False, "separate streams for the value and the advantages")
    noisy: bool = setting(False, "explore with noisy layers in the head")
    noisy_sigma: float = setting(0.5, "σ₀ of the noisy layers", above=0)
    persistence: float = setting(0.0, "chance, times ε, of repeating the last action", at_least=0, below=1)
    target_update_frequency: int = setting(1_000, "steps between copies to the target network", at_least=1)

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        n_actions = ActionLayout(task.action_space).choices[0]
        critics = self.critics(
            Networks(task, self), config.n_critics, n_actions, 0, self.dueling, self.noisy * self.noisy_sigma
        )
        q = QNetwork(
            **critics, target=FixedTarget(max(1, round(self.target_update_frequency / config.update_frequency)))
        )
        policy = self.greedy_policy(q, task)
        noise = Persistence(self.persistence, policy.epsilon) if self.persistence else None
        return {"q": q, "policy": policy, "noise": noise, **self.replay(task)}


@dataclass(frozen=True)
class ActorParts(ActorCriticSettings, ReplayParts):
    constructible = ("q", "q2", "policy")

    polyak_rate: float = setting(
        0.005, "how far targets move towards their networks in each policy update", above=0, at_most=1
    )

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        require_bounded(ActionLayout(task.action_space).box, "a squashed policy")

    def actor(self, networks: Networks, outputs: int) -> dict[str, Any]:
        if (own := self.own("policy", networks.task)) is not None:
            return networks.training(own, "policy")
        encoder, features = networks.encoder()
        return networks.training(Network(encoder, networks.layers(features, self.hidden, outputs)), "policy")


@dataclass(frozen=True)
class DeterministicParts(ActorParts):
    """Networks, replay and exploration"""

    noise: Literal["gaussian", "ou"] = setting("gaussian", "exploration noise: independent, or Ornstein-Uhlenbeck")
    noise_scale: float = setting(0.1, "deviation of that noise, in half-widths of the action range", at_least=0)

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        space: Any = task.action_space
        networks, size = Networks(task, self), math.prod(space.shape)
        # The critics' targets follow on every update, so with a delayed policy they take smaller steps.
        critic_rate = 1 - (1 - self.polyak_rate) ** (1 / getattr(config, "policy_delay", 1))
        critics = self.critics(networks.using(self.for_critic()), config.n_critics, 1, size)
        return {
            "q": QContinuous(**critics, space=space, target=PolyakTarget(critic_rate)),
            "policy": DeterministicPolicy(
                **self.actor(networks, size), space=space, target=PolyakTarget(self.polyak_rate)
            ),
            "noise": (OUNoise if self.noise == "ou" else GaussianNoise)(space, self.noise_scale),
            **self.replay(task),
        }


@dataclass(frozen=True)
class SoftParts(ActorParts):
    """Networks and replay"""

    initial_temperature: float = setting(1.0, "the entropy bonus's weight α at the start", above=0)
    temperature_lr: float | None = setting(None, "learning rate of log α; auto is --lr, and 0 holds α", at_least=0)

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        combinations = math.prod(ActionLayout(task.action_space).choices)
        if combinations > MOST_COMBINATIONS and not isinstance(task.action_space, Discrete):
            raise InputError(
                f"sac takes up to {MOST_COMBINATIONS} discrete combinations, not {combinations}; ppo takes any"
            )

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        space, layout, networks = task.action_space, ActionLayout(task.action_space), Networks(task, self)
        choices, target = math.prod(layout.choices), PolyakTarget(self.polyak_rate)
        critics = self.critics(networks.using(self.for_critic()), config.n_critics, choices, layout.size)
        rate = self.lr if self.temperature_lr is None else self.temperature_lr
        temperature = partial(Temperature, self.initial_temperature, rate, task.device)
        parts: dict[str, Any]
        if isinstance(space, Discrete):
            parts = {"q": QNetwork(**critics, target=target), "policy": SoftmaxPolicy(**self.actor(networks, choices))}
        elif isinstance(space, Box):
            policy = SoftDeterministicPolicy(**self.actor(networks, 2 * layout.size), space=space)
            parts = {"q": QContinuous(**critics, space=space, target=target), "policy": policy}
        else:
            parts = {
                "q": QContinuous(**critics, space=layout.box, hybrid=True, target=target),
                "policy": SoftHybridPolicy(**self.actor(networks, choices + 2 * layout.size), space=space),
                "discrete_temperature": temperature(),
            }
        return {**parts, "temperature": temperature(), **self.replay(task)}


@dataclass(frozen=True)
class TruncatedParts(SoftParts):
    """Networks and replay"""

    def check(self, task: Task, config: Any) -> None:
        super().check(task, config)
        if self.q_head not in ("qr", "iqn"):
            raise InputError(
                f"tqc needs equally likely quantiles, so --q-head {self.q_head} cannot work; qr and iqn do"
            )
        if getattr(config, "dropped_quantiles", 0) >= self.quantiles:
            raise InputError(f"--dropped-quantiles must be below --n-quantiles, {self.quantiles}")
        if config.target_reduction != "min":
            raise InputError("tqc pools its critics, so --target-reduction cannot apply; sac with --q-head qr takes it")
