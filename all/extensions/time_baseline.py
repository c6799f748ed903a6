"""A value for each step of an episode, beside the critic's for each state.

Many simulators follow a schedule that the observation does not show: a load that peaks at noon, a set point that moves
every 100 steps. A critic then reads the time from whatever goes with it, such as how many machines are running, and
takes that for a cause. The policy follows the false slope, and gets worse as it trains. With the time's own effect
held here, the critic learns from differences between states at the same time.

It enters as a potential (Ng, Harada and Russell, ICML 1999), so the best policy is the same. No policy sees it.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from all.core import InputError, Settings, StateArray, setting
from all.drivers.extension import Extension, Metrics, Update
from all.drivers.replay import ReplayAgent
from all.functional import gae, weighted_mean
from all.memory import Batch
from all.parts import Kit

CLOCK = "__clock__"  # the stored field with the number of a row in its episode
LONGEST = 4_096  # later steps share the last value


class TimeBaseline(Extension):
    """Each fit moves a step's value towards its mean error, as if `inertia` more samples had had none."""

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        time_baseline: bool = setting(
            False, "learn a value for each step of an episode too, so that a hidden schedule cannot mislead the critic"
        )

    reads_observations = False
    inertia: ClassVar[float]
    is_for_replay: ClassVar[bool]
    next_clock: Tensor

    @classmethod
    def is_wanted(cls, kit: Kit) -> bool:
        return kit.settings[cls.Config].time_baseline and cls.is_for_replay == isinstance(
            kit.config, ReplayAgent.Config
        )

    def build(self, kit: Kit) -> None:
        self.values = torch.zeros(LONGEST, device=self.agent.device if self.is_for_replay else "cpu")
        self.cut()

    def observe(self, states: StateArray) -> dict[str, Tensor]:
        clock = self.next_clock.expand(len(states)).contiguous()
        self.next_clock = (clock + 1).clamp_(max=LONGEST - 1).masked_fill_(states.done, 0)
        return {CLOCK: clock}

    def cut(self) -> None:
        self.next_clock = torch.zeros((), dtype=torch.int64)

    def shaped(self, batch: Batch) -> Batch:
        gain = batch.discount * self.values[batch.next_states[CLOCK]] - self.values[batch.states[CLOCK]]
        return batch.replace(rewards=batch.rewards + gain)

    @torch.no_grad()
    def fit(self, batch: Batch, errors: Tensor) -> None:
        """The mean error is left to the critic."""
        clock, weights = batch.states[CLOCK], batch.weights
        errors = weights * (errors - weighted_mean(errors, weights))
        sums, counts = (torch.zeros_like(self.values).index_add_(0, clock, each) for each in (errors, weights))
        self.values += sums / (counts + self.inertia)


class RolloutTimeBaseline(TimeBaseline):
    """It is fitted to whole returns before the critic is, or that would learn the time's effect after all."""

    inertia, is_for_replay = 1, False
    unsaved = ("n_envs",)

    def observe(self, states: StateArray) -> dict[str, Tensor]:
        self.n_envs = len(states)
        return super().observe(states)

    def transform_scaled(self, batch: Batch) -> Batch:
        def by_time(column: Tensor) -> Tensor:
            return column.view(-1, self.n_envs)

        def with_first(first: Tensor, later: Tensor) -> Tensor:
            return torch.cat([by_time(first)[:1], by_time(later)])

        reached = batch.fields["next_states"]
        values = with_first(batch.values, batch.next_values)
        done, mask = with_first(batch.weights == 0, reached["done"]), with_first(batch.weights, reached["mask"])
        errors = gae(by_time(self.shaped(batch).rewards), values, done, mask, by_time(batch.discount), 1.0)
        self.fit(batch, errors.flatten())
        return self.shaped(batch)


class ReplayTimeBaseline(TimeBaseline):
    """It is read and fitted inside each update. Batches are drawn ahead, and errors from then would make it swing."""

    inertia, is_for_replay = 9, True

    def prepare(self, kit: Kit) -> None:
        if kit.task.has_dataset:
            raise InputError("--time-baseline cannot go with a --dataset, whose episodes may start at any time")

    def around_update(self, batch: Batch, update: Update) -> Metrics:
        metrics = update(self.shaped(batch))
        if "td_errors" not in metrics:
            raise InputError("--time-baseline needs `update` to give td_errors, as `returns.errors(targets)` does")
        self.fit(batch, metrics["td_errors"])
        return metrics
