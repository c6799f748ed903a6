import dataclasses
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from all.approximation import Approximation, TargetNetwork
from all.core import InputError, Settings, State
from all.core.settings import flag
from all.nn import RLNetwork
from all.optim import LinearScheduler
from all.parts import actors, critics, exploration, memories, offline
from all.parts.footprint import require_room_for_networks
from all.parts.networks import Networks
from all.parts.task import PartSettings, Task


class Kit(Networks):
    """What an agent's `build` gets. Each part comes sized for the spaces, on the device, with the run's optimizer,
    schedule and scalers. Assign it to an attribute, and it is captured, saved, logged and exported under that name.

    `observation_space` is what reaches the agent, after any bodies. `config` is the agent's own.
    """

    def __init__(self, task: Task, settings: PartSettings, config: Any, lender: Any = None) -> None:
        super().__init__(task, settings)
        self.observation_space, self.action_space, self.device = task.observation_space, task.action_space, task.device
        self.config, self.lender = config, lender  # the agent that `presets` names

    def network(self, outputs: int, trained: bool = True, target: TargetNetwork | None = None) -> Approximation:
        """From states to `outputs` numbers each, through an encoder and the `hidden` layers."""
        return self.module(_OfStates(self.model(outputs)).requires_grad_(trained), target)

    def module(self, module: nn.Module, target: TargetNetwork | None = None) -> Approximation:
        """Any module of your own, which is called as it is. `encoder` and `layers` give pieces for one."""
        return Approximation(**self.training(module), target=target)

    def schedule(self, start: float, end: float, name: str) -> LinearScheduler:
        """A value that moves over the whole run. Read it as `tensor` in captured code."""
        return LinearScheduler(start, end, 0, self.task.schedule_steps, name)

    def check(self) -> None:
        """Refuse settings that cannot work together, before anything is allocated."""
        require_room_for_networks(self.task, self.hidden)
        for group in self.settings:
            if hasattr(group, "check"):
                group.check(self)

    def refuse(self, names: Collection[str], reason: str) -> None:
        """Settings that would be ignored must be left as they are."""
        group: Settings
        for group in (*self.settings, self.config):
            for field in dataclasses.fields(group):
                if field.name in names and getattr(group, field.name) != field.default:
                    raise InputError(f"{flag(field.name)} cannot apply, since {reason}")

    actor_critic = actors.actor_critic
    deterministic_policy = actors.deterministic_policy
    soft_policy = actors.soft_policy
    temperature = actors.temperature
    action_values = critics.action_values
    for_critic = critics.for_critic
    target = critics.target
    value = critics.value
    critics = critics.critics
    greedy_policy = exploration.greedy_policy
    noise = exploration.noise
    persistence = exploration.persistence
    augmenter = memories.augmenter
    replay = memories.replay
    cloning_policy = offline.cloning_policy
    gaussian_policy = offline.gaussian_policy
    multipliers = offline.multipliers
    perturbation = offline.perturbation
    squashed_policy = offline.squashed_policy
    vae = offline.vae


class _OfStates(RLNetwork):
    """Unlike a value, it is not zero after a termination."""

    def forward(self, state: State) -> Tensor:
        return self.outputs(state)
