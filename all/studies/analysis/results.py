"""Finding runs, and sorting them by agent and environment."""

import json
import logging
import os
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from all.core import InputError
from all.environments.protocols import PROTOCOLS
from all.experiments.measures import measure_named, name_of, signed_measure, time_per_step
from all.experiments.reporting.curves import scored_by
from all.storage.csv_files import read_table
from all.storage.delivery import delivered_evaluation
from all.storage.files import read_json
from all.storage.folder import RunFolder
from all.storage.record import read_record
from all.studies.analysis.atari import RANDOM_AND_HUMAN

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
LAST_EPISODES = 100
# Runs that differ only in these are repeats of one agent. Budgets and sticky actions get a warning instead.
_INCIDENTAL = {"seed", "steps", "schedule_steps", "updates", "sticky_actions", "device", "threads", "compile"}
_INCIDENTAL |= {"env_workers", "log", "log_info", "replay_actions"}
_INCIDENTAL |= {"checkpoint_every", "checkpoint_seconds", "eval_every", "eval_episodes"}
_log = logging.getLogger("all")


class Result:
    """What one run has written so far."""

    def __init__(self, path: Path) -> None:
        folder = RunFolder(path)
        record = read_record(folder.config)
        self.path, self.agent, self.settings = path, record["name"], record["settings"]
        if folder.trials.exists():  # runs of `auto` are alike if they were asked for alike, whatever won
            self.settings = read_record(RunFolder(folder.trials).config)["settings"]
        self.episodes, self.evaluations = _rows(folder.episodes, "return"), _rows(folder.evaluations, "mean")
        self.measure: str | None = None  # what has taken the place of the returns
        self.is_less_better = False
        self.summary = read_json(folder.summary) if folder.summary.exists() else {}
        self.delivered = delivered_evaluation(self.summary)
        dataset = Path(self.settings.get("dataset") or "dataset").stem
        self.env = record.get("env_label") or record["env"].rpartition(":")[2] or dataset
        self.reference = re.sub(r".*[/\\]|\.py(?=:)", "", record["env"]) if ":" in record["env"] else ""
        self.is_atari = "sticky_actions" in self.settings
        self.protocol: str = self.settings.get("protocol", "none") if self.is_atari else "none"
        if self.is_atari:  # one game has many ids
            self.env = re.sub(r"^ALE/|(NoFrameskip|Deterministic)?-v\d+$", "", self.env)

    @property
    def has_human_score(self) -> bool:
        return self.is_atari and self.env in RANDOM_AND_HUMAN and not self.measure

    @property
    def is_evaluated(self) -> bool:
        """Whether its score is an evaluation's."""
        return bool(self.evaluations) and not (PROTOCOLS[self.protocol].scores_training and self.episodes)

    @property
    def piece(self) -> int:
        """The length at which the episodes behind `score` were cut, if none of them ended."""
        row = self.delivered or {}
        return max(row["lengths"]) if row.get("cut_short") and row["cut_short"] == row["episodes"] else 0

    @property
    def pace(self) -> float:
        """The time that a step took, where `score` would grow with it."""
        return 0 if self.measure else time_per_step(self.delivered)

    @property
    def score(self) -> float:
        """The delivered policy's evaluation, or else the mean of the last training episodes."""
        if self.is_evaluated:
            return (self.delivered or self.evaluations[-1])["mean"]
        return statistics.fmean(row["return"] for row in self.episodes[-LAST_EPISODES:])

    @property
    def budget(self) -> int:
        """The training steps behind `score`."""
        if self.is_evaluated:
            return self.evaluations[-1]["step"]
        return max(self.summary.get("steps", 0), self.episodes[-1]["step"])


Groups = dict[str, dict[str, list[Result]]]  # by agent, then by environment


def read_groups(folders: Folders, measure: str | None = None, mix_protocols: bool = False) -> Groups:
    """Every run in or under `folders` that has a score."""
    roots = [folders] if isinstance(folders, (str, os.PathLike)) else list(folders)
    if not roots:
        raise InputError("name at least one folder of runs")
    paths = {path.resolve(): path for root in roots for path in _require_runs(Path(root).expanduser())}
    results = [Result(path) for path in paths.values()]
    if measure and measure != "return":
        _score_by(measure, results)
    empty = [result for result in results if not (result.episodes or result.evaluations)]
    if len(empty) == len(results):
        lack = f"with {measure}" if measure else "yet"
        raise InputError(f"no run in {', '.join(map(str, roots))} has a finished episode or an evaluation {lack}")
    if empty:
        _log.warning("Left out, for having no finished episode: %s.", listed(result.path for result in empty))
    results = [result for result in results if result not in empty]
    if not mix_protocols:
        _require_one_protocol(results)
    _tell_variants_apart(results)
    groups: Groups = {}
    for result in results:
        groups.setdefault(result.agent, {}).setdefault(result.env, []).append(result)
    for runs in environments(groups).values():
        _score_by_one_length(runs)
        _score_by_one_time(runs)
    return groups


