"""Student's 95% interval."""

import math
import statistics
from collections.abc import Sequence

import numpy as np


def paired_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float] | None:
    """Over the episodes that both have played."""
    differences = [a - b for a, b in zip(ours, theirs, strict=False)]
    if (n := len(differences)) < 2:
        return None
    mean, margin = statistics.fmean(differences), student_bound(n - 1) * statistics.stdev(differences) / math.sqrt(n)
    return mean - margin, mean + margin


def student_bound(freedom: int) -> float:
    """The two-sided 95% critical t. With t = √ν·tan θ, the density of θ is proportional to cos^(ν−1) θ."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
