"""`--log-info`: numbers from the environment's `info`."""

from collections.abc import Sequence

import numpy as np

from all.core import StateArray, Stateful
from all.experiments.measures import numbers_in


class InfoMeans(Stateful):
    """For each key, its mean over the steps that report it, and over final steps. `a.b` is `info["a"]["b"]`."""

    saved = ("_totals",)

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self._totals: dict[str, tuple[float, int]] = {}

    def observe(self, states: StateArray) -> None:
        for key in self.keys:
            numbers = numbers_in(states, key)
            given = ~np.isnan(numbers)
            for tag, rows in ((f"env/{key}", given), (f"env/{key}/final", given & states.done.numpy())):
                if added := int(np.count_nonzero(rows)):
                    total, count = self._totals.get(tag, (0.0, 0))
                    self._totals[tag] = total + float(numbers[rows].sum()), count + added

    def take(self) -> dict[str, float]:
        totals, self._totals = self._totals, {}
        return {tag: total / count for tag, (total, count) in totals.items()}
