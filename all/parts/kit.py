from typing import Any

from torch import Tensor, nn

from all.approximation import Approximation, TargetNetwork
from all.core import State
from all.nn import RLNetwork
from all.parts import actors, critics, exploration, memories, offline
from all.parts.cores import CoreSettings
from all.parts.footprint import require_room_for_networks
from all.parts.networks import Networks
from all.parts.task import PartSettings, Task


class Kit(Networks):
    """What an agent's `build` gets. Each part comes sized for the spaces, on the device, with the run's optimizer,
    schedule and scalers. Assign it to an attribute, and it is captured, saved, logged and exported under that name.

    `observation_space` is what reaches the agent, after any bodies. `config` is the agent's own.
    """

    def __init__(self, task: Task, settings: PartSettings, config: Any, parent: Any = None) -> None:
        super().__init__(task, settings, config)
        self.parent = parent  # the agent that `presets` names

    def network(self, outputs: int, trained: bool = True, target: TargetNetwork | None = None) -> Approximation:
        """From states to `outputs` numbers each, through an encoder and the `hidden` layers."""
        return self.module(_OfStates(self.model(outputs)).requires_grad_(trained), target)

    def module(self, module: nn.Module, target: TargetNetwork | None = None) -> Approximation:
        """Any module of your own, which is called as it is. `encoder` and `layers` give pieces for one."""
        return Approximation(**self.training(module), target=target)

    def check(self) -> None:
        """Refuse settings that cannot work together, before anything is allocated."""
        require_room_for_networks(self.task, self.hidden)
        self.settings[CoreSettings].require_fit(self.task)
        for group in self.settings:
            if hasattr(group, "check"):
                group.check(self)

    actor_critic = actors.actor_critic
    deterministic_policy = actors.deterministic_policy
    soft_policy = actors.soft_policy
    temperature = actors.temperature
    action_values = critics.action_values
    for_critic = critics.for_critic
    target = critics.new_target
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
