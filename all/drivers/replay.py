from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import torch

from all.core import InputError, StateArray, setting
from all.core.saving import find
from all.core.sealing import is_sealed
from all.core.tree import Tree, tree_map
from all.drivers.extension import Metrics, Update, metrics_of
from all.drivers.learner import Learner
from all.memory import Batch, ExperienceReplayBuffer, PrioritizedReplayBuffer, Window
from all.memory.augmenter import Augmenter
from all.memory.mixed import MixedReplay
from all.memory.prefetch import Prefetcher
from all.nn.returns import Reduction, Returns
from all.parts import Kit
from all.policies.held import NOISE
from all.policies.noise import Noise

ROWS_PER_SCALER_UPDATE = 50
UPDATES_PER_REFRESH = 4  # of the states before logged sequences
_PLAIN_BUFFERS = ExperienceReplayBuffer, PrioritizedReplayBuffer
Phase = tuple[Update, int | Callable[[int], bool]]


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
        target_mix: float = setting(
            0.75,
            "weight of the lowest critic in the mix reduction",
            at_least=0,
            at_most=1,
            needs=("target_reduction", "mix"),
        )
        bootstrap: bool = setting(False, "train each critic on its own random half of the transitions")

        def updates_in(self, steps: int, n_envs: int) -> float:
            return max(0, steps - self.replay_start_size) / self.update_frequency

    saved = ("_owed", "_has_started", "_unobserved", "_prefetcher")
    unsaved = ("_is_deferring", "_start_size", "_prioritized", "_frequency", "augmenter")

    noise: Noise | None = None
    augmenter: Augmenter | None = None

    def __init__(self, config: Any = None, **parts: Any) -> None:
        self._prefetcher = Prefetcher((config or self.Config()).update_frequency)
        super().__init__(config, **parts)

    def phases(self) -> Sequence[Phase]:
        """The functions that learn from a batch, each with how many updates apart it runs, or with a function that
        says from the update's number, counted from 1, whether it does. Extensions go round the first."""
        return [(self.update, 1)]

    @property
    def n_steps(self) -> int:
        """The length of returns. Set it at any time."""
        return self.config.n_steps

    @n_steps.setter
    def n_steps(self, value: int) -> None:
        if value < 1 or value % 1:
            raise InputError(f"n_steps must be a whole number of at least 1, not {value}")
        self._change("n_steps", int(value))

    def draw_batch(self, n: int) -> Batch:
        """`n` transitions to learn from. Override it to add fields from the batch's `window`, each start's together.

        This is never captured. Several small batches may be drawn as one, so treat each transition alone.
        """
        return self.memory.sample(n)

    def targets(self, batch: Batch, next_returns: Returns) -> Returns:
        """r + γ^n·mask·Z, from the critics' returns Z of the next states, reduced as the config says."""
        return batch.backup(next_returns.reduce(self.config.target_reduction, self.config.target_mix))

    def learn(self) -> None:
        """One update."""
        memory, size = self.memory, self.config.minibatch_size
        if self.core_states and isinstance(memory, MixedReplay) and self.updates % UPDATES_PER_REFRESH == 0:
            memory.logged.refresh(partial(self.core_states.after_reading, self.device), size)  # type: ignore[attr-defined]
        if type(memory) in _PLAIN_BUFFERS:
            batch = self._prefetcher.sample(self.draw_batch, size, memory, may_reuse=is_sealed())
        else:
            batch = self.draw_batch(size)
        self.updates += 1
        for update, when in self._phases:
            if when(self.updates) if callable(when) else self.updates % when == 0:
                metrics = self.learn_with(update, batch)
                if "priorities" in metrics:
                    self._prefetcher.update_priorities(metrics["priorities"], memory)
        self._after_update(batch)

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        """Store logged episodes, given as columns of arrays, and fit the scalers to them."""
        rows = dict(rows)
        if info := self._info.logged(rows.pop("info", {}), len(rows["done"])):
            rows["info"] = info
        if self.config.bootstrap:
            rows["critic_masks"] = self._critic_masks(len(rows["done"])).numpy()
        self.memory.fill(rows, frames)
        if self.reward_scaler.needs_statistics:
            self.reward_scaler.fit(*(rows[name].tolist() for name in ("reward", "done", "mask")))
        self._components.fit_scalers_to_log(rows, frames)
        for fill in self.extensions.at("fill"):
            fill(rows, frames)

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
            self.memory = MixedReplay(self.memory, kit.task.offline_fraction)
        self.augmenter = self.augmenter or kit.augmenter()

    def _connect(self) -> None:
        super()._connect()
        self._owed, self._is_deferring = 0, False
        for buffer in find(self.memory, ExperienceReplayBuffer):
            buffer.transform = self._transformed
        self._start_size = max(1, self.config.replay_start_size / getattr(self.memory, "stride", 1))
        self._has_started = False
        self._unobserved: list[Tree] = []
        self._prioritized = any(buffer.alpha for buffer in find(self.memory, PrioritizedReplayBuffer))
        (first, when), *others = self.phases()
        phases = [(self.extensions.around(first), when), *others]
        self._phases = [(partial(self._phase, update), when) for update, when in phases]
        self._frequency = Fraction(self.config.update_frequency).limit_denominator(1_000_000).as_integer_ratio()

    def _act(self, states: StateArray) -> Tree:
        info, stored = self._observe(states)
        choice = self._choose(states, info)
        if stored:
            choice["info"] = stored
        if self.config.bootstrap:
            choice["critic_masks"] = self._critic_masks(len(states))
        if self.core_states:
            self.memory.append(states, **choice, hidden=self.core_states.hidden)
            self.core_states.advance(choice["actions"], states.done)
        elif type(self.memory) in _PLAIN_BUFFERS and is_sealed():
            self.memory.append_soon(states, choice)
        else:
            self.memory.append(states, **choice)
        self._update_scalers(states)
        before = self.steps
        self._count(states)
        self._has_started = self._has_started or self._has_enough()
        if self._has_started:
            steps, updates = self._frequency
            self._owed += self.steps * updates // steps - before * updates // steps
            if not self._is_deferring:
                self._catch_up()
        return choice["actions"]

    def _follow_config(self) -> None:
        super()._follow_config()
        self.memory.set_returns(self.n_steps, self.discount_factor)
        self._prefetcher.clear()

    def _transformed(self, window: Window) -> Window:
        """Each step's reward is changed and scaled before a return sums it."""
        scaler = self.reward_scaler
        if not self._is_transformed:
            return window if scaler.is_identity else window.replace(reward=scaler(window.take("reward")))
        steps, may_change = window.steps(self.discount_factor), ("rewards", "discount", "states", "next_states")
        return window.with_steps(self.extensions.transformed(steps, scaler.with_room_for, may_change), steps)

    def _catch_up(self) -> None:
        while self._owed:
            self._owed -= 1
            self.learn()

    def _critic_masks(self, rows: int) -> torch.Tensor:
        return (torch.rand(rows, self.config.n_critics) < 0.5).float()

    def _update_scalers(self, states: StateArray) -> None:
        """A few rows at a time, since doing it for each would cost a tenth of a small agent's time."""
        if self._components.scalers:
            self._unobserved.append(states.observation)
            if len(self._unobserved) * len(states) >= ROWS_PER_SCALER_UPDATE:
                self._components.fit_scalers(tree_map(lambda *leaves: torch.cat(leaves), *self._unobserved))
                self._unobserved = []

    def _has_enough(self) -> bool:
        (stored,) = self.of_every_rank(torch.tensor([self.memory.stored]))
        return bool(stored.all()) and int(stored.sum()) >= self._start_size

    def _choose(self, states: StateArray, info: dict[str, Tree]) -> dict[str, Tree]:
        choice = self._decide(states, info | self._draw_noise(states))
        held = torch.from_numpy(self.held_noise.values) if self.held_noise else None
        if (led := self._lead(states)) is not None:
            choice["actions"] = led
        elif self.config.random_start and self.action_layout and not self._has_started:
            choice["actions"] = self.action_layout.random(len(states), states.get("action_mask"), held)
        elif self.noise:
            choice["actions"] = self.noise(choice["actions"], states if held is None else states.update(NOISE, held))
            self.noise.reset(states.done)
        return choice

    def _phase(self, update: Update, batch: Batch) -> Metrics:
        batch = self.augmenter(batch) if self.augmenter else batch
        metrics = metrics_of(update, batch)
        metrics.pop("td_errors", None)
        if "priorities" in metrics:
            priorities = metrics.pop("priorities")
            if self._prioritized:  # otherwise the compiler drops their computation
                metrics["priorities"] = priorities.reshape(batch.draws, -1).mean(0)
        return metrics
