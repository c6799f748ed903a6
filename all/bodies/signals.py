"""Bodies that change a state's reward, mask or features."""

from typing import Any

import torch

from all.bodies.body import BatchBody
from all.core import StateArray


class ClipRewards(BatchBody):
    """Replaces each reward by its sign. Reported episode returns stay unclipped."""

    def process_batch(self, states: StateArray) -> StateArray:
        return states.update("reward", states.reward.sign())


class EpisodicLives(BatchBody):
    """Sets `mask` to 0, without `done`, where the field `lives` has fallen: bootstrapping stops, and play goes on."""

    saved = ("_lives",)

    def clear(self) -> None:
        self._lives: list[int | None] | None = None

    def process_batch(self, states: StateArray) -> StateArray:
        lives = states.get("lives", [None] * len(states))
        lives = lives if isinstance(lives, list) else lives.tolist()
        before = self._lives or [None] * len(lives)
        kept = [old is None or new is None or new >= old for old, new in zip(before, lives, strict=True)]
        self._lives = [None if done else count for count, done in zip(lives, states.done.tolist(), strict=True)]
        return states if all(kept) else states.update("mask", states.mask * states.mask.new_tensor(kept))


class TimeFeature(BatchBody):
    """Appends `scale` × the steps taken in this episode to a vector observation (arXiv 1712.00378)."""

    saved = ("_elapsed",)

    def __init__(self, agent: Any, scale: float = 0.001) -> None:
        self.scale = scale
        super().__init__(agent)

    def clear(self) -> None:
        self._elapsed: Any = None

    def process_batch(self, states: StateArray) -> StateArray:
        if not isinstance(states.observation, torch.Tensor) or states.observation.ndim != 2:
            raise ValueError("TimeFeature takes vector observations")
        elapsed = torch.zeros_like(states.reward) if self._elapsed is None else self._elapsed.to(states.device)
        self._elapsed = (elapsed + 1) * ~states.done
        return states.update("observation", torch.cat([states.observation, (self.scale * elapsed).unsqueeze(1)], 1))
