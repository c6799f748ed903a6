"""One sitting of a run: from its start or its checkpoint, to its end or to a stop."""

import logging
import math
import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from all.agents import ReplayAgent
from all.core import InputError, Interrupted, RunError, Stateful
from all.core.errors import SimulatorFault
from all.core.random import derive_seed, forked_random, random_state, set_random_state
from all.core.saving import constant, find
from all.core.settings import convert
from all.datasets import Dataset
from all.environments.goals import GoalJudge
from all.environments.source import Source
from all.environments.stalls import Stalled
from all.experiments.events import Curriculum, Event
from all.experiments.examiner import Examiner, is_worth_its_steps, last_words, rank
from all.experiments.inheritance import inherit
from all.experiments.interaction import Interaction, close_quietly, sharing_cores
from all.experiments.offline.holdout import Holdout, progress_line
from all.experiments.offline.logged import fill
from all.experiments.offline.training_data import training_data
from all.experiments.reporting.journal import Journal
from all.experiments.reporting.loggers import logger_kind
from all.experiments.save_clock import SaveClock
from all.experiments.stopping import StopSignals
from all.presets.auto import explanation
from all.presets.run_preset import RunPreset
from all.storage.checkpoint import STATE, Checkpoint
from all.storage.files import write_json, write_tree
from all.storage.folder import RunFolder
from all.storage.migration import upgraded_checkpoint
from all.storage.policy_file import copied, loose_tensors, policy_of, restore_loose_tensors
from all.storage.record import UNRECORDED, write_record

Callback = Callable[[dict[str, Any]], Any]
TRAINING_SEED, EVALUATION_SEED = 0, 1
LOG_EVERY = 1_000  # steps; a short run logs 20 times
REDRAW_EVERY = 0.25  # seconds
_log = logging.getLogger("all")


@dataclass(frozen=True)
class Sitting:
    """What may differ each time a run is continued. A callback that gives `False` saves the run and stops it."""

    quiet: bool = False
    max_time: float | None = None
    on_episode: Callback | None = None
    on_evaluation: Callback | None = None
    on_checkpoint: Callback | None = None
    lock_patience: float = 0  # seconds to wait for another process to leave the folder

    def __post_init__(self) -> None:
        object.__setattr__(self, "quiet", convert("quiet", bool, self.quiet))
        object.__setattr__(self, "max_time", convert("max_time", float | None, self.max_time))
        if self.max_time is not None and self.max_time <= 0:
            raise InputError(f"--max-time must be above 0, not {self.max_time}")


class _Abandoned(Exception):
    """A stop came during an evaluation, which resuming will play again."""


class _NoInteraction(Stateful):
    """Holds the agent, as an `Interaction` does, where there is a dataset and no environment."""

    steps, earned, environment, pending, measures = 0, 0.0, None, None, None

    def __init__(self, agent: Any) -> None:
        self.agent = agent


