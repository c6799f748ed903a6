import itertools
from typing import Any, ClassVar

import numpy as np
import torch

from all.core.state import Device
from all.memory.replay import ExperienceReplayBuffer
from all.optim import LinearScheduler

FAN_OUT = 32  # wide and shallow, since each level costs the same few NumPy calls


class SumTree:
    """Draws slots in proportion to their mass. Sums are recomputed and never adjusted, so rounding cannot build up."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # the leaves first
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))
        self.masses = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, slots: np.ndarray, masses: Any) -> None:
        self.masses[slots] = masses
        for level, above in itertools.pairwise(self._levels):
            slots = slots // FAN_OUT
            slots = np.unique(slots) if len(slots) > 1_024 else slots
            above.reshape(-1)[slots] = level[slots].sum(1)

    def find(self, targets: np.ndarray) -> np.ndarray:
        """For each number from 0 to `total`, the slot whose mass covers it. That is never a slot of mass 0."""
        slots, rows = np.zeros(len(targets), np.int64), np.arange(len(targets))
        for level in reversed(self._levels):
            children = level[slots]
            ends = children.cumsum(1)
            targets = np.minimum(targets, np.nextafter(ends[:, -1], 0))
            chosen = (ends > targets[:, None]).argmax(1)
            targets = np.maximum(targets - (ends[rows, chosen] - children[rows, chosen]), 0)
            slots = slots * FAN_OUT + chosen
        return slots


class PrioritizedReplayBuffer(ExperienceReplayBuffer):
    """Prioritized replay (arXiv 1511.05952): P(i) ∝ (|δ_i| + ε)^α, and weights are P(i)^−β over the batch's largest.

    A new transition gets the highest priority seen so far. `beta` may be a schedule.
    """

    saved: ClassVar[tuple[str, ...]] = ("_highest", "drawn")

    def __init__(
        self,
        buffer_size: int,
        alpha: float = 0.6,
        beta: float | LinearScheduler = 0.4,
        epsilon: float = 1e-5,
        device: Device = "cpu",
        store_device: Any = None,
        *,
        compress: bool = False,
    ) -> None:
        super().__init__(buffer_size, device, store_device, compress=compress)
        self.alpha, self.beta, self.epsilon = alpha, beta, epsilon
        self._tree = SumTree(self.size)
        self._highest = 1.0
        self.drawn: Any = None  # the last batch's slots, and the starts that they held
        self._ranked = 0  # how many transitions the tree knows; the rest enter it together, when it is next used

    def set_priorities(self, errors: np.ndarray) -> None:
        errors = errors.astype(np.float64) + self.epsilon
        if self.drawn is None or len(errors) != len(self.drawn[0]):
            raise ValueError(f"got {len(errors)} errors, but need one for each transition of the last batch sampled")
        if not np.isfinite(errors).all():
            raise ValueError("priorities must be finite")
        self._rank_new()
        slots, starts = self.drawn
        unchanged = self._starts.take(slots) == starts  # a slot may have been overwritten since
        self._tree.set(slots[unchanged], np.maximum(errors[unchanged] ** self.alpha, 1e-30))
        self._highest = float(errors[unchanged].max(initial=self._highest))

    def state_dict(self) -> dict[str, Any]:
        self._rank_new()
        return {**super().state_dict(), "masses": torch.from_numpy(self._tree.masses[: len(self)])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._tree, self._ranked = SumTree(self.size), self.stored
        self._tree.set(np.arange(len(self)), state["masses"].numpy())

    def like(self, size: int) -> "PrioritizedReplayBuffer":
        numbers = size, self.alpha, self.beta, self.epsilon
        return PrioritizedReplayBuffer(*numbers, self.device, self.store_device, compress=self.compress)

    def _draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        self._rank_new()
        # One draw from each of n equal spans, as in the paper.
        slots = self._tree.find((np.arange(n) + self._random.random(n)) * (self._tree.total / n))
        masses = self._tree.masses[slots]
        self.drawn = slots, self._starts.take(slots)
        return slots, ((masses.min() / masses) ** float(self.beta)).astype(np.float32)

    def _rank_new(self) -> None:
        if self._ranked < self.stored:
            new = np.arange(max(self._ranked, self.stored - self.size), self.stored)
            self._tree.set(new % self.size, self._highest**self.alpha)
            self._ranked = self.stored
