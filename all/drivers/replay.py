from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import torch

from all.core import StateArray, setting
from all.core.saving import find
from all.core.tree import Tree, tree_map
from all.drivers.learner import Learner, Metrics
from all.drivers.limits import penalized
from all.memory import Batch, PrioritizedReplayBuffer
from all.memory.augmenter import Augmenter
from all.memory.hindsight import Hindsight
from all.memory.logged_sequences import MixedSequences
from all.memory.mixed import MixedReplay
from all.memory.prefetch import Prefetcher
from all.memory.sequences import SequenceReplayBuffer
from all.nn.returns import Reduction, Returns
from all.parts import Kit
from all.policies.held import NOISE
from all.policies.noise import Noise

ROWS_PER_SCALER_UPDATE = 50
UPDATES_PER_REFRESH = 4  # of the states before logged sequences
Phase = tuple[Callable[[Batch], Metrics], int | Callable[[int], bool]]


class ReplayAgent(Learner):
    """The base of off-policy agents. It stores each transition in the replay buffer `memory`, and learns from that."""

    @dataclass(frozen=True)
    class Config(Learner.Config):
        minibatch_size: int = setting(64, "transitions in each update", at_least=1, at_most=1_000_000)
        update_frequency: float = setting(1.0, "environment steps per update; may be a fraction", at_least=0.001)
        replay_start_size: int = setting(1_000, "transitions stored before the first update", at_least=0)
        random_start: bool = setting(False, "act uniformly at random until the first update")
        n_steps: int = setting(1, "length of the n-step return", at_least=1, at_most=1_000)
        n_critics: int = setting(1, "critics in the ensemble", at_least=1, at_most=100)
        target_reduction: Reduction = setting("min", "how the critics' targets are combined; none keeps them separate")
        target_mix: float = setting(0.75, "weight of the lowest critic in the mix reduction", at_least=0, at_most=1)
        bootstrap: bool = setting(False, "train each critic on its own random half of the transitions")

        def updates_in(self, steps: int, n_envs: int) -> float:
            return max(0, steps - self.replay_start_size) / self.update_frequency

    saved = ("_owed", "_has_started", "_unobserved", "_prefetcher")
    unsaved = ("_is_deferring", "_start_size", "_prioritized", "_frequency", "augmenter")

    noise: Noise | None = None
    augmenter: Augmenter | None = None

    def phases(self) -> Sequence[Phase]:
        """The functions that learn from a batch, each with how many updates apart it runs, or with a function that
        says from the update's number, counted from 1, whether it does."""
        return [(self.update, 1)]

    def transforms(self) -> Sequence[Callable[[Batch], Batch]]:
        """What is done to a batch, in order, once it is gathered. These are not captured, and treat each row alone."""
        scaler = self.reward_scaler
        return [
            *[scaler.make_room_for] * bool(self.hindsight),
            scaler.transform,
            *[self._penalized] * bool(self.limits),
        ]

    def targets(self, batch: Batch, next_returns: Returns) -> Returns:
        """r + γ^n·mask·Z, from the critics' returns Z of the next states, reduced as the config says."""
        return batch.backup(next_returns.reduce(self.config.target_reduction, self.config.target_mix))

    def learn(self) -> None:
        """One update."""
        if self.recall and isinstance(self.memory, MixedSequences) and self.updates % UPDATES_PER_REFRESH == 0:
            self.memory.logged.refresh(partial(self.recall.after_reading, self.device), self.config.minibatch_size)
        batch = self._prefetcher.sample(self.memory, self.config.minibatch_size, self._transformed)
        self.updates += 1
        for update, when in self._phases:
            if when(self.updates) if callable(when) else self.updates % when == 0:
                metrics = self._run(update, batch)
                if "priorities" in metrics:
                    self.memory.update_priorities(metrics["priorities"])
        if self.teaching:
            self._imitate(self.teaching)

    @property
    def hindsight(self) -> Hindsight | None:
        return getattr(getattr(self.memory, "online", self.memory), "hindsight", None)

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        """Store logged episodes, given as columns of arrays, and fit the scalers to them."""
        if self._info.defaults:
            rows = {**rows, "info": self._info.logged(rows.get("info", {}), len(rows["done"]))}
        if self.config.bootstrap:
            rows = {**rows, "critic_masks": self._critic_masks(len(rows["done"])).numpy()}
        self.memory.fill(rows, frames)
        if self.reward_scaler.needs_statistics:
            self.reward_scaler.fit(*(rows[name].tolist() for name in ("reward", "done", "mask")))
        self._upkeep.fit_scalers_to_log(rows, frames)

    def learn_offline(self) -> None:
        """One update that no step called for. Schedules count it as one."""
        self.learn()
        self.offline_updates += 1
        self._move_schedules()

    @contextmanager
    def deferring(self) -> Iterator[Callable[[], None]]:
        """Inside, `act` leaves its updates to the function that this gives, so that simulators can run meanwhile.

        Actions are chosen before the updates in any case, so the results are the same.
        """
        self._is_deferring = True
        try:
            yield self._catch_up
        finally:
            self._is_deferring = False

    def _complete(self, kit: Kit) -> None:
        if "memory" not in vars(self):
            self.memory = kit.replay()
        if kit.task.offline_fraction is not None:
            mixed = MixedSequences if isinstance(self.memory, SequenceReplayBuffer) else MixedReplay
            self.memory = mixed(self.memory, kit.task.offline_fraction)
        self.augmenter = self.augmenter or kit.augmenter()

    def _connect(self) -> None:
        super()._connect()
        self._owed, self._is_deferring = 0, False
        if self.config.random_start and not self.action_layout:
            raise TypeError("random_start needs the action_space")
        self.memory.set_returns(self.config.n_steps, self.config.discount_factor)
        self._start_size = max(1, self.config.replay_start_size / getattr(self.memory, "stride", 1))
        self._has_started, self._prefetcher = False, Prefetcher(self.config.update_frequency)
        self._unobserved: list[Tree] = []
        self._prioritized = any(buffer.alpha for buffer in find(self.memory, PrioritizedReplayBuffer))
        self._phases = [(self._capture(partial(self._phase, update)), when) for update, when in self.phases()]
        self._frequency = Fraction(self.config.update_frequency).limit_denominator(1_000_000).as_integer_ratio()

    def _act(self, states: StateArray) -> Tree:
        info = self._info.read(states)
        choice = self._choose(states, info)
        if info:
            choice["info"] = info
        if self.config.bootstrap:
            choice["critic_masks"] = self._critic_masks(len(states))
        if self.recall:
            self.memory.append(states, **choice, hidden=self.recall.hidden)
            self.recall.advance(choice["actions"], states.done)
        else:
            self.memory.append(states, **choice)
        self._update_scalers(states)
        before = self.steps
        self._count(states, info)
        self._has_started = self._has_started or self._has_enough()
        if self._has_started:
            steps, updates = self._frequency
            self._owed += self.steps * updates // steps - before * updates // steps
            if not self._is_deferring:
                self._catch_up()
        return choice["actions"]

    def _cut(self, states: StateArray) -> Tree:
        if self.noise:
            self.noise.reset(states.done)
        return super()._cut(states)

    def _set_discount(self, discount_factor: float) -> None:
        super()._set_discount(discount_factor)
        self.memory.set_returns(self.config.n_steps, discount_factor)

    def _penalized(self, batch: Batch) -> Batch:
        return batch.replace(rewards=penalized(batch.rewards, batch.info, self.limits))

    def _transformed(self, batch: Batch) -> Batch:
        for transform in self.transforms():
            batch = transform(batch)
        return batch

    def _catch_up(self) -> None:
        while self._owed:
            self._owed -= 1
            self.learn()

    def _critic_masks(self, rows: int) -> torch.Tensor:
        return (torch.rand(rows, self.config.n_critics) < 0.5).float()

    def _update_scalers(self, states: StateArray) -> None:
        """A few rows at a time, since doing it for each would cost a tenth of a small agent's time."""
        if self._upkeep.scalers:
            self._unobserved.append(states.observation)
            if len(self._unobserved) * len(states) >= ROWS_PER_SCALER_UPDATE:
                self._upkeep.fit_scalers(tree_map(lambda *leaves: torch.cat(leaves), *self._unobserved))
                self._unobserved = []

    def _has_enough(self) -> bool:
        (stored,) = self._upkeep.of_every_rank(torch.tensor([self.memory.stored]))
        return bool(stored.all()) and int(stored.sum()) >= self._start_size

    def _choose(self, states: StateArray, info: dict[str, Tree]) -> dict[str, Tree]:
        choice = self._decide(states, info)
        if self.novelty:
            choice["is_new"] = self.novelty.visit(states)
        held = torch.from_numpy(self.held_noise.values) if self.held_noise else None
        if (taught := self._teachers_actions(states)) is not None:
            choice["actions"] = taught
        elif self.config.random_start and self.action_layout and not self._has_started:
            choice["actions"] = self.action_layout.random(len(states), states.get("action_mask"), held)
        elif self.noise:
            choice["actions"] = self.noise(choice["actions"], states if held is None else states.update(NOISE, held))
            self.noise.reset(states.done)
        return choice

    def _phase(self, update: Callable[[Batch], Any], batch: Batch) -> Any:
        batch = self.augmenter(batch) if self.augmenter else batch
        metrics = update(self.novelty.rewarded(batch) if self.novelty else batch)
        if isinstance(metrics, dict) and "priorities" in metrics:
            priorities = metrics.pop("priorities")
            if self._prioritized:  # otherwise the compiler drops their computation
                metrics["priorities"] = priorities.reshape(batch.draws, -1).mean(0)
        return metrics