def environments(groups: Groups) -> dict[str, list[Result]]:
    """The runs of all agents, by environment."""
    names = sorted({env for runs in groups.values() for env in runs})
    return {env: [result for runs in groups.values() for result in runs.get(env, [])] for env in names}


def shared_environments(groups: Groups) -> list[str]:
    return [env for env in environments(groups) if all(env in runs for runs in groups.values())]


def listed(items: Iterable[Any], most: int = 4) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _require_one_protocol(results: list[Result]) -> None:
    examples = {result.protocol: result.path for result in results if result.is_atari}
    if len(examples) > 1:
        found = ", ".join(f"{name} (as in {path})" for name, path in sorted(examples.items()))
        raise InputError(
            f"these runs follow different Atari protocols, so their scores cannot be compared: {found}; "
            "--mix-protocols does so anyway"
        )


def _score_by(asked: str, results: list[Result]) -> None:
    """A run that never succeeded still counts, if any run shows that its environment reports success."""
    measure, costs = measure_named(asked), {name_of(key) for each in results for key in each.settings.get("cost") or ()}
    reporting = {each.env for each in results if any(measure in row for row in each.episodes + each.evaluations)}
    for each in results:
        each.measure, each.is_less_better = measure, signed_measure({measure: 1}, asked, costs) < 0
        each.episodes = scored_by(measure, each.episodes, "return") if each.env in reporting else []
        each.evaluations = scored_by(measure, each.evaluations, "mean") if each.env in reporting else []
        each.delivered = next(iter(scored_by(measure, [each.delivered] if each.delivered else [], "mean")), None)


def _score_by_one_length(results: list[Result]) -> None:
    """Where no episode ends, a return grows with the length at which its evaluation was cut."""
    shortest = min((each.piece for each in results if each.delivered), default=0)
    for each in results:
        if shortest and each.delivered and not each.measure:
            each.delivered = {**each.delivered, "mean": each.delivered["mean"] * shortest / each.piece}


def _score_by_one_time(results: list[Result]) -> None:
    quickest = min((each.pace for each in results if each.delivered), default=0)
    for each in results:
        if quickest and each.delivered:
            each.delivered = {**each.delivered, "mean": each.delivered["mean"] * quickest / each.pace}


def _require_runs(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    if not (found := list(_runs_under(root))):
        raise InputError(f"{root} holds no runs")
    return found


def _runs_under(root: Path) -> Iterator[Path]:
    for parent, children, files in os.walk(root):
        children.sort()
        if "config.json" in files and {"episodes.csv", "evaluations.csv", "trials"} & {*files, *children}:
            children.clear()
            yield Path(parent)


def _rows(path: Path, score: str) -> list[dict[str, Any]]:
    try:
        rows = read_table(path) if path.exists() else []
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if rows and (missing := {"step", "seconds", score} - set(rows[0])):
        raise InputError(f"{path} is damaged: it has no column {min(missing)!r}")
    return rows


def _tell_variants_apart(results: list[Result]) -> None:
    """Runs of one name with different settings are not seeds of one agent, so those settings join the name."""
    games = [result for result in results if result.is_atari]
    if len({result.protocol for result in games}) > 1:  # first, since a protocol stands for many settings
        for result in games:
            result.agent += f" (protocol={result.protocol})"
    first: dict[tuple[str, str], dict[str, Any]] = {}
    varying: dict[str, set[str]] = {result.agent: set() for result in results}
    for result in results:
        other = first.setdefault((result.agent, result.env), result.settings)
        varying[result.agent] |= {name for name, value in result.settings.items() if other.get(name, value) != value}
    for result in results:
        if names := sorted(varying[result.agent] - _INCIDENTAL):
            result.agent += f" ({', '.join(f'{name}={_shown(result.settings.get(name))}' for name in names)})"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
