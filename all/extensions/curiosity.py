"""A bonus for reaching observations that are new."""

import operator
import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

from all.approximation import optimize
from all.core import Settings, State, StateArray, setting
from all.core.tree import tree_leaves, tree_map
from all.drivers.extension import Extension, Metrics
from all.memory import Batch
from all.parts import Kit

FEATURES, MOST_REMEMBERED, ROWS_PER_UPDATE = 32, 2_000, 256


class Curiosity(Extension):
    """Random network distillation (arXiv 1810.12894): an observation is as new as a predictor is wrong about a fixed
    network's outputs for it. Only its first visit in an episode counts (NovelD, Zhang et al., 2021).

    The bonus has mean 0, so it is no reason to stay alive. It fades over the run, so the last policy is for the task.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        curiosity: float = setting(
            0.0, "weight of an intrinsic reward for novel observations; 0.1 if no value follows", alone=0.1, at_least=0
        )

    saved = ("_seen",)

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        return bool(kit.settings[Curiosity.Config].curiosity)

    def build(self, kit: Kit) -> None:
        kit = kit.using(core="none", hidden=(128, 128), activation="relu", norm="none", optimizer="adam", lr=3e-4)
        self.fixed, self.predictor = kit.network(FEATURES, trained=False), kit.network(FEATURES)
        self.predictor.scheduler.name = "curiosity_lr"
        self.weight = kit.schedule(self.config.curiosity, 0, "curiosity")
        self._seen: list[set[int]] = []
        self.rows_per_update = 0  # the same in each, so that they are one graph

    def observe(self, states: StateArray) -> dict[str, Tensor]:
        """1 in each row whose observation its episode has not had before."""
        self._seen = self._seen or [set() for _ in range(len(states))]
        leaves, is_new = [leaf.numpy() for leaf in tree_leaves(states.observation)], []
        for row, (seen, done) in enumerate(zip(self._seen, states.done.tolist(), strict=True)):
            key = zlib.crc32(b"".join(leaf[row].tobytes() for leaf in leaves))
            is_new.append(float(key not in seen))
            seen.add(key)
            if done or len(seen) > MOST_REMEMBERED:
                seen.clear()
        return {"is_new": torch.tensor(is_new)}

    def cut(self) -> None:
        self._seen = []

    def transform_scaled(self, batch: Batch) -> Batch:
        """Each step is paid for the state that it reached. The predictor then learns from those."""
        reached, rows = {"states": {"observation": batch.fields["next_states"]["observation"]}}, len(batch.rewards)
        with torch.no_grad():
            surprise = self._errors(Batch(reached).to(self.agent.device).states).sqrt().cpu()
        bonus = batch.info["is_new"] * surprise / surprise.mean().clamp(min=1e-12)

        size = self.rows_per_update = self.rows_per_update or min(rows, ROWS_PER_UPDATE)
        for chosen in torch.randperm(rows)[: max(rows // size, 1) * size].split(size):
            self.agent.learn_with(self._learn, Batch(tree_map(operator.itemgetter(chosen), reached)))
        return batch.replace(rewards=batch.rewards + self.weight.value * (bonus - bonus.mean()))

    def _learn(self, batch: Batch) -> Metrics:
        loss = self._errors(batch.states).mean()
        optimize(loss, self.predictor)
        return {"curiosity_loss": loss}

    def _errors(self, states: State) -> Tensor:
        return (self.predictor(states) - self.fixed(states)).square().mean(-1)
