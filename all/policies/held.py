"""Temporally correlated exploration noise. Fresh noise at every step cancels itself out, and never gets far.

An agent that learns from replay acts on states with `NOISE`, and its policy makes the whole action from those draws.

A policy gradient cannot do that. It needs each action's likelihood given all that came before, and a held draw
repeats what came before. So a rollout's states have `ROLLOUT_NOISE` and `HOLDING` instead, in acting and in updates
alike. Given those, a Gaussian policy is another Gaussian, whose likelihood is exact. A softmax policy ignores them.
"""

import math
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.core import Stateful
from all.policies.layout import ActionLayout

NOISE, ROLLOUT_NOISE, HOLDING = "exploration_noise", "rollout_noise", "is_holding_noise"  # fields of states
HELD_VARIANCE = 0.5  # the share of a Gaussian's that a rollout holds; the gradient comes from the rest
STEPS_HELD, STEPS_PER_SPELL = 16, 250  # on average


class HeldNoise(Stateful):
    """Uniform draws for each environment: one for each discrete choice, a coin, and one for each continuous value.

    Time passes in spells, which also end with the episode. In `share` of them draws are held for some steps, and in the
    others they are fresh at every step. Each step's draws are uniform either way, so an action made from them has the
    policy's own distribution (as in arXiv 2312.11091 and 2006.01782).
    """

    saved = ("values", "_holds", "_ended", "is_stored")

    def __init__(self, layout: ActionLayout, share: float) -> None:
        self._size, self._share = sum(layout.choices) + 1 + layout.size, share
        self.values, self._holds, self._ended = np.zeros((), np.float32), [False], [True]
        self.is_stored = True  # by rollouts; a run that began without storing it resumes as it began

    def draw(self, done: Tensor) -> Tensor:
        """For a row with these flags. They are few, and each operation on an array costs as much as the whole loop."""
        draws, holds, keeps = torch.rand(len(done), 3 + self._size).numpy(), [], []
        for (spell, kind, hold), ended, held in zip(draws[:, :3].tolist(), cycle(self._ended), cycle(self._holds)):
            starts = ended or spell < 1 / STEPS_PER_SPELL
            holds.append(kind < self._share if starts else held)
            keeps.append(held and not starts and hold >= 1 / STEPS_HELD)
        self._holds, self._ended = holds, done.tolist()
        if True not in keeps:
            self.values = draws[:, 3:].copy()
        elif False in keeps:
            self.values = np.where(np.array(keeps)[:, None], self.values, draws[:, 3:])
        return torch.from_numpy(self.values)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._holds, self._ended = (np.ravel(flags).tolist() for flags in (self._holds, self._ended))

    def draw_for_rollout(self, done: Tensor) -> dict[str, Tensor]:
        """Fields to add to a row's states."""
        if not self.is_stored:
            return {NOISE: self.draw(done)}
        return {ROLLOUT_NOISE: self.draw(done), HOLDING: torch.from_numpy(np.array(self._holds))}


def normal(noise: Tensor | None, like: Tensor) -> Tensor:
    """Standard normal values for a batch of continuous actions: those of `noise`, or else fresh ones."""
    if noise is None:
        return torch.randn(like.shape, device=like.device)
    own = noise[:, noise.shape[1] - math.prod(like.shape[1:]) :]
    return (math.sqrt(2) * (2 * own - 1).clamp(min=-1 + 1e-7).erfinv()).reshape(like.shape)
