"""Tuning one agent in one environment with Optuna: TPE samples the trials, and the median rule prunes them."""

import json
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.extras import optional
from all.core.random import derive_seed
from all.experiments.evaluation import scores
from all.experiments.starting import resolve
from all.storage.files import FORMAT_VERSION, read_json, require_known_format, write_atomically, write_json
from all.studies.sweeps.board import Board
from all.studies.sweeps.job import Job
from all.studies.sweeps.space import SearchSpace

RANDOM_TRIALS, UNPRUNED_TRIALS = 8, 3


@dataclass
class _Trial:
    drawn: dict[str, Any]
    state: str = "running"  # then complete, pruned or fail, as Optuna names them
    score: float | None = None
    pace: float = 0  # the time of a step to which `score` is scaled, if any


class Search:
    """A trial is one run for each seed. It scores their delivered policies, and is pruned by its first seed's curve.

    `trials.json` is the whole record: Optuna's study is built again from it and from the runs' evaluations.
    """

    def __init__(self, pair: Job, seeds: list[int], space: SearchSpace, board: Board) -> None:
        self._optuna = optuna = optional("optuna", "search")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.pair, self._seeds, self._space, self._board = pair, seeds, space, board
        self._file = pair.folder / "trials.json"
        self._require_tunable()
        self.trials = self._stored_trials()
        self._study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS, 1))
        self._open: dict[int, Any] = {}
        self._reported: dict[int, int] = {}
        for number, trial in enumerate(self.trials):
            self._study.enqueue_trial(trial.drawn)
            self._open[number] = self._study.ask(space.distributions())
            self._launch(number)
            if trial.state == "fail":  # its cause may have been mended
                trial.state = "running"
            elif trial.state != "running":
                self._report(number)
                self._close(number, trial.state)

    @property
    def wants_more(self) -> bool:
        return len(self.trials) < self._space.trials

    @property
    def best(self) -> int | None:
        """One that keeps its limits with every seed, if any does."""
        scored = {number: trial.score for number, trial in enumerate(self.trials) if trial.score is not None}
        return max(scored, key=lambda number: (self._keeps_limits(number), scored[number]), default=None)

    def draw(self) -> None:
        number = len(self.trials)
        seed = derive_seed(self._seeds[0], number)  # by trial, so that a repeated search does not draw the same again
        self._study.sampler = self._optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
        self._open[number] = self._study.ask(self._space.distributions())
        self.trials.append(_Trial(self._open[number].params))
        self._save()
        self._launch(number)

    def review(self) -> None:
        for number in list(self._open):
            statuses, has_news = {self._board.status[job] for job in self._jobs(number)}, self._report(number)
            if statuses == {"done"}:
                self._close(number, "complete")
            elif "failed" in statuses:
                self._close(number, "fail")
            elif has_news and not self._pace and self._open[number].should_prune():
                self._close(number, "pruned")
            else:
                continue
            self._save()

    def write_best(self, path: Path) -> str:
        """The best trial's settings as a file for `--config`. Returns a line about it."""
        if self.best is None:
            return f"{self.pair.label} on {self.pair.env_label}: no trial has finished"
        job, trial = self._jobs(self.best)[0], self.trials[self.best]
        preset = resolve(job.builder())[0]
        values = {name: preset.hyperparameters[name] for name in job.settings if name != "seed"}
        config = {"agent": job.agent, "preset": preset.family}
        config |= {name: _for_toml(value) for name, value in values.items()}
        write_atomically(path, optional("tomli_w", "search").dumps(config).encode())
        tuned = ", ".join(f"{name}={value}" for name, value in self._space.settings(trial.drawn).items())
        score = scores.number(trial.score or 0)
        line = f"{path}: trial {self.best} of {job.label} on {job.env_label} scored {score}, with {tuned}"
        return line if self._keeps_limits(self.best) else f"{line}. No trial is known to keep the limits"

    @property
    def _pace(self) -> float:
        """Under `--duration`, all scores are for the first one's time. Curves have no time, so they prune nothing."""
        return max(trial.pace for trial in self.trials)

    def _keeps_limits(self, number: int) -> bool:
        return all(job.keeps_limits for job in self._jobs(number))

    def _jobs(self, number: int) -> list[Job]:
        trial = self.pair.under(f"trial-{number}", **self._space.settings(self.trials[number].drawn))
        return [trial.under(f"seed-{seed}", seed=seed) for seed in self._seeds]

    def _launch(self, number: int) -> None:
        for job in self._jobs(number):
            self._board.add(job)

    def _report(self, number: int) -> bool:
        evaluations, known = self._jobs(number)[0].evaluations, self._reported.get(number, 0)
        for index in range(known, len(evaluations)):
            self._open[number].report(evaluations[index], index)
        self._reported[number] = max(known, len(evaluations))
        return len(evaluations) > known

    def _close(self, number: int, state: str) -> None:
        trial, jobs = self.trials[number], self._jobs(number)
        trial.state = state
        if state == "complete" and trial.score is None:
            trial.pace = self._pace or max(job.pace for job in jobs)
            trial.score = statistics.fmean(job.score * (trial.pace / job.pace if job.pace else 1) for job in jobs)
        for job in jobs:
            if self._board.status[job] != "failed":
                self._board.prune(job)
        self._study.tell(self._open.pop(number), trial.score, self._optuna.trial.TrialState[state.upper()])

    def _require_tunable(self) -> None:
        for settings in self._space.extremes():
            preset = resolve(replace(self.pair, settings={**self.pair.settings, **settings}).builder())[0]
            if preset.run.eval_episodes == 0:
                raise InputError("--search scores trials by their evaluations, so --eval-episodes cannot be 0")

    def _terms(self) -> dict[str, Any]:
        pair = self.pair
        fixed = {"agent": pair.agent, "env": pair.env, "preset": pair.preset, "settings": dict(pair.settings)}
        return {**fixed, "seeds": self._seeds, "ranges": self._space.ranges}

    def _stored_trials(self) -> list[_Trial]:
        if not self._file.exists():
            return []
        stored = read_json(self._file)
        require_known_format(self._file, stored.get("format_version"))
        for name, value in self._terms().items():
            if stored.get(name) != value:
                raise InputError(f"{self._file} belongs to a search with other {name}; choose another --out")
        return [_Trial(**trial) for trial in stored["trials"]]

    def _save(self) -> None:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        trials = [vars(trial) for trial in self.trials]
        write_json(self._file, {"format_version": FORMAT_VERSION, **self._terms(), "trials": trials})


def _for_toml(value: Any) -> Any:
    """TOML has no null, which an environment's arguments may hold. These are the spellings that flags have."""
    return "auto" if value is None else json.dumps(value) if isinstance(value, dict) else value
