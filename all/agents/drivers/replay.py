from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import torch

from all.agents.drivers.learner import Learner, Metrics
from all.core import StateArray, setting
from all.core.tree import Tree, tree_map
from all.memory import Batch, PrioritizedReplayBuffer
from all.memory.augmenter import Augmenter
from all.nn.returns import Reduction, Returns
from all.policies.noise import Noise

ROWS_PER_SCALER_UPDATE = 50


class ReplayAgent(Learner):
    """Stores each row, then makes as many updates from `memory` as the steps taken call for."""

    @dataclass(frozen=True)
    class Config(Learner.Config):
        minibatch_size: int = setting(64, "transitions in each update", at_least=1, at_most=1_000_000)
        update_frequency: float = setting(1.0, "steps for each update; may be a fraction", at_least=0.001)
        replay_start_size: int = setting(1_000, "transitions stored before the first update", at_least=0)
        random_start: bool = setting(False, "act uniformly at random until the first update")
        n_steps: int = setting(1, "steps in each return", at_least=1, at_most=1_000)
        n_critics: int = setting(1, "critics in the ensemble", at_least=1, at_most=100)
        target_reduction: Reduction = setting("min", "how the critics' targets become one; none keeps them apart")
        target_mix: float = setting(0.75, "share of the least critic in the mix reduction", at_least=0, at_most=1)
        bootstrap: bool = setting(False, "train each critic on its own random half of the transitions")

        def updates_in(self, steps: int, n_envs: int) -> float:
            return max(0, steps - self.replay_start_size) / self.update_frequency

    memory: Any
    noise: Noise | None = None
    augmenter: Augmenter | None = None

    def phases(self) -> list[tuple[Callable[[Batch], Metrics], int]]:
        """The functions that learn from a batch, each with how many updates apart it runs."""
        return [(self.update, 1)]

    def targets(self, batch: Batch, next_returns: Returns) -> Returns:
        """r + γ^n·mask·Z, from the critics' returns Z of the next states, reduced as the config says."""
        return batch.backup(next_returns.reduce(self.config.target_reduction, self.config.target_mix))

    def learn(self) -> None:
        """One update."""
        scaler = self.reward_scaler
        batch = self.memory.sample(self.config.minibatch_size, None if scaler.is_identity else scaler)
        self.updates += 1
        for update, every in self._phases:
            if self.updates % every == 0:
                metrics = self._run(update, batch)
                if "priorities" in metrics:
                    self.memory.update_priorities(metrics["priorities"])

    def _connect(self) -> None:
        super()._connect()
        if self.config.random_start and not self.action_layout:
            raise TypeError("random_start needs the action_space")
        self.memory.set_returns(self.config.n_steps, self.config.discount_factor)
        self._unobserved: list[Tree] = []
        self._prioritized = isinstance(getattr(self.memory, "buffer", self.memory), PrioritizedReplayBuffer)
        self._phases = [(self._capture(partial(self._phase, update)), every) for update, every in self.phases()]
        self._frequency = Fraction(self.config.update_frequency).limit_denominator(1_000_000).as_integer_ratio()

    def _act(self, states: StateArray) -> Tree:
        choice = self._choose(states)
        if self.config.bootstrap:
            choice["critic_masks"] = (torch.rand(len(states), self.config.n_critics) < 0.5).float()
        self.memory.append(states, **choice)
        self._update_scalers(states)
        if self.reward_scaler.needs_statistics:
            self.reward_scaler.observe(states.reward.tolist(), states.done.tolist(), states.mask.tolist())
        before = self.steps
        self._count(states)
        if self._has_started:
            steps, updates = self._frequency
            for _ in range(self.steps * updates // steps - before * updates // steps):
                self.learn()
        return choice["actions"]

    def _update_scalers(self, states: StateArray) -> None:
        """A few rows at a time, since doing it for each would cost a tenth of a small agent's time."""
        if self._driven.scalers:
            self._unobserved.append(states.observation)
            if len(self._unobserved) * len(states) >= ROWS_PER_SCALER_UPDATE:
                self._observe(tree_map(lambda *leaves: torch.cat(leaves), *self._unobserved))
                self._unobserved = []

    @property
    def _has_started(self) -> bool:
        return self.memory.stored >= max(1, self.config.replay_start_size)

    def _choose(self, states: StateArray) -> dict[str, Tree]:
        choice = self._decide(states)
        if self.config.random_start and self.action_layout and not self._has_started:
            choice["actions"] = self.action_layout.random(len(states), states.get("action_mask"))
        elif self.noise:
            choice["actions"] = self.noise(choice["actions"], states)
            self.noise.reset(states.done)
        return choice

    def _phase(self, update: Callable[[Batch], Any], batch: Batch) -> Any:
        batch = self.augmenter(batch) if self.augmenter else batch
        metrics = update(batch)
        if isinstance(metrics, dict) and "priorities" in metrics:
            priorities = metrics.pop("priorities")
            if self._prioritized:  # otherwise the compiler drops their computation
                metrics["priorities"] = priorities.reshape(batch.draws, -1).mean(0)
        return metrics
