"""Policies that have a network of their own."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete
from torch import nn

from all.approximation import FeatureNetwork, Identity, Temperature, VNetwork
from all.core import InputError, Settings, setting
from all.core.items import Items, Outputs
from all.core.spaces import centre_and_half_width, finite_ends, leaf_spaces
from all.nn.deviation import GaussianOutputs
from all.nn.encoders import Network
from all.nn.histories import ControlHead, ControlValue
from all.parts.cores import CoreSettings
from all.parts.critics import for_critic, new_target
from all.parts.networks import Networks
from all.parts.optimizers import OptimizerSettings
from all.parts.weights import orthogonal
from all.policies import (
    DeterministicPolicy,
    GaussianPolicy,
    SoftDeterministicPolicy,
    SoftHybridPolicy,
    SoftmaxPolicy,
    StochasticPolicy,
)
from all.policies.layout import ActionLayout

MOST_COMBINATIONS = 4_096


@dataclass(frozen=True)
class TemperatureSettings(Settings):
    """Policy"""

    initial_temperature: float = setting(1.0, "initial entropy coefficient α", above=0)
    temperature_lr: float | None = setting(
        None, "learning rate of log α; auto is --lr, and 0 keeps α fixed", at_least=0
    )

    def check(self, kit: Networks) -> None:
        combinations = math.prod(ActionLayout(kit.action_space).choices)
        if combinations > MOST_COMBINATIONS and not isinstance(kit.action_space, Discrete):
            raise InputError(
                f"sac takes up to {MOST_COMBINATIONS} discrete combinations, not {combinations}; ppo takes any"
            )
        if kit.acted_on and len(ActionLayout(kit.action_space).choices) > 1:
            raise InputError("sac values every combination of discrete actions, which items cannot share; ppo can")


@dataclass(frozen=True)
class GaussianSettings(Settings):
    """Policy"""

    least_deviation: float = setting(
        0.05, "minimum standard deviation of continuous actions, in units of half the action range", above=0, at_most=1
    )


@dataclass(frozen=True)
class ActorCriticSettings(Settings):
    """Policy"""

    share_encoder: bool = setting(False, "the actor and the critic share every hidden layer")
    initial_deviation: float = setting(
        1.0, "initial standard deviation of continuous actions, in units of half the action range", above=0
    )
    final_deviation: float | None = setting(
        None, "final value of an annealed upper bound on that standard deviation; auto sets no bound", above=0
    )

    def check(self, kit: Networks) -> None:
        own = {name for group in kit.settings for name, value in group.values().items() if value}
        if self.share_encoder and own & {"critic_hidden", "critic_encoder", "critic_only"}:
            raise InputError("--critic-hidden, --critic-encoder and --critic-only need --share-encoder false")


def deterministic_policy(kit: Networks, space: Any = None) -> DeterministicPolicy:
    """μ(s), with a target, within the bounds of `space`: by default those of the actions."""
    space = kit.action_space if space is None else space
    return DeterministicPolicy(**kit.training(kit.model(math.prod(space.shape))), space=space, target=new_target(kit))


def soft_policy(kit: Networks) -> Any:
    """SAC's: a squashed Gaussian, a softmax, or both, as the actions need."""
    space, layout = kit.action_space, ActionLayout(kit.action_space)
    combinations = 0 if isinstance(space, Box) else math.prod(layout.choices)
    training = kit.training(kit.model(combinations + 2 * layout.size))
    if isinstance(space, Discrete):
        return SoftmaxPolicy(**training)
    if isinstance(space, Box):
        return SoftDeterministicPolicy(**training, space=space)
    return SoftHybridPolicy(**training, space=space)


def shared_deviations(kit: Networks) -> list[int]:
    """For each continuous action, the number of its standard deviation, if the items of a set share theirs."""
    items, numbers = kit.items, list[int]()
    boxes = [leaf for leaf in leaf_spaces(kit.action_space) if isinstance(leaf, Box)]
    for box, (each, others) in zip(boxes, items.amounts, strict=True) if items else ():
        first = max(numbers, default=-1) + 1
        numbers += [first + at % (each or others) for at in range(box.low.size)]
    return numbers


