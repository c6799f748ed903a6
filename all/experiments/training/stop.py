"""When training stops before its end."""

import math
import time
from collections.abc import Callable

from all.experiments.stopping import StopSignals

Timer = Callable[[], bool]


class Abandoned(Exception):
    """A stop came during an evaluation, which resuming will play again."""


class Stop:
    """A signal, a callback's request or `--max-time`; or the end of `--time`, which finishes the run.

    `began_at` is the step at which this process took the run up.
    """

    def __init__(self, signals: StopSignals, max_time: float | None) -> None:
        self.signals, self._max_time = signals, max_time or math.inf
        self.deadline = time.monotonic() + self._max_time
        self.is_requested = False
        self.began_at, self._end = 0, math.inf

    def begin(self, step: int, seconds_left: float) -> None:
        """However long resuming took, half of `--max-time` is left for training."""
        self.began_at, self._end = step, time.monotonic() + seconds_left
        if step:
            self.deadline = max(self.deadline, time.monotonic() + self._max_time / 2)

    def is_due(self, step: int) -> bool:
        """However long starting took, a process takes a step."""
        if self.is_requested or self.signals.received is not None:
            return True
        return self.is_over(step) or (time.monotonic() >= self.deadline and step > self.began_at)

    def is_over(self, step: int) -> bool:
        """Whether `--time` is up."""
        return time.monotonic() >= self._end and step > 0

    def timer(self, step: int) -> Timer:
        """For an evaluation at `step` to call as it goes. It raises `Abandoned`, or gives whether to cut it short.

        An evaluation that a process begins with would begin the next too. So it gets all of `--max-time`, and ends.
        """
        must_end = step == self.began_at
        deadline = time.monotonic() + self._max_time if must_end else self.deadline

        def is_out_of_time() -> bool:
            is_late = time.monotonic() >= deadline
            if self.signals.received or (is_late and not must_end):
                raise Abandoned
            return is_late

        return is_out_of_time
