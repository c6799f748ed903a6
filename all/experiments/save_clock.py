"""When a checkpoint is due by the clock."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from all.presets.run_settings import RunSettings

USUAL_SECONDS, GREATEST_SHARE = 60.0, 0.02


class SaveClock:
    def __init__(self, settings: RunSettings) -> None:
        self._seconds = settings.checkpoint_seconds
        if self._seconds == 0 or (self._seconds is None and settings.checkpoint_every == 0):
            self._seconds = math.inf
        self._last_cost = 0.0
        self.due = time.monotonic() + (self._seconds or USUAL_SECONDS)

    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        cost = time.monotonic() - began
        # One slow save, such as the first of a whole dataset, says little of the next.
        usual, self._last_cost = min(cost, self._last_cost), cost
        self.due = began + cost + (self._seconds or max(USUAL_SECONDS, usual / GREATEST_SHARE))
