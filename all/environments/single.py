"""One environment at a time, for users' own loops. Each is a batch of one underneath."""

from dataclasses import replace
from typing import Any

import gymnasium
import torch

from all.core import InputError, State
from all.core.state import Device
from all.environments.copies import Copies
from all.environments.source import Source
from all.environments.vector import VectorEnvironment


class GymEnvironment:
    """`id` is any name that the command takes, a factory or a Gymnasium environment. `kwargs` go to its constructor."""

    def __init__(self, id: Any, device: Device = "cpu", name: str | None = None, **kwargs: Any) -> None:
        self._seed: int | None = None
        self.source, self.device = Source(id), torch.device(device)
        self.name = name or self.source.name
        own = {key: kwargs.pop(key) for key in self.source.settings_type.types() if key in kwargs}
        self.settings = self.source.settings_type(**{"env_kwargs": kwargs, "replay_actions": "off", **own})
        self.batch = self.duplicate(1)
        self.state_space = self.observation_space = self.batch.state_space
        self.action_space = self.batch.action_space

    @property
    def state(self) -> State:
        return self.batch.state[0]

    @property
    def env(self) -> gymnasium.Env:
        """The Gymnasium environment inside."""
        if not isinstance(self.batch, Copies):
            raise InputError(f"{self.name} runs inside ALE, which cannot draw it; pass raw_frames=True")
        return self.batch.first

    def reset(self, seed: int | None = None) -> State:
        seed, self._seed = self._seed if seed is None else seed, None
        return self.batch.reset(seed)[0]

    def seed(self, seed: int) -> None:
        """For the next `reset`."""
        self._seed = seed

    def render(self) -> Any:
        return self.env.render()

    def step(self, action: Any) -> State:
        """After an episode's last state, the action is ignored and a new episode starts."""
        return self.batch.step([action])[0]

    def duplicate(self, n: int) -> VectorEnvironment:
        """A vector environment of `n` new copies."""
        if self.source.is_ready_made and hasattr(self, "batch"):
            raise InputError("an environment that was passed ready-made cannot be duplicated; pass a factory")
        return self.source.build(replace(self.settings, n_envs=n), self.device)

    def close(self) -> None:
        self.batch.close()


class AtariEnvironment(GymEnvironment):
    """A game by name. A step is four frames, pooled into one grey 1×84×84 image, with unclipped rewards and `lives`.

    `sticky_actions`, `frame_size` and `raw_frames` are as for the command.
    """

    def __init__(self, name: str, device: Device = "cpu", **kwargs: Any) -> None:
        super().__init__(name, device, **kwargs)
        if not self.source.is_atari:
            raise InputError(f"{name} is not an Atari game")
