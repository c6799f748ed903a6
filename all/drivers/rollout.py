import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from all.approximation.capture import Captured
from all.core import StateArray, setting
from all.core.threads import torch_threads
from all.core.tree import Tree, tree_map
from all.drivers.advantages import AdvantageScaler
from all.drivers.curiosity import Curiosity
from all.drivers.learner import Learner
from all.drivers.limits import penalized
from all.drivers.teaching import Teaching
from all.functional import gae
from all.functional.returns import transition_flags
from all.memory import Batch, Rollout
from all.memory.sequences import SequenceRollout
from all.parts import Kit
from all.parts.cores import CoreSettings

ROWS_PER_PREDICTOR_UPDATE = 256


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
        return self.device.type != "cpu" and not (self.novelty or self.teaching or self.recall or self._upkeep.ranks)

    def decide(self, states: StateArray) -> dict[str, Tree]:
        """For an actor `policy` and a critic `v`, on shared `features`."""
        features = self.features.explore(states)
        distribution = self.policy.explore(features)
        actions = distribution.sample()
        return {"actions": actions, "log_probs": distribution.log_prob(actions), "values": self.v.explore(features)}  # type: ignore[attr-defined]

    def learn(self) -> dict[str, float]:
        """Empty the rollout and learn from it. Gives the updates' mean metrics."""
        rollout = self._transitions(self.memory.take())
        if self.advantage_scaler:
            rollout["advantages"] = self.advantage_scaler(rollout["advantages"], rollout["weights"])
        minibatches = self._sequence_minibatches if self.recall else self.minibatches
        totals: dict[str, float] = Counter()  # type: ignore[assignment]
        first = self.updates
        for _ in range(self.config.epochs):
            for batch in minibatches(rollout):
                self.updates += 1
                for name in self._run(self._update, batch):
                    totals[name] += self.metrics[name]
                if self.teaching:
                    self._imitate(self.teaching)
        self.metrics |= {name: total / (self.updates - first) for name, total in totals.items()}
        self._sequence_starts.clear()
        # Only now, since the stored log-probabilities and values came from the old statistics.
        self._upkeep.fit_scalers(rollout["states"]["observation"])
        return self.metrics

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        """Take logged episodes as demonstrations, and fit the observation scalers to them."""
        assert self.teaching
        self.teaching.fill({name: column for name, column in rows.items() if name != "info"}, frames)
        self._upkeep.fit_scalers_to_log(rows, frames)

    def learn_offline(self) -> None:
        """One step of cloning the demonstrations."""
        assert self.teaching
        self._imitate(self.teaching)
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
        order = torch.randperm(rows)
        padded = torch.cat([order, order[: -rows % size]])
        shuffled = tree_map(lambda leaf: leaf.index_select(0, padded.to(leaf.device)), rollout)
        shuffled["weights"][rows:] = 0
        pieces = tree_map(lambda leaf: list(leaf.split(size)), shuffled)
        for index in range(len(padded) // size):
            yield Batch(tree_map(operator.itemgetter(index), pieces))

    def _sequence_minibatches(self, rollout: dict[str, Tree]) -> Iterator[Batch]:
        """The same, by whole sequences."""
        sequences = SequenceRollout(rollout, self._sequence_starts, self.sequence_length)
        rows, count = len(rollout["weights"]), sequences.count
        size = math.ceil(count * self.config.batch_size(rows) / rows)
        order = torch.randperm(count)
        padded = torch.cat([order, order[: -count % size]])
        for chosen, counts in zip(padded.split(size), (torch.arange(len(padded)) < count).split(size), strict=True):
            yield sequences.batch(chosen, counts)

    def _complete(self, kit: Kit) -> None:
        self.sequence_length = min(kit.settings[CoreSettings].sequence_length, self.config.n_steps)
        if kit.task.offline_fraction is not None:
            self.teaching = Teaching(kit, None)

    def _connect(self) -> None:
        super()._connect()
        self._sequence_starts: list[Tree] = []  # the cores' states before every `sequence_length`-th row
        self._update: Captured = self._capture(self.update)
        if self.novelty:
            self._learn_novelty = self._capture(self.novelty.learn)

    def _act(self, states: StateArray) -> Tree:
        info = self._info.read(states)
        if (taught := self._teachers_actions(states)) is not None:
            self._upkeep.fit_scalers(states.observation)
            self._count(states, info)
            return taught
        extras: dict[str, Tree] = {"is_new": self.novelty.visit(states)} if self.novelty else {}
        extras |= {"info": info} if info else {}
        choice = self._add_row(states, extras)
        if self.memory.ready:
            # This row has given the bootstrap. It also starts the next rollout, with an action from the new policy.
            with torch_threads(self.learning_threads):
                self.learn()
            choice = self._add_row(states, extras)
        if self.recall:
            self.recall.advance(choice["actions"], states.done)
        self._count(states, info)
        return choice["actions"]

    def _add_row(self, states: StateArray, extras: dict[str, Tree]) -> dict[str, Tree]:
        choice = self._decide(states, extras.get("info", {}))
        self.memory.append(states, **choice, **extras)
        if self.recall and (len(self.memory) - 1) % self.sequence_length == 0 and not self.memory.ready:
            self._sequence_starts.append(tree_map(torch.Tensor.cpu, self.recall.hidden))
        return choice

    def _novelty_bonus(self, novelty: Curiosity, rows: dict[str, Tree]) -> torch.Tensor:
        """For reaching each row but the first. The predictor then learns from them."""
        reached = {"states": rows["states"], "is_new": rows["is_new"]}
        reached = tree_map(lambda leaf: leaf[1:].flatten(0, 1), reached)
        batch = Batch(self._transfer.up(reached))
        bonus = novelty.bonus(batch.states, batch.is_new).cpu()
        size = min(len(bonus), ROWS_PER_PREDICTOR_UPDATE)
        for chosen in torch.randperm(len(bonus))[: len(bonus) // size * size].split(size):
            self._run(self._learn_novelty, Batch(tree_map(operator.itemgetter(chosen), reached)))
        return bonus.view_as(rows["is_new"][1:])

    def _transitions(self, rows: dict[str, Tree]) -> dict[str, Tree]:
        """From T + 1 rows of N environments to T · N flat transitions."""
        rewards, done, mask = self.reward_scaler(rows.pop("reward")[1:]), rows.pop("done"), rows.pop("mask")
        info = {key: rows["states"][key][1:] for key in self._info.defaults}
        if self.limits:
            rewards = penalized(rewards, info, self.limits)
        if self.novelty:
            rewards = rewards + self._novelty_bonus(self.novelty, rows)
        advantages = gae(rewards, rows["values"], done, mask, self.config.discount_factor, self.config.lam)
        weights, bootstraps, _ = transition_flags(done, mask)
        transitions = {
            **tree_map(lambda leaf: leaf[:-1], rows),
            "rewards": rewards,
            "discount": self.config.discount_factor * bootstraps,
            "weights": weights,
            "advantages": advantages,
            "returns": advantages + rows["values"][:-1],
        }
        if info:
            transitions["info"] = info
        return tree_map(lambda leaf: leaf.flatten(0, 1), transitions)
