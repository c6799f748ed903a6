"""What a run tells the outside: its CSV files, TensorBoard and the terminal."""

import contextlib
import statistics
import time
from typing import Any

from all.agents.drivers.learner import Learner
from all.core import Stateful
from all.experiments.evaluation import Evaluation
from all.experiments.folder import EPISODE_COLUMNS, EVALUATION_COLUMNS, RunFolder, Table
from all.experiments.interaction import Episode
from all.experiments.progress import Progress
from all.logging import ExperimentLogger


class Journal(Stateful):
    """Load its state before `open`, which drops whatever was written after that state was saved."""

    saved = ("episodes", "evaluations", "last_evaluation", "_recent", "_earlier_seconds")

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.episodes = self.evaluations = 0
        self.last_evaluation: dict[str, Any] | None = None
        self._recent: list[tuple[float, int]] = []  # scores and lengths that TensorBoard has yet to get
        self._earlier_seconds = 0.0
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Of running, over all the times that the run was resumed."""
        return round(self._earlier_seconds + time.monotonic() - self._started, 3)

    def open(self, steps: int, total: int, settings: dict[str, Any], quiet: bool) -> None:
        self._episodes = Table(self._folder.episodes, EPISODE_COLUMNS, keep=self.episodes)
        self._evaluations = Table(self._folder.evaluations, EVALUATION_COLUMNS, keep=self.evaluations)
        self._logger = ExperimentLogger(self._folder.path, first_step=steps + 1 if steps else 0)
        if not steps:
            self._logger.add_hparams(settings, {"train/return": 0, "eval/return/mean": 0})
        self._logged = time.monotonic(), steps
        self.progress = Progress(steps, total, quiet)

    def episode(self, steps: int, episode: Episode) -> dict[str, Any]:
        row = dict(zip(EPISODE_COLUMNS, (steps, *episode, self.seconds), strict=True))
        self._episodes.append(row)
        self.episodes += 1
        self._recent.append((episode.score, episode.length))
        self.progress.scores.append(episode.score)
        return row

    def evaluation(self, steps: int, evaluation: Evaluation) -> dict[str, Any]:
        row = {"step": steps, **evaluation.as_dict(), "min": min(evaluation.returns), "max": max(evaluation.returns)}
        self._evaluations.append({**row, "seconds": self.seconds})
        self.evaluations += 1
        self.last_evaluation = row
        self._logger.add_summary("eval/return", evaluation.returns, steps)
        self._logger.add_eval("length", statistics.fmean(evaluation.lengths), steps)
        self.progress.say(f"Evaluation at step {steps:,}: {evaluation}")
        return row

    def log(self, steps: int, learner: Learner) -> None:
        """One TensorBoard point for each curve. Episodes since the last point are averaged."""
        then, before = self._logged
        if steps == before:
            return
        self._logged, self._logger.step = (time.monotonic(), steps), steps
        for name, values in zip(("return", "length"), zip(*self._recent, strict=True), strict=False):
            self._logger.add_scalar(f"train/{name}", statistics.fmean(values), steps)
        self._recent = []
        self._logger.add_scalar("speed/steps_per_second", (steps - before) / max(time.monotonic() - then, 1e-9), steps)
        learner.log(self._logger)

    def sync(self) -> None:
        """A checkpoint counts these rows, so they must reach the disk before it does."""
        self._episodes.sync()
        self._evaluations.sync()
        self._logger.flush()

    def close(self, steps: int) -> None:
        self.progress.close(steps)
        self._episodes.close()
        self._evaluations.close()
        with contextlib.suppress(OSError):  # a full disk has been reported already, by the checkpoint
            self._logger.close()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_earlier_seconds": self.seconds}
