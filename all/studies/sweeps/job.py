"""One run of a sweep, and the process that trains it."""

import os
import statistics
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from all.core import InputError, Interrupted, RunError
from all.core.settings import convert
from all.core.tracebacks import own_frames
from all.experiments.launch import configured
from all.experiments.measures import measure_named, signed_measure, time_per_step
from all.experiments.outcome import outcome
from all.experiments.starting import require_resumable, start
from all.experiments.training.options import RunOptions
from all.presets.run_builder import RunBuilder
from all.storage.csv_files import last_rows, read_table
from all.storage.delivery import delivered_evaluation, limit_warnings
from all.storage.files import read_json
from all.storage.folder import RunFolder

LOCK_PATIENCE = 60  # seconds; the jobs of a sweep that was killed are still saving when it is repeated
RECENT_EPISODES = 20


@dataclass(frozen=True)
class Job:
    """`settings` hold the config files' and the flags', as they were given. A job is known by its `folder`."""

    folder: Path
    label: str = field(compare=False)
    env_label: str = field(compare=False)
    agent: str = field(compare=False)
    env: str | None = field(compare=False)
    preset: str | None = field(compare=False)
    settings: Mapping[str, Any] = field(compare=False)
    length: int = field(default=0, compare=False)  # offline updates and steps
    device: str = field(default="cpu", compare=False)  # as `auto` came out when it was planned

    @property
    def log(self) -> Path:
        """Beside the folder, which must be empty when its run starts."""
        return self.folder.with_name(self.folder.name + ".log")

    @property
    def is_finished(self) -> bool:
        try:
            return bool(read_json(RunFolder(self.folder).summary).get("finished"))
        except InputError:  # it is missing or damaged, and resuming writes it again
            return False

    @property
    def evaluations(self) -> list[float]:
        file = RunFolder(self.folder).evaluations
        return [self._metric(row) for row in read_table(file)] if file.exists() else []

    @property
    def score(self) -> float:
        """Of the policy that the finished run delivers."""
        delivered = delivered_evaluation(read_json(RunFolder(self.folder).summary))
        if delivered and delivered.get("pieces_of"):  # no episode ends, and each run cuts them at its own length
            delivered = {**delivered, "mean": delivered["reward_per_step"]}
        return self._metric(delivered) if delivered else self.evaluations[-1]

    @property
    def pace(self) -> float:
        """The time that a step of that policy takes, where `score` would grow with it."""
        is_return = measure_named(self.settings.get("best_by") or "return") == "mean"
        return time_per_step(delivered_evaluation(read_json(RunFolder(self.folder).summary))) if is_return else 0

    @property
    def keeps_limits(self) -> bool:
        return self.is_finished and not limit_warnings(read_json(RunFolder(self.folder).summary))

    @property
    def failure(self) -> str:
        lines = self.log.read_text("utf-8", "replace").splitlines() if self.log.exists() else []
        if lines and lines[-1].startswith("error: "):
            return lines[-1].removeprefix("error: ")
        return f"its process ended early; see {self.log}"

    def builder(self) -> RunBuilder:
        builder = configured(self.agent, self.env, self.preset, None, self.settings)
        return replace(builder, label=self.label, env_label=self.env_label)

    def under(self, name: str, **settings: Any) -> "Job":
        length = settings.get("steps", self.length)
        return replace(self, folder=self.folder / name, settings={**self.settings, **settings}, length=length)

    def require_resumable(self) -> None:
        require_resumable(self.builder(), RunFolder(self.folder))

    def progress(self) -> tuple[int, float | None]:
        """Steps so far, and the latest evaluation or else the recent training return, read from the run's files."""
        folder = RunFolder(self.folder)
        evaluated, played = last_rows(folder.evaluations, 1), last_rows(folder.episodes, RECENT_EPISODES)
        steps = max((int(row[0]) for row in evaluated + played), default=0)
        if self.is_finished and (delivered := delivered_evaluation(read_json(folder.summary))):
            return steps, delivered["mean"]
        if evaluated:
            return steps, float(evaluated[0][1])
        return steps, statistics.fmean(float(row[2]) for row in played) if played else None

    def train(self) -> int:
        """In a process of its own, whose output goes to `log`. Returns the exit status that `all train` would."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a", buffering=1, encoding="utf-8") as sys.stderr:
            sys.stdout = sys.stderr
            for descriptor in (1, 2):  # simulators write there directly
                os.dup2(sys.stderr.fileno(), descriptor)
            try:
                folder, _ = start(self.builder(), self.folder, True, RunOptions(lock_patience=LOCK_PATIENCE))
                print(outcome(folder))
                return 0
            except Interrupted as stop:
                print(stop)
                return 128 + stop.signal_number
            except (InputError, RunError) as error:
                print(f"{own_frames(error)}error:", *str(error).split())
                return 2 if isinstance(error, InputError) else 1
            except Exception as error:
                traceback.print_exc()
                print(f"error: {type(error).__name__}:", *str(error).split())
                return 1
            finally:
                sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__

    def _metric(self, evaluation: Mapping[str, Any]) -> float:
        """The one that `--best-by` names, signed so that higher is better."""
        costs = convert("cost", tuple[str, ...], self.settings.get("cost", ()))
        return signed_measure(evaluation, self.settings.get("best_by") or "return", costs)