class Training:
    """Builds everything first, so that a wrong call fails before the run's folder exists. `resources` closes it all."""

    def __init__(self, preset: RunPreset, source: Source | None, sitting: Sitting, resources: ExitStack) -> None:
        self._preset, self._source, self._sitting = preset, source, sitting
        self._deadline = time.monotonic() + (sitting.max_time or math.inf)
        self._stop_requested, self._next_redraw = False, 0.0
        self._overshoot = preset.environment.n_envs  # by less than this, a run may pass its last step
        for logger in preset.run.log:
            if logger != UNRECORDED:
                logger_kind(logger)
        self.learner: Any = preset.learner()
        self.interaction: Any = _NoInteraction(self.learner)
        self._examiner = source and Examiner(preset, source, self.learner)
        if source and self._examiner:
            environment = preset.require_fit(source.build(preset.environment))
            resources.callback(close_quietly, environment)
            resources.callback(self._examiner.close)
            self.interaction = Interaction(self.learner, preset.wrap, environment, preset)
            for learner in find(self.learner, ReplayAgent):  # type: ignore[type-abstract]
                if learner.hindsight:
                    learner.hindsight.judge = GoalJudge(
                        resources.enter_context(source.one_of(environment, preset.environment))
                    )
            resources.enter_context(sharing_cores(self.learner, environment))
        self._curriculum = Curriculum(self.interaction.environment)
        self.subject = source.name if source else _dataset_name(preset.run.dataset)
        self.notes: list[str] = []  # to tell when training starts
        self._has_begun = self._is_masked = False
        self._evaluated_at = self._saved_at = self._longest_logged = 0
        self._best: dict[str, Any] | None = None
        self._holdout = Holdout(preset) if preset.run.holdout else None
        self._legend: dict[str, Any] = {}  # for the record

    @property
    def steps(self) -> int:
        return self.interaction.steps

    @property
    def position(self) -> int:
        """Offline updates, then steps: the axis of logs and intervals."""
        return self.learner.offline_updates + self.steps

    def begin(self, dataset: Dataset | None = None) -> None:
        """What a run does once, before its first checkpoint. `dataset` is the run's own, if it is read already."""
        preset, settings, self._has_begun = self._preset, self._preset.run, True
        self.notes += explanation(preset)
        self.notes += [inherit(self.learner, preset, settings.init)] if settings.init else []
        if isinstance(settings.dataset, str) and settings.dataset == UNRECORDED:
            raise InputError(
                "this run has no checkpoint, and its dataset had no path; pass it as Run(DIR, dataset=...)"
            )
        if settings.dataset is not None:
            limit = preset.environment.max_episode_steps or (self._source.time_limit if self._source else None)
            spaces = preset.observation_space, preset.action_space
            dataset = training_data(settings, spaces, limit, self.learner.info_keys, dataset)
            fill(self.learner, preset, self._holdout.split(dataset) if self._holdout else dataset)
            self._is_masked = "action_mask" in dataset.extras
            ends = np.flatnonzero(dataset.done)
            self._longest_logged = int(np.diff(ends, prepend=-1).max()) - 1 if len(ends) > 1 else 0
            self.notes += [f"Dataset: {dataset.summary()}"]
            self.notes += [self._holdout.note()] if self._holdout else []
            if dataset.legend:
                self._legend = {"legend": replace(dataset.legend, has_environment=bool(self._source)).to_json()}
        if self._source:
            self.interaction.environment.reset(derive_seed(settings.seed, TRAINING_SEED))
            self._is_masked = bool(self.interaction.environment.reader.is_masked)

    def run(self, folder: RunFolder, record: dict[str, Any], signals: StopSignals, is_own: bool) -> None:
        """`is_own` says that the code which `record` names is trusted."""
        self._folder, self._signals, self._chosen = folder, signals, record.get("chosen", ())
        environment = self.interaction.environment
        players = environment.player_names if environment else ()
        self._checkpoint, self._journal = Checkpoint(folder.checkpoint), Journal(folder, self._preset.run, players)
        self._restore(record.get("masked", False))
        signals.nothing_to_save = False
        self._began_at, self._clock = self.position, SaveClock(self._preset.run)
        try:
            record = record | self._legend
            write_record(folder.config, {**record, "masked": self._is_masked or record.get("masked", False)}, is_own)
            self._journal.open(self.position, record, self._sitting.quiet)
            try:
                self._introduce()
                self._train()
                finished = self._conclude()
            except SimulatorFault:
                self._rescue()
                raise
            finally:
                self._journal.close(self.position)
        except OSError as error:
            raise RunError(
                f"cannot write {error.filename or folder.path}: {error.strerror}. {self._advice()}"
            ) from error
        except RunError as error:
            if signals.received and isinstance(error.__cause__, Stalled):
                raise Interrupted(signals.received, f"The {error}. {self._advice()}") from error.__cause__
            raise RunError(f"{error}. {self._advice()}") from error.__cause__
        if not finished:
            if signals.received:
                raise Interrupted(signals.received, self._advice())
            self._journal.progress.say(f"Stopped. {self._advice()}")
        else:
            for warning in last_words(self._preset, self._journal.last_evaluation, self.interaction):
                _log.warning(warning)

    def _train(self) -> None:
        settings = self._preset.run
        log_every = min(LOG_EVERY, math.ceil((settings.schedule_steps or settings.length) / 20))
        intervals = log_every, settings.eval_every, settings.checkpoint_every
        next_log = _next_multiple(self.position, log_every)
        self._journal.earnings(self.interaction.steps, self.interaction.earned)
        if self.interaction.pending is not None:
            self._step()
        while (steps := self.position) < settings.length and not self._should_stop():
            if steps >= next_log:
                self._log()
                next_log = _next_multiple(steps, log_every)
            if steps >= _next_multiple(self._evaluated_at, settings.eval_every):
                self._evaluate()
            if steps >= _next_multiple(self._saved_at, settings.checkpoint_every) or self._clock.is_due():
                self._save()
            if not self._should_stop():
                self._work(min(settings.length, *(_next_multiple(steps, every) for every in intervals)))

    def _work(self, until: float) -> None:
        offline_updates = self._preset.run.offline_updates
        while (steps := self.position) < until and not self._should_stop():
            if steps < offline_updates:
                self.learner.learn_offline()
            else:
                self._step()
            if (now := time.monotonic()) >= self._next_redraw:
                self._journal.progress.update(self.position)
                self._next_redraw = now + REDRAW_EVERY
            if now >= self._clock.due:
                return

    def _step(self) -> None:
        journal = self._journal
        for episode in self.interaction.step():
            self._call_back(self._sitting.on_episode, journal.episode(self.position, episode))
        if journal.info:
            journal.info.observe(self.interaction.environment.state)

    def _log(self) -> None:
        self._journal.earnings(self.interaction.steps, self.interaction.earned)
        self._journal.log(self.position, self.learner)

    def _conclude(self) -> bool:
        """Evaluate if training is complete, and save. Gives whether the run has finished."""
        steps, settings = self.position, self._preset.run
        self._log()
        finished = steps >= settings.length
        is_judged = self._holdout or (settings.eval_episodes != 0 and self._examiner)
        if finished and is_judged and self._evaluated_at < steps:
            if self._saved_at < steps:
                self._save()  # an evaluation can be long
            self._evaluate()
            finished = self._evaluated_at == steps
        self._save(finished)
        return finished

    def _should_stop(self) -> bool:
        """However long starting took, a sitting takes a step."""
        if self._stop_requested or self._signals.received is not None:
            return True
        return time.monotonic() >= self._deadline and self.position > self._began_at

    def _call_back(self, callback: Callback | None, event: dict[str, Any]) -> None:
        if callback:
            with forked_random():  # what a callback draws must not change the run
                answer = callback(Event(event, self._curriculum))
            self._stop_requested |= isinstance(answer, (bool, np.bool_)) and not answer

    def _evaluate(self) -> None:
        settings, steps, journal = self._preset.run, self.position, self._journal
        if self._holdout:
            self._estimate(self._holdout)
        if settings.eval_episodes == 0 or not self._examiner:
            return
        since = steps - (journal.last_evaluation["step"] if journal.last_evaluation else 0)
        is_optional = settings.eval_episodes is None and "eval_every" not in self._chosen and steps < settings.length
        if is_optional and not is_worth_its_steps(since, journal.longest):
            self._evaluated_at = steps
            return
        # One that opens a sitting would open the next too, so it gets a whole sitting's time and is then cut short.
        must_end = steps == self._began_at
        deadline = time.monotonic() + (self._sitting.max_time or math.inf) if must_end else self._deadline

        def is_out_of_time() -> bool:
            is_late = time.monotonic() >= deadline
            if self._signals.received or (is_late and not must_end):
                raise _Abandoned
            return is_late

        try:
            seed = derive_seed(settings.seed, EVALUATION_SEED, steps)
            evaluation, is_whole = self._examiner.play(
                self.interaction, journal.longest, journal.latest_returns, seed, is_out_of_time
            )
        except _Abandoned:
            return
        except Exception as error:
            if not isinstance(error, SimulatorFault):
                self._rescue()
            raise
        self._evaluated_at = steps
        best, standing = self._best, rank(evaluation, is_whole, settings.best_by)
        if best is None or standing >= best.get("rank", [1, 0, best["mean"], best["mean"]]):
            weights = copied(policy_of(self.learner))
            self._best = {"mean": evaluation.mean, "rank": standing, "step": steps, "weights": weights}
            write_tree(self._folder.best, weights)
        self._call_back(self._sitting.on_evaluation, journal.evaluation(steps, evaluation))

    def _estimate(self, holdout: Holdout) -> None:
        steps, weights = self.position, copied(policy_of(self.learner))

        def abandon_on_stop() -> None:
            # One that opens a sitting would open the next too, so time does not stop it.
            if self._signals.received or (time.monotonic() >= self._deadline and steps > self._began_at):
                raise _Abandoned

        try:
            row = holdout.estimate(self.learner, steps, abandon_on_stop)
        except _Abandoned:
            return
        self._evaluated_at = steps
        if row is holdout.best:
            self._best = {"mean": row["value"], "step": steps, "weights": weights}
            write_tree(self._folder.best, weights)
        holdout.write(self._folder.estimates)
        self._journal.estimate(row, progress_line(row))
        self._call_back(self._sitting.on_evaluation, row)

    def _rescue(self) -> None:
        if self.position > self._saved_at or self.interaction.pending is not None:
            self._save()

    def _save(self, finished: bool = False) -> None:
        steps, journal, policy = self.position, self._journal, policy_of(self.learner)
        with self._clock.saving():
            journal.sync()
            self._checkpoint.save(self._state(), is_repeat=steps == self._saved_at)
            self._saved_at = steps
            write_tree(self._folder.policy, policy)
            summary = {"steps": self.steps, "updates": self.learner.updates, "episodes": journal.episodes}
            summary |= {"seconds": journal.seconds, "finished": finished, "evaluation": journal.last_evaluation}
            if journal.reward_per_step is not None:
                summary["reward_per_step"] = journal.reward_per_step
            if self._holdout:
                summary["estimate"] = self._holdout.best
            write_json(self._folder.summary, summary)
        self._call_back(self._sitting.on_checkpoint, {"step": steps, "path": self._folder.path})

    def _state(self) -> dict[str, Any]:
        return {
            **self.interaction.state_dict(),
            "loose": loose_tensors(self.learner),
            "journal": self._journal.state_dict(),
            "random": random_state(),
            **({"curriculum": self._curriculum.state_dict()} if self._curriculum.attributes else {}),
            "evaluated_at": self._evaluated_at,
            "best": self._best and constant(str(self._best["step"]), self._best),
            **({"holdout": self._holdout.state_dict()} if self._holdout else {}),
        }

    def _load(self, state: dict[str, Any]) -> None:
        restore_loose_tensors(self.learner, state["loose"])
        if "curriculum" in state:
            self._curriculum.load_state_dict(state["curriculum"])
        self.interaction.load_state_dict(state)
        self._journal.load_state_dict(state["journal"])
        if (self._journal.last_evaluation or {}).get("sampled"):
            self.learner.acts_by_sampling = True
        if self._holdout:
            self._holdout.load_state_dict(state["holdout"])

    def _start_afresh(self) -> None:
        self._folder.best.unlink(missing_ok=True)
        if not self._has_begun:
            self.begin()
        self._journal.longest = self._longest_logged

    def _restore(self, is_masked: bool) -> None:
        folder, environment = self._folder, self.interaction.environment
        if not self._checkpoint.exists():
            if folder.summary.exists():
                raise InputError(f"{folder.checkpoint / STATE} is missing, so {folder.path} cannot be resumed")
            self._start_afresh()
            return
        if environment and not (is_masked or environment.player_names):
            environment.reader.is_masked, environment.reader.began_unmasked = False, True
        state = self._checkpoint.load()
        try:
            state = upgraded_checkpoint(state, self.interaction, self._journal)
            self._load(state)
        except (InputError, RunError):
            raise
        except (KeyError, ValueError, RuntimeError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            raise InputError(
                f"{folder.checkpoint} does not fit the agent that {folder.config.name} describes: {cause}"
            ) from error
        if self.steps - self._overshoot >= self._preset.run.steps:
            raise InputError(f"--steps is a new total, and {folder.path} has already taken {self.steps:,}")
        self._evaluated_at, self._saved_at = state["evaluated_at"], self.position
        self._best = copied(state["best"]["value"]) if state["best"] else None
        if self._best:  # the file may come from an evaluation after the checkpoint
            write_tree(folder.best, self._best["weights"])
        else:
            folder.best.unlink(missing_ok=True)
        set_random_state(state["random"])

    def _introduce(self) -> None:
        preset, steps = self._preset, self.position
        verb = f"Resuming at step {steps:,}:" if steps else "Training"
        how = f"preset {preset.family}, {preset.run.device}, compile {preset.run.compile}"
        self._journal.progress.say(f"{verb} {preset.name} on {self.subject} ({how}) in {self._folder.path}")
        for note in self.notes:
            self._journal.progress.say(note)

    def _advice(self) -> str:
        kept = f"Step {self._saved_at:,} is saved" if self._checkpoint.exists() else "No checkpoint was due yet"
        return f"{kept}; continue with: all resume {shlex.quote(str(self._folder.path))}"


def _dataset_name(dataset: Any) -> str:
    return Path(dataset).name if isinstance(dataset, str) and dataset != UNRECORDED else "dataset"


def _next_multiple(steps: int, interval: int | None) -> float:
    """An interval of 0 is never due."""
    return (steps // interval + 1) * interval if interval else math.inf
