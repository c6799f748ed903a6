"""A sweep's one table."""

import time
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from all.experiments.evaluation.scores import number
from all.studies.analysis.comparison import aligned
from all.studies.sweeps.board import Board
from all.studies.sweeps.job import Job

REDRAW_EVERY = 1.0  # seconds
_URGENCY = ("running", "failed", "waiting", "stopped", "done", "pruned")


class Display:
    """A live table in a terminal. In a log file, a line for each job that starts or ends."""

    def __init__(self, board: Board, out: Path, quiet: bool) -> None:
        self._board, self._out = board, out
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._told: dict[Job, str] = {}
        self._drawn = 0.0
        is_live = self._console.is_terminal and not quiet
        self._live = Live(console=self._console, auto_refresh=False, transient=True) if is_live else None

    def __enter__(self) -> "Display":
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def update(self) -> None:
        status = self._board.status
        if not self._live:
            for job in status:
                if status[job] != self._told.get(job, "waiting"):
                    self._console.print(f"{self._name(job)}: {status[job]}")
            self._told = dict(status)
        elif time.monotonic() >= self._drawn + REDRAW_EVERY:
            self._drawn, room = time.monotonic(), max(1, self._console.height - 4)
            shown = sorted(status, key=lambda job: _URGENCY.index(status[job]))[:room] if len(status) > room else status
            self._live.update(Text(self.table(list(shown)), no_wrap=True), refresh=True)

    def table(self, jobs: list[Job]) -> str:
        rows = [["Run", "Status", "Steps", "Return"]]
        for job in jobs:
            (steps, score), status = job.progress(), self._board.status[job]
            done = job.length if status == "done" else min(steps, job.length)
            rows.append([self._name(job), status, f"{done:,}/{job.length:,}", "-" if score is None else number(score)])
        counts: Counter[str] = Counter(self._board.status.values())
        return aligned(rows) + "\n" + ", ".join(f"{counts[name]} {name}" for name in _URGENCY if counts[name])

    def _name(self, job: Job) -> str:
        return job.folder.relative_to(self._out).as_posix()
