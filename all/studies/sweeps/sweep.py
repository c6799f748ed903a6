import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from all.core import InputError, Interrupted, RunError, Settings, setting
from all.core.devices import jobs_that_fit, planning_for_other_machines
from all.core.threads import usable_cores
from all.experiments.stopping import StopSignals
from all.storage.folder import RunFolder
from all.studies.sweeps.board import Board
from all.studies.sweeps.display import Display
from all.studies.sweeps.job import Job
from all.studies.sweeps.local import LocalLauncher
from all.studies.sweeps.plan import pairs, parse_seeds, require_few_enough
from all.studies.sweeps.search import Search
from all.studies.sweeps.slurm import SlurmLauncher
from all.studies.sweeps.space import SearchSpace

SLURM_TRIALS_AT_ONCE = 8
FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Sweep(Settings):
    """Runs lie in `out/AGENT/ENV/seed-N`, or in `out/AGENT/ENV/trial-N/seed-N`."""

    agents: str
    envs: str
    out: Any
    seeds: str = "0"
    jobs: int | None = setting(None, "runs at a time", at_least=1, at_most=10_000)
    preset: str | None = None
    config: Any = None
    search: Any = None
    slurm: Any = None
    max_time: float | None = setting(None, "seconds after which every run saves and stops", above=0)
    quiet: bool = False

    def run(self, flags: Mapping[str, Any]) -> str:
        """Train whatever is unfinished. Returns the final table."""
        with nullcontext() if self.slurm is None else planning_for_other_machines():
            return self._run(flags)

    def _run(self, flags: Mapping[str, Any]) -> str:
        out, seeds = Path(self.out).expanduser(), parse_seeds(self.seeds)
        if RunFolder(out).config.exists():
            raise InputError(f"{out} is one run's folder; choose another --out")
        space = SearchSpace.read(self.search) if self.search else None
        planned = pairs(self.agents, self.envs, out, self.preset, self.config, flags)
        count = len(planned) * len(seeds) * (space.trials if space else 1)
        require_few_enough(count)
        at_once = min(count, self.jobs or (_room(planned) if self.slurm is None else SLURM_TRIALS_AT_ONCE * len(seeds)))
        launcher = LocalLauncher(at_once) if self.slurm is None else SlurmLauncher(out, self.slurm, self.jobs)
        board, searches = Board(launcher), []
        for pair, obstacle in planned.items():
            if obstacle:
                board.fail(pair, obstacle)
            elif space:
                searches.append(Search(pair, seeds, space, board))
            else:
                for job in (pair.under(f"seed-{seed}", seed=seed) for seed in seeds):
                    job.require_resumable()
                    board.add(job)
        with RunFolder(out).locked(), StopSignals() as signals, Display(board, out, self.quiet) as display:
            self._watch(board, searches, at_once, signals, display)
        lines = [display.table(list(board.status))]
        lines += [each.write_best((out if len(searches) == 1 else each.pair.folder) / "best.toml") for each in searches]
        if signals.received:
            fate = "Its jobs go on in Slurm" if board.having("running") else "Every run is saved"
            raise Interrupted(signals.received, f"{fate}; repeat the command to continue")
        # A trial that diverges is an outcome of a search, and no failure of it.
        if any(planned.values()) or (board.failures and (not searches or any(s.best is None for s in searches))):
            raise RunError(_failures(board, lines))
        return "\n".join(lines)

    def _watch(
        self, board: Board, searches: Sequence[Search], at_once: int, signals: StopSignals, display: Display
    ) -> None:
        deadline = time.monotonic() + (self.max_time or math.inf)
        with closing(board):
            while not signals.received and time.monotonic() < deadline:
                for search in searches:
                    search.review()
                    while search.wants_more and len(board.having("waiting", "running")) < at_once:
                        search.draw()
                if not board.is_busy:
                    return
                board.step()
                display.update()
                if board.having("running"):
                    time.sleep(board.launcher.poll_every)


def _room(jobs: Iterable[Job]) -> int:
    """One job for each CPU core, or fewer if GPU memory is short."""
    gpus = {job.device.casefold() for job in jobs if job.device.casefold().startswith("cuda")}
    return min([usable_cores(), *map(jobs_that_fit, gpus)])


def _failures(board: Board, lines: list[str]) -> str:
    reasons = [f"{job.folder}: {reason}" for job, reason in board.failures.items()]
    return "\n".join([f"{len(reasons)} of {len(board.status)} runs failed", *lines, *reasons[:FAILURES_SHOWN]])
