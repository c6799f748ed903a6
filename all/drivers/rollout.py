import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from all.core import StateArray, setting
from all.core.threads import torch_threads
from all.core.tree import Tree, arranger, tree_leaves, tree_map
from all.drivers.advantages import AdvantageScaler
from all.drivers.extension import Metrics
from all.drivers.learner import Learner
from all.functional import gae
from all.functional.returns import transition_flags
from all.memory import Batch, Rollout
from all.memory.sequences import SequenceRollout
from all.memory.window import INPUTS
from all.parts import Kit
from all.parts.cores import CoreSettings


class RolloutAgent(Learner):
    """The base of on-policy agents. It collects a rollout, learns from it for some epochs, and discards it.

    `decide` gives `values` beside the actions. From them come a batch's `advantages`, and its λ-`returns`.
    """

    @dataclass(frozen=True)
    class Config(Learner.Config):
        n_steps: int = setting(128, "steps of each environment in a rollout", at_least=1)
        epochs: int = setting(1, "passes over each rollout", at_least=1)
        minibatches: int = setting(1, "minibatches in each epoch", at_least=1)
        minibatch_size: int | None = setting(None, "transitions in each update; auto follows --minibatches", at_least=1)
        lam: float = setting(0.95, "λ of GAE: one-step returns at 0, Monte Carlo at 1", at_least=0, at_most=1)
        advantage_rollouts: int = setting(
            0, "standardize advantages over about this many rollouts; 0 leaves them as they are", at_least=0
        )

        def batch_size(self, rows: int) -> int:
            return min(rows, self.minibatch_size or math.ceil(rows / self.minibatches))

        def updates_in(self, steps: int, n_envs: int) -> float:
            return steps * self.epochs / self.batch_size(self.n_steps * n_envs)

    saved = ("_sequence_starts",)
    unsaved = ("learning_threads", "sequence_length")

    memory: Rollout
    advantage_scaler: AdvantageScaler | None = None
    learning_threads: int | None = None  # torch's, where acting has fewer
    sequence_length = 16  # rows over which a core's gradients flow

    def __init__(self, config: Any = None, **parts: Any) -> None:
        self.memory = Rollout((config or self.Config()).n_steps)
        super().__init__(config, **parts)
        if self.config.advantage_rollouts:
            self.advantage_scaler = AdvantageScaler(self.config.advantage_rollouts)

    @property
    def keeps_observations(self) -> bool:
        """Whether observations that come on its GPU can stay there until the update."""
        is_read = any(each.reads_observations for each in self.extensions)
        return self.device.type != "cpu" and not (is_read or self.core_states or self._components.ranks)

    def decide(self, states: StateArray) -> dict[str, Tree]:
        """For an actor `policy` and a critic `v`, on shared `features`."""
        features = self.features.explore(states)
        distribution = self.policy.explore(features)
        actions = distribution.sample()
        return {"actions": actions, "log_probs": distribution.log_prob(actions), "values": self.v.explore(features)}  # type: ignore[attr-defined]

    def sample_actions(self, states: StateArray) -> Tree:
        """Without the critic, which may need what a delivered policy is not shown."""
        if type(self).decide is not RolloutAgent.decide:
            return super().sample_actions(states)
        return self.policy.explore(self.features.explore(states)).sample()

    def learn(self) -> dict[str, float]:
        """Empty the rollout and learn from it. Gives the updates' mean metrics."""
        rollout = self._transitions(self.memory.take())
        if self.advantage_scaler:
            rollout["advantages"] = self.advantage_scaler(rollout["advantages"], rollout["weights"])
        minibatches = self._sequence_minibatches if self.core_states else self.minibatches
        totals: dict[str, float] = Counter()  # type: ignore[assignment]
        first = self.updates
        for _ in range(self.config.epochs):
            for batch in minibatches(rollout):
                self.updates += 1
                for name in self.learn_with(self._extended_update, batch):
                    totals[name] += self.metrics[name]
                self._after_update(batch)
        self.metrics |= {name: total / (self.updates - first) for name, total in totals.items()}
        self._sequence_starts.clear()
        # Only now, since the stored log-probabilities and values came from the old statistics.
        self._components.fit_scalers(rollout["states"]["observation"])
        return self.metrics

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        """Hand logged episodes to the extensions, and fit the observation scalers to them."""
        self._info.logged(rows.get("info", {}), len(rows["done"]))
        for fill in self.extensions.at("fill"):
            fill(rows, frames)
        self._components.fit_scalers_to_log(rows, frames)

    def learn_offline(self) -> None:
        """One update of each extension that learns from a dataset."""
        for learn in self.extensions.at("learn_offline"):
            learn()
        self.updates += 1
        self.offline_updates += 1
        self._move_schedules()

    def minibatches(self, rollout: dict[str, Tree]) -> Iterator[Batch]:
        """One shuffled pass. The last minibatch is padded to the same shape with rows of weight 0."""
        rows = len(rollout["weights"])
        size = self.config.batch_size(rows)
        if size == rows:
            yield Batch(rollout)
            return
        leaves, arrange = tree_leaves(rollout), arranger(rollout)
        order = torch.randperm(rows)
        for first in range(0, rows, size):
            chosen = order[first : first + size]
            if padding := size - len(chosen):
                chosen = torch.cat([chosen, order[:padding]])
            fields = arrange(
                [leaf.index_select(0, chosen if leaf.is_cpu else chosen.to(leaf.device)) for leaf in leaves]
            )
            if padding:
                fields["weights"][-padding:] = 0
            yield Batch(fields)

    def _sequence_minibatches(self, rollout: dict[str, Tree]) -> Iterator[Batch]:
        """The same, by whole sequences."""
        sequences = SequenceRollout(rollout, self._sequence_starts, self.sequence_length)
        rows, count = len(rollout["weights"]), sequences.count
        size = math.ceil(count * self.config.batch_size(rows) / rows)
        order = torch.randperm(count)
        padded = torch.cat([order, order[: -count % size]])
        for chosen, counts in zip(padded.split(size), (torch.arange(len(padded)) < count).split(size), strict=True):
            yield sequences.batch(chosen, counts)

    def _extended_update(self, batch: Batch) -> Metrics:
        return self.extensions.around(self.update)(batch)

    def _complete(self, kit: Kit) -> None:
        self.sequence_length = min(kit.settings[CoreSettings].sequence_length, self.config.n_steps)

    def _connect(self) -> None:
        super()._connect()
        self._sequence_starts: list[Tree] = []  # the cores' states before every `sequence_length`-th row

    def _act(self, states: StateArray) -> Tree:
        info, stored = self._observe(states)
        if (led := self._lead(states)) is not None:
            self.memory.cut()
            self._components.fit_scalers(states.observation)
            self._count(states)
            return led
        choice = self._add_row(states, info, stored)
        if self.memory.ready:
            # This row has given the bootstrap. It also starts the next rollout, with an action from the new policy.
            with torch_threads(self.learning_threads):
                self.learn()
            choice = self._add_row(states, info, stored)
        if self.core_states:
            self.core_states.advance(choice["actions"], states.done)
        self._count(states)
        return choice["actions"]

    def _draw_noise(self, states: StateArray) -> dict[str, torch.Tensor]:
        return self.held_noise.draw_for_rollout(states.done) if self.held_noise else {}

    def _add_row(self, states: StateArray, info: dict[str, Tree], stored: dict[str, Tree]) -> dict[str, Tree]:
        noise = self._draw_noise(states)
        choice = self._decide(states, info | noise)
        if self.held_noise and self.held_noise.is_stored:
            stored = stored | noise
        self.memory.append(states, **choice, info=stored)
        if self.core_states and (len(self.memory) - 1) % self.sequence_length == 0 and not self.memory.ready:
            self._sequence_starts.append(tree_map(torch.Tensor.cpu, self.core_states.hidden))
        return choice

    def _transitions(self, rows: dict[str, Tree]) -> dict[str, Tree]:
        """From T + 1 rows of N environments to T · N flat transitions."""
        rewards, done, mask = rows.pop("reward")[1:], rows.pop("done"), rows.pop("mask")
        weights, bootstraps, _ = transition_flags(done, mask)
        next_states = tree_map(lambda leaf: leaf[1:], rows["states"])
        steps = {**tree_map(lambda leaf: leaf[:-1], rows), "rewards": rewards, "weights": weights}
        steps["discount"] = self.discount_factor * bootstraps
        if info := {key: column for key, column in next_states.items() if key not in INPUTS}:
            steps["info"] = info
        steps = _flat(steps)
        discount: float | torch.Tensor = self.discount_factor
        values = rows["values"]
        if self._is_transformed:
            next_states |= {"reward": rewards, "done": done[1:], "mask": mask[1:]}
            batch = Batch(steps | _flat({"next_states": next_states, "next_values": values[1:]}))
            batch = self.extensions.transformed(batch, self.reward_scaler.with_room_for, ["rewards", "discount"])
            rewards = batch.rewards.detach().to(rewards).view_as(rewards)
            if batch.discount is not steps["discount"]:
                steps["discount"], discount = batch.discount, batch.discount.view_as(rewards)
        else:
            rewards = self.reward_scaler(rewards)
        advantages = gae(rewards, values, done, mask, discount, self.config.lam)
        return steps | _flat({"rewards": rewards, "advantages": advantages, "returns": advantages + values[:-1]})


def _flat(rows: dict[str, Tree]) -> dict[str, Tree]:
    return tree_map(lambda leaf: leaf.flatten(0, 1), rows)