def _start_from_nothing(outputs: Any, items: Items, space: Space) -> None:
    """Each item's amounts start at 0, if their bounds allow it. Items often share a budget, and from the middle of
    their ranges they would exceed it so far that asking for less would change nothing."""
    starts, boxes = [], [leaf for leaf in leaf_spaces(space) if isinstance(leaf, Box)]
    for box, (each, _) in zip(boxes, items.amounts, strict=True):
        if each:
            centre, half_width = (x.reshape(-1, each).mean(0) for x in centre_and_half_width(box))
            starts.append((-centre / half_width).where((centre.abs() <= half_width) & (half_width > 0), 0.0))
    if starts:
        outputs.of_item[-1].bias.data[-sum(map(len, starts)) :] = torch.cat(starts)


def _start_within_bounds(actor: nn.Module, box: Box) -> None:
    """An action with one bound is centred on 0. Where that is out of bounds, every draw would be clipped alike."""
    centre = centre_and_half_width(box)[0].numpy()
    if (is_outside := (centre < box.low) | (centre > box.high)).any():
        head = [layer for layer in actor.modules() if isinstance(layer, nn.Linear)][-1]
        head.bias.data[-len(centre) :] = torch.from_numpy(sum(finite_ends(box)) / 2 * is_outside)


def temperature(kit: Networks) -> Temperature:
    own = kit.settings[TemperatureSettings]
    rate = kit.settings[OptimizerSettings].lr if own.temperature_lr is None else own.temperature_lr
    return Temperature(own.initial_temperature, rate, kit.device)


def actor_critic(kit: Networks) -> tuple[FeatureNetwork, Any, VNetwork]:
    """The `features` that they share, if any; a `policy` for any actions; and V."""
    own, core, critic_kit = kit.settings[ActorCriticSettings], kit.settings[CoreSettings], for_critic(kit)
    space, layout = kit.action_space, ActionLayout(kit.action_space)
    outputs, sizes, torso = sum(layout.choices) + layout.size, layout.choices, None
    if core.controls(space) > 1:  # a history core predicts once for each control, and one head serves them all
        choosing = ControlHead(kit.layers(core.core_size, kit.hidden, max(sizes)), sizes)
        valuing = ControlValue(critic_kit.layers(core.core_size, critic_kit.hidden, 1), sizes)
        if own.share_encoder:
            torso, actor, critic = Network(kit.encoder()[0]), nn.Sequential(choosing), nn.Sequential(valuing)
        else:
            actor, critic = Network(kit.encoder()[0], choosing), Network(critic_kit.encoder()[0], valuing)
    elif own.share_encoder and (items := kit.acted_on):
        of_set = kit.set_encoder(items)
        torso = orthogonal(Network(of_set))
        actor = nn.Sequential(kit.item_outputs(of_set, items.choices + items.amounts))
        critic = nn.Sequential(kit.item_outputs(of_set, [Outputs(0, 1)]))
    elif own.share_encoder:
        encoder, features = kit.encoder()
        torso, width = orthogonal(Network(encoder, kit.layers(features, kit.hidden))), (features, *kit.hidden)[-1]
        actor, critic = nn.Sequential(nn.Linear(width, outputs)), nn.Sequential(nn.Linear(width, 1))
    else:
        actor, critic = kit.model(outputs), critic_kit.whole_model(1)
    orthogonal(actor, last_gain=0.01)
    if items := kit.acted_on:
        _start_from_nothing(actor[-1], items, space)
    elif layout.size:
        _start_within_bounds(actor, layout.box)
    if layout.size:
        half_width = centre_and_half_width(layout.box)[1]
        actor.append(GaussianOutputs(half_width, own.initial_deviation, shared_deviations(kit)))
    policy: Any
    if isinstance(space, Discrete):
        policy = SoftmaxPolicy(**kit.training(actor))
    elif isinstance(space, Box) and len(space.shape) == 1:
        policy = GaussianPolicy(**kit.training(actor), space=space)
    else:
        policy = StochasticPolicy(**kit.training(actor), space=space)
    if layout.size and own.final_deviation:
        bound = kit.schedule(math.log(2 * own.initial_deviation), math.log(own.final_deviation), "log_deviation_bound")
        policy.deviation_bound, policy.projection = bound, lambda _: actor[-1].log_deviation.clamp_(max=bound.tensor)  # type: ignore[operator]
    shared = Identity() if torso is None else FeatureNetwork(**kit.training(torso))
    return shared, policy, VNetwork(**critic_kit.training(orthogonal(critic, last_gain=1)))
