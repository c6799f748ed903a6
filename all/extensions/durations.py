"""Steps of unequal length."""

from dataclasses import dataclass

import numpy as np

from all.core import InputError, Settings, StateArray, setting
from all.core.tree import Tree
from all.drivers.extension import Extension
from all.memory import Batch
from all.parts import Kit


class Durations(Extension):
    """Discounts by elapsed time, as in a semi-Markov process: a step of length τ has the discount γ^(τ / mean τ).

    So γ is still that of a typical step, and time's unit never matters.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        duration: str | None = setting(None, "key of the environment's info that says how long each step took")

    unsaved = ("info_keys",)
    reads_observations = False

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        return kit.settings[Durations.Config].duration is not None

    def build(self, kit: Kit) -> None:
        self.info_keys = (self.config.duration,)
        self.time, self.steps = 0.0, 0
        self.is_running = np.zeros((), bool)  # where the next row ends a step

    def observe(self, states: StateArray) -> None:
        durations, done = self.agent.of_every_rank(states[self.config.duration], states.done)
        self._count(durations.numpy(), self.is_running)
        self.is_running = ~done.numpy()

    def cut(self) -> None:
        self.is_running = np.zeros((), bool)

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        self._count(rows["info"][self.config.duration], np.append(False, ~rows["done"][:-1]))

    def transform(self, batch: Batch) -> Batch:
        elapsed = batch.info[self.config.duration].double() / (self.time / self.steps if self.time else 1)
        elapsed = elapsed.where(batch.weights > 0, 1)
        if not self.time or bool((elapsed == 1).all()):
            return batch
        return batch.replace(
            discount=(self.agent.discount_factor**elapsed).float() * batch.fields["next_states"]["mask"]
        )

    def _count(self, durations: np.ndarray, are_steps: np.ndarray) -> None:
        durations = durations[np.broadcast_to(are_steps, durations.shape)]
        if not np.all((durations >= 0) & (durations < np.inf)):
            raise InputError(f"--duration {self.config.duration} must be finite and not negative, but is {durations}")
        self.time, self.steps = self.time + float(durations.sum(dtype=float)), self.steps + len(durations)
