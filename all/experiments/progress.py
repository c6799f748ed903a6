"""Speed, recent return and time left, on standard error."""

import statistics
import time
from collections import deque
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from all.experiments.evaluation.scores import number

SPEED_WINDOW = 10.0  # seconds
PAUSES = 2  # pauses left out of the speed: one each for compiling the policy and the update
LINE_EVERY = 15.0  # seconds, where there is no terminal to redraw


class _NotebookLine:
    """Stands in for rich's `Live`, which shows nothing in a notebook without ipywidgets."""

    def __init__(self) -> None:
        from IPython.display import display

        self._output = display(Text(), display_id=True)

    def update(self, row: Table, refresh: bool) -> None:
        self._output.update(row)

    def stop(self) -> None:
        """The last line stays."""


class Progress:
    """A live bar in a terminal or notebook, and a plain line now and then in a log file."""

    def __init__(self, steps: int, total: int, quiet: bool, updates: int = 0) -> None:
        """The first `updates` of the `total` are updates on a dataset, and the rest steps."""
        self.total, self._updates, self._pauses = total, updates, 0
        self.scores: deque[float] = deque(maxlen=20)
        self.reward_per_step: float | None = None  # shown until an episode ends
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._start = time.monotonic(), steps
        self._marks = deque([self._start])
        self._printed = time.monotonic()
        self._live: Live | _NotebookLine | None = None
        if self._console.is_jupyter and not quiet:
            self._live = _NotebookLine()
        elif self._console.is_terminal and not quiet:
            self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
            self._live.start()

    def say(self, message: str) -> None:
        self._console.print(message)

    def update(self, steps: int) -> None:
        now = time.monotonic()
        if now - self._marks[-1][0] > SPEED_WINDOW / 2 and self._pauses < PAUSES and steps < self.total:
            self._pauses += 1
            self._marks.clear()
        self._marks.append((now, steps))
        while len(self._marks) > 2 and now - self._marks[1][0] > SPEED_WINDOW:
            self._marks.popleft()
        if self._live:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(self.total, min(steps, self.total), width=16), Text(self._status(), no_wrap=True))
            self._live.update(row, refresh=True)
        elif now - self._printed >= LINE_EVERY:
            self._printed = now
            self.say(self._status())

    def close(self, steps: int) -> None:
        """The last speed is the average since this start, because the final seconds go to evaluating and saving."""
        self._marks, self._pauses = deque([self._start]), PAUSES
        self._printed -= LINE_EVERY
        self.update(steps)
        if self._live:
            self._live.stop()

    def _status(self) -> str:
        (then, before), (now, steps) = self._marks[0], self._marks[-1]
        speed = (steps - before) / max(now - then, 1e-9)
        if not speed:
            return f"{steps:,}/{self.total:,}"
        left = timedelta(seconds=round(max(self.total - steps, 0) / speed))
        score = "" if self.reward_per_step is None else f"  reward per step {self.reward_per_step:.4g}"
        score = f"  return {number(statistics.fmean(self.scores))}" if self.scores else score
        unit = "updates" if 0 < self._updates >= steps else "steps"
        return f"{steps:,}/{self.total:,}  {speed:,.0f} {unit}/s{score}  {left} left"
