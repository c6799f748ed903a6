"""A run's output: its CSV files, TensorBoard and the terminal."""

import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from all.core import Stateful
from all.drivers.learner import Learner
from all.experiments.evaluation import Evaluation
from all.experiments.interaction import Episode
from all.experiments.measures import SUCCESS
from all.experiments.progress import Progress
from all.experiments.reporting.info import InfoMeans
from all.experiments.reporting.loggers import Loggers, OtherLoggers
from all.presets.run_settings import RunSettings
from all.storage.csv_files import EPISODE_COLUMNS, EVALUATION_COLUMNS, Table
from all.storage.folder import RunFolder

LATEST_RETURNS = 20


class Journal(Stateful):
    """Load its state before `open`, which drops whatever was written after that state was saved."""

    saved = (
        "episodes",
        "evaluations",
        "last_evaluation",
        "longest",
        "reward_per_step",
        "latest_returns",
        "_recent",
        "_recent_measures",
        "_earlier_seconds",
    )

    def __init__(self, folder: RunFolder, settings: RunSettings, players: Sequence[str]) -> None:
        self.folder, self._settings, self._players = folder, settings, players
        self.info = InfoMeans(settings.log_info) if settings.log_info else None
        self.episodes = self.evaluations = 0
        self.longest = 0  # of the episodes that have ended, in training, in evaluation or in a dataset
        self.reward_per_step: float | None = None  # the recent mean, while no episode has ended
        self.last_evaluation: dict[str, Any] | None = None
        self._recent: list[tuple[int, float, int]] = []  # the episodes that TensorBoard has yet to get
        self._recent_measures: dict[str, list[float]] = {}
        self.latest_returns: list[float] = []
        self._earlier_seconds = 0.0
        self._started = time.monotonic()
        self._earnings: tuple[int, float] | None = None

    @property
    def seconds(self) -> float:
        """Wall-clock time, summed over resumes."""
        return round(self._earlier_seconds + time.monotonic() - self._started, 3)

    def open(self, steps: int, record: dict[str, Any], quiet: bool, kept: OtherLoggers | None = None) -> None:
        columns = (*EPISODE_COLUMNS, "player") if self._players else EPISODE_COLUMNS
        self._episodes = Table(self.folder.episodes, columns, self.episodes, steps)
        self._evaluations = Table(self.folder.evaluations, EVALUATION_COLUMNS, self.evaluations, steps)
        self._logger = Loggers(self.folder.path, _title(record), self._settings.log, steps + 1 if steps else 0, kept)
        if not steps:
            settings = {name: record[name] for name in ("agent", "env", "preset")} | record["settings"]
            self._logger.add_hparams(settings, {"train/return": 0, "eval/return/mean": 0})
        self._logged = time.monotonic(), steps
        self.progress = Progress(steps, self._settings.length, quiet, self._settings.offline_updates)

    def episode(self, steps: int, episode: Episode) -> dict[str, Any]:
        row: dict[str, Any] = dict(zip(EPISODE_COLUMNS, (steps, *episode[:3], self.seconds), strict=True))
        if self._players:
            row["player"] = self._player_of(episode.env)
        # An environment may mention success only when it comes.
        measures = {SUCCESS: 0.0} | episode.measures if SUCCESS in self._episodes.columns else episode.measures
        self._episodes.append(row := row | measures, measures)
        self.latest_returns = [*self.latest_returns[1 - LATEST_RETURNS :], episode.score]
        for name, value in measures.items():
            self._recent_measures.setdefault(name, []).append(value)
        self.episodes += 1
        self.longest, self.reward_per_step = max(self.longest, episode.length), None
        self._recent.append((episode.env, episode.score, episode.length))
        self.progress.scores.append(episode.score)
        return row

    def evaluation(self, steps: int, evaluation: Evaluation) -> dict[str, Any]:
        row = evaluation_row(steps, evaluation)
        self._evaluations.append({**row, "seconds": self.seconds}, evaluation.means)
        self.evaluations += 1
        for name, mean in evaluation.means.items():
            self._logger.add_eval(name, mean, steps)
        if evaluation.cut_short < evaluation.episodes:
            self.longest = max(self.longest, *evaluation.lengths)
        else:
            self._logger.add_eval("reward_per_step", evaluation.reward_per_step, steps)
        self.last_evaluation = row
        for statistic in ("mean", "std", "min", "max"):
            self._logger.add_eval(f"return/{statistic}", row[statistic], steps)
        self._logger.add_eval("length", statistics.fmean(evaluation.lengths), steps)
        for player, mean in row.get("players", {}).items():
            self._logger.add_eval(f"return/{player}", mean, steps)
        self._logger.send()
        self.progress.say(f"Evaluation at step {steps:,}: {evaluation}")
        return row

    def estimate(self, row: dict[str, Any], line: str) -> None:
        for name in ("value", "logged_value", "unsupported"):
            self._logger.add_scalar(f"estimate/{name}", row[name], row["step"])
        self._logger.send()
        self.progress.say(line)

    def earnings(self, steps: int, earned: float) -> None:
        """Updates the reward per step from the total steps and reward, for a task whose episodes never end."""
        (before, had), self._earnings = self._earnings or (steps, earned), (steps, earned)
        if steps > before and not self.episodes:
            self.progress.reward_per_step = self.reward_per_step = (earned - had) / (steps - before)

    def log(self, steps: int, learner: Learner) -> None:
        """One TensorBoard point for each curve. Episodes since the last point are averaged."""
        then, before = self._logged
        if steps == before:
            return
        self._logged, self._logger.step = (time.monotonic(), steps), steps
        curves = defaultdict(list, {f"train/{name}": values for name, values in self._recent_measures.items()})
        for env, score, length in self._recent:
            curves["train/return"].append(score)
            curves["train/length"].append(length)
            if self._players:
                curves[f"train/return/{self._player_of(env)}"].append(score)
        means = {tag: statistics.fmean(values) for tag, values in curves.items()}
        if self.reward_per_step is not None:
            means["train/reward_per_step"] = self.reward_per_step
        for tag, mean in (means | (self.info.take() if self.info else {})).items():
            self._logger.add_scalar(tag, mean, steps)
        self._recent, self._recent_measures = [], {}
        self._logger.add_scalar("speed/steps_per_second", (steps - before) / max(time.monotonic() - then, 1e-9), steps)
        learner.log(self._logger)
        self._logger.send()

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
        return {**super().state_dict(), "earlier_seconds": self.seconds}

    def _player_of(self, env: int) -> str:
        return self._players[env % len(self._players)]


def evaluation_row(step: int, evaluation: Evaluation) -> dict[str, Any]:
    return {"step": step, **evaluation.as_dict(), "min": min(evaluation.returns), "max": max(evaluation.returns)}


def _title(record: dict[str, Any]) -> str:
    env = record.get("env_label") or record["env"].rpartition(":")[2] or "a dataset"
    return f"{record['name']} on {env}, seed {record['settings']['seed']}"
