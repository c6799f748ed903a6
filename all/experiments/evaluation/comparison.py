"""Two policies on the same seeds, and the difference between them."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from all.core.random import derive_seed
from all.experiments.evaluation.scores import Evaluation, number

Play = Callable[[int, int], Evaluation]  # from a number of episodes and a seed


@dataclass(frozen=True, kw_only=True)
class Comparison(Evaluation):
    """An evaluation beside `other`, the baseline's, whose episodes began from the same seeds."""

    other: Evaluation

    @property
    def baseline(self) -> float:
        return self.other.mean

    @property
    def difference(self) -> float:
        return self.mean - self.other.mean

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the paired differences. One episode gives none."""
        if self.episodes < 2:
            return None
        spread = statistics.stdev(a - b for a, b in zip(self.returns, self.other.returns, strict=True))
        margin = student_bound(self.episodes - 1) * spread / math.sqrt(self.episodes)
        return self.difference - margin, self.difference + margin

    @property
    def verdict(self) -> str:
        if not self.interval:
            return f"difference {number(self.difference)}; one episode gives no interval"
        low, high = self.interval
        word = "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"
        return (
            f"difference {number(self.difference)}, 95% interval {number(low)} to {number(high)}: {word} the baseline"
        )

    def as_dict(self) -> dict[str, Any]:
        compared = {"baseline": self.baseline, "difference": self.difference, "interval": self.interval}
        return {**super().as_dict(), **compared, "baseline_evaluation": self.other.as_dict()}

    def __str__(self) -> str:
        return f"{super().__str__()}\nbaseline: {self.other}\n{self.verdict}"


def compare_on_same_seeds(ours: Play, theirs: Play, episodes: int, n_envs: int, seed: int) -> Comparison:
    """Every episode is seeded, since how a later one begins would depend on how the one before was played."""
    rounds = [
        (min(n_envs, episodes - first), derive_seed(seed, first) if first else derive_seed(seed))
        for first in range(0, episodes, n_envs)
    ]
    own, other = (Evaluation.joined([play(*each) for each in rounds]) for play in (ours, theirs))
    return Comparison(**vars(own), other=other)


def student_bound(freedom: int) -> float:
    """The two-sided 95% critical t. With t = √ν·tan θ, the density of θ is proportional to cos^(ν−1) θ."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
