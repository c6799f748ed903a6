"""A bonus for reaching observations that are new."""

import zlib

import torch
from torch import Tensor

from all.approximation import optimize
from all.core import State, StateArray, Stateful
from all.core.tree import tree_leaves
from all.memory import Batch
from all.parts import Kit

FEATURES, MOST_REMEMBERED = 32, 2_000


class Curiosity(Stateful):
    """Random network distillation (arXiv 1810.12894): an observation is as new as a predictor is wrong about a fixed
    network's outputs for it. Only its first visit in an episode counts (NovelD, Zhang et al., 2021).

    The bonus has mean 0, so it is no reason to stay alive. It fades over the run, so the last policy is for the task.
    """

    saved = ("_seen",)

    def __init__(self, kit: Kit, weight: float) -> None:
        kit = kit.using(core="none", hidden=(128, 128), activation="relu", norm="none", optimizer="adam", lr=3e-4)
        self.fixed, self.predictor = kit.network(FEATURES, trained=False), kit.network(FEATURES)
        self.predictor.scheduler.name = "curiosity_lr"
        self.weight = kit.schedule(weight, 0, "curiosity")
        self._seen: list[set[int]] = []

    def visit(self, states: StateArray) -> Tensor:
        """1 in each row whose observation its episode has not had before."""
        self._seen = self._seen or [set() for _ in range(len(states))]
        leaves, is_new = [leaf.numpy() for leaf in tree_leaves(states.observation)], []
        for row, (seen, done) in enumerate(zip(self._seen, states.done.tolist(), strict=True)):
            key = zlib.crc32(b"".join(leaf[row].tobytes() for leaf in leaves))
            is_new.append(float(key not in seen))
            seen.add(key)
            if done or len(seen) > MOST_REMEMBERED:
                seen.clear()
        return torch.tensor(is_new)

    def learn(self, batch: Batch) -> dict[str, Tensor]:
        return {"curiosity_loss": self._descend(batch.states).mean()}

    def rewarded(self, batch: Batch) -> Batch:
        """Learn from a replayed batch, and add its bonus."""
        return batch.replace(rewards=batch.rewards + self._bonus(self._descend(batch.states), batch.is_new))

    @torch.no_grad()
    def bonus(self, states: State, is_new: Tensor) -> Tensor:
        return self._bonus(self._errors(states), is_new)

    def _errors(self, states: State) -> Tensor:
        return (self.predictor(states) - self.fixed(states)).square().mean(-1)

    def _descend(self, states: State) -> Tensor:
        errors = self._errors(states)
        optimize(errors.mean(), self.predictor)
        return errors.detach()

    def _bonus(self, errors: Tensor, is_new: Tensor) -> Tensor:
        surprise = errors.sqrt()
        bonus = is_new * surprise / surprise.mean().clamp(min=1e-12)
        return self.weight.tensor * (bonus - bonus.mean())
