"""Critics, values and their targets."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from gymnasium.spaces import Box, Discrete
from torch import nn

from all.approximation import FixedTarget, PolyakTarget, QContinuous, QNetwork, TargetNetwork, VNetwork
from all.core import InputError, Settings, setting
from all.core.items import Outputs
from all.core.spaces import choices, require_bounded
from all.functional.losses import half_squared_error, huber, squared_error
from all.nn import CategoricalDueling
from all.nn.critics import Critics, Torso
from all.nn.heads import CategoricalHead, FractionHead, ImplicitQuantileHead, MeanHead, QuantileHead
from all.parts.networks import EncoderName, Networks
from all.policies.layout import ActionLayout


@dataclass(frozen=True)
class CriticSettings(Settings):
    """Critics"""

    q_head: Literal["mean", "categorical", "qr", "iqn", "fqf"] = setting(
        "mean", "what a critic predicts: the mean return, or its distribution"
    )
    huber: bool = setting(
        False,
        "discrete actions: the mean head has the Huber loss, which underrates rare large rewards",
        needs=("q_head", "mean"),
    )
    n_atoms: int = setting(
        51, "atoms of the categorical head", at_least=2, at_most=1_000, needs=("q_head", "categorical")
    )
    v_min: float = setting(-10.0, "lowest atom, as a return after reward scaling", needs=("q_head", "categorical"))
    v_max: float = setting(10.0, "highest atom, as a return after reward scaling", needs=("q_head", "categorical"))
    n_quantiles: int | None = setting(
        None,
        "quantiles of a quantile head; auto is 32, or 64 for iqn",
        at_least=2,
        at_most=1_000,
        needs=("q_head", "qr", "iqn", "fqf"),
    )
    fraction_lr_scale: float = setting(0.01, "learning rate of fqf's fractions, relative to the critic's", at_least=0)
    share_encoder: bool = setting(False, "all critics share every layer but the last hidden one")

    @property
    def quantiles(self) -> int:
        return self.n_quantiles or (64 if self.q_head == "iqn" else 32)

    def check(self, kit: Networks) -> None:
        if self.v_min >= self.v_max:
            raise InputError(f"--v-min must be below --v-max, but they are {self.v_min} and {self.v_max}")


@dataclass(frozen=True)
class OwnCriticSettings(Settings):
    """Critics"""

    critic_hidden: tuple[int, ...] | None = setting(None, "the critic's own --hidden", at_least=1, at_most=65_536)
    critic_encoder: EncoderName | None = setting(None, "the critic's own --encoder")
    critic_optimizer: Any | None = setting(None, "the critic's own --optimizer")
    critic_lr: float | None = setting(None, "the critic's own --lr", above=0)


@dataclass(frozen=True)
class DuelingSettings(Settings):
    """Critics"""

    dueling: bool = setting(False, "discrete actions: separate streams for the value and the advantages")


@dataclass(frozen=True)
class DeepQSettings(Settings):
    """Critics"""

    noisy: bool = setting(False, "explore with NoisyNet layers in the head")
    noisy_sigma: float = setting(0.5, "σ₀ of the noisy layers", above=0, needs=("noisy",))
    persistence: float = setting(0.0, "repeat the last action with this probability times ε", at_least=0, below=1)
    target_update_frequency: int = setting(1_000, "environment steps between target network updates", at_least=1)


@dataclass(frozen=True)
class TargetSettings(Settings):
    """Critics"""

    target_update_frequency: int | None = setting(
        None, "gradient steps between hard target updates; auto makes soft updates by --polyak-rate", at_least=1
    )


@dataclass(frozen=True)
class ActorSettings(Settings):
    """Policy"""

    polyak_rate: float = setting(
        0.005,
        "τ of the soft target update, at each update; in td3, at each policy update",
        above=0,
        at_most=1,
    )

    def check(self, kit: Networks) -> None:
        require_bounded(ActionLayout(kit.action_space).box, "a squashed policy")


def for_critic(kit: Networks) -> Networks:
    """The kit in which `--critic-lr` and the like stand for `--lr` and the like. It sees all observations."""
    own = kit.settings[OwnCriticSettings].values()
    kit = kit.using(critic_only=())
    return kit.using(**{name.removeprefix("critic_"): value for name, value in own.items() if value is not None})


def new_target(kit: Networks, delay: int = 1) -> TargetNetwork:
    """A new target, copied or averaged as the settings say. It moves by `--polyak-rate` in `delay` updates."""
    if DeepQSettings in kit.settings:
        steps = kit.settings[DeepQSettings].target_update_frequency
        return FixedTarget(max(1, round(steps / kit.config.update_frequency)))
    if updates := kit.settings[TargetSettings].target_update_frequency:
        return FixedTarget(updates)
    return PolyakTarget(1 - (1 - kit.settings[ActorSettings].polyak_rate) ** (1 / delay))


def critics(kit: Networks, target: TargetNetwork | None = None) -> Any:
    """`--n-critics` of them, with their `--q-head` and a target: a `QNetwork` for Discrete, or else a `QContinuous`."""
    space, layout = kit.action_space, ActionLayout(kit.action_space)
    training = ensemble(for_critic(kit), kit.config.n_critics, math.prod(layout.choices), layout.size)
    training["target"] = target or new_target(kit)
    if isinstance(space, Discrete):
        return QNetwork(**training)
    return QContinuous(
        **training, space=space if isinstance(space, Box) else layout.box, hybrid=not isinstance(space, Box)
    )


def ensemble(kit: Networks, n: int, choices: int, values: int) -> dict[str, Any]:
    """`n` critics that take `values` continuous actions as input, and have an output for each of `choices` discrete.

    The last hidden layer belongs to the head, so that dueling streams and quantile embeddings each have one.
    """
    own, deep, torsos = kit.settings[CriticSettings], kit.settings[DeepQSettings], list[Any]()
    width: Any = 0
    items, noise = kit.acted_on, deep.noisy_sigma if deep.noisy else 0.0
    layout = ActionLayout(kit.action_space)
    if items and (len(layout.choices) > 1 or values != layout.size):
        raise InputError("these critics value every combination of discrete actions, which a set's items cannot share")
    for _ in range(1 if own.share_encoder else n):
        if items:
            torsos.append(kit.set_encoder(items, takes_actions=True))
            width = torsos[0].widths
        else:
            encoder, features = kit.encoder()
            torsos.append(Torso(encoder, kit.layers(features + values, kit.hidden[:-1])))
            width = (features + values, *kit.hidden[:-1])[-1]
    stream = partial(kit.layers, width, kit.hidden[-1:], noise=noise)

    def outputs(k: int) -> nn.Module:
        if items:  # an item's value is always the whole set's plus its advantage
            return kit.item_outputs(torsos[0], items.choices or [Outputs(0, 1)], k, bool(items.choices), noise)
        is_dueling = kit.settings[DuelingSettings].dueling
        return CategoricalDueling(stream(k), stream(choices * k)) if is_dueling else stream(choices * k)

    head: Any = {
        "mean": partial(MeanHead, outputs, squared_error if values else huber if own.huber else half_squared_error),
        "categorical": partial(CategoricalHead, outputs, own.n_atoms, own.v_min, own.v_max),
        "qr": partial(QuantileHead, outputs, own.quantiles),
        "iqn": partial(ImplicitQuantileHead, outputs, width, own.quantiles),
        "fqf": partial(FractionHead, outputs, width, own.quantiles),
    }[own.q_head]
    return kit.training(Critics(torsos, [head() for _ in range(n)]), own.fraction_lr_scale)


def action_values(kit: Networks) -> QNetwork:
    """One plain Q for Discrete actions, with no target."""
    return QNetwork(**kit.training(kit.model(choices(kit.action_space)[0])))


def value(kit: Networks) -> VNetwork:
    """V(s)."""
    kit = for_critic(kit)
    return VNetwork(**kit.training(kit.whole_model(1)))
