"""The training loop: from a run's start or its checkpoint, to its end or to a stop."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from all.core import InputError, Interrupted, RunError
from all.core.errors import Diverged, SimulatorFault
from all.environments.stalls import Stalled
from all.experiments.offline.seen import write_seen
from all.experiments.reporting.journal import Journal
from all.experiments.training.assembly import Parts
from all.experiments.training.checkpoints import Checkpoints
from all.experiments.training.info_keys import MissingKey
from all.experiments.training.options import RunOptions
from all.experiments.training.stop import Abandoned, Timer
from all.storage.delivery import limit_warnings
from all.storage.folder import RunFolder
from all.storage.record import write_record

LOG_EVERY = 1_000  # steps; a short run logs 20 times
REDRAW_EVERY = 0.25  # seconds
_log = logging.getLogger("all")


class Loop:
    """Decides when to train, log, evaluate and save. The parts do the work."""

    def __init__(self, parts: Parts, folder: RunFolder, options: RunOptions) -> None:
        self._subject, self.trainer, self._selection, self._callbacks, self._stop = parts
        self._folder, self._settings, self._options = folder, self.trainer.preset.run, options
        players = self.trainer.environment.player_names if self.trainer.environment else ()
        self._journal = Journal(folder, self._settings, players)
        self._checkpoints = Checkpoints(folder, self.trainer, self._selection, self._journal, options.trial_of)
        self._next_redraw = 0.0
        if options.stages:
            options.stages.stop = self._stop

    def run(self, record: dict[str, Any], is_own: bool) -> None:
        """`is_own` says that the code which `record` names is trusted."""
        trainer, journal, checkpoints, signals = self.trainer, self._journal, self._checkpoints, self._stop.signals
        checkpoints.restore(record)
        signals.nothing_to_save = False
        self._stop.begin(trainer.position, self._settings.training_seconds - journal.seconds)
        record = {"masked": False, **record, **trainer.found}
        try:
            write_record(self._folder.config, record, is_own)
            write_seen(self._folder.seen, trainer.seen)
            journal.open(
                trainer.position,
                record,
                self._options.quiet,
                stages.loggers if (stages := self._options.stages) else None,
            )
            try:
                self._introduce()
                self._train()
                finished = self._conclude()
            except MissingKey as error:
                self._save()
                raise InputError(f"{error}. {checkpoints.advice}") from None
            except SimulatorFault:
                self._save_after_fault()
                raise
            finally:
                journal.close(trainer.position)
        except OSError as error:
            path = error.filename or self._folder.path
            raise RunError(f"cannot write {path}: {error.strerror}. {checkpoints.advice}") from error
        except Diverged as error:  # an exact resume would come to the same numbers
            raise Diverged(f"{error}. {checkpoints.advice_to_start_again}") from error.__cause__
        except RunError as error:
            if signals.received and isinstance(error.__cause__, Stalled):
                raise Interrupted(signals.received, f"The {error}. {checkpoints.advice}") from error.__cause__
            raise type(error)(f"{error}. {checkpoints.advice}") from error.__cause__
        if finished:
            self._warn()
        elif signals.received:
            raise Interrupted(signals.received, checkpoints.advice)
        else:
            journal.progress.say(f"Stopped. {checkpoints.advice}")

    def _introduce(self) -> None:
        preset, step = self.trainer.preset, self.trainer.position
        verb = f"Resuming at step {step:,}:" if step else "Training"
        how = f"preset {preset.family}, {preset.run.device}, compile {preset.run.compile}"
        for line in (f"{verb} {preset.name} on {self._subject} ({how}) in {self._folder.path}", *self.trainer.notes):
            self._journal.progress.say(line)

    def _train(self) -> None:
        trainer, settings, checkpoints = self.trainer, self._settings, self._checkpoints
        log_every = min(LOG_EVERY, math.ceil((settings.schedule_steps or settings.length) / 20))
        intervals = log_every, settings.eval_every, settings.checkpoint_every
        next_log = _next_multiple(trainer.position, log_every)
        self._note_earnings()
        if trainer.has_pending_actions:
            self._advance(trainer.position + 1)
        while (step := trainer.position) < settings.length and not self._stop.is_due(step):
            if step >= next_log:
                self._log()
                next_log = _next_multiple(step, log_every)
            if self._selection.is_on and step >= _next_multiple(self._selection.evaluated_at, settings.eval_every):
                self._evaluate(is_last=False)
            if step >= _next_multiple(checkpoints.saved_at, settings.checkpoint_every) or checkpoints.clock.is_due():
                self._save()
            self._work(min(settings.length, *(_next_multiple(step, every) for every in intervals)))

    def _work(self, until: float) -> None:
        trainer = self.trainer
        while (step := trainer.position) < until and not self._stop.is_due(step):
            self._advance(until)
            if (now := time.monotonic()) >= self._next_redraw:
                self._journal.progress.update(trainer.position)
                self._next_redraw = now + REDRAW_EVERY
            if now >= self._checkpoints.clock.due:
                return

    def _advance(self, until: float) -> None:
        trainer, journal, before = self.trainer, self._journal, self.trainer.steps
        finished = trainer.advance(until)
        for step, episode in finished:
            self._callbacks.on_episode(journal.episode(step, episode))
        if trainer.followers_signal:
            self._stop.signals.received = self._stop.signals.received or trainer.followers_signal
        if journal.info and trainer.environment and trainer.steps:
            journal.info.observe(trainer.environment.state)
        if trainer.info_keys and trainer.steps:
            trainer.info_keys.observe(trainer.steps - before, [episode for _, episode in finished])
            trainer.info_keys.require_given()

    def _conclude(self) -> bool:
        """If training is complete, evaluate and choose the policy. Saves, and gives whether the run has finished."""
        step, selection = self.trainer.position, self._selection
        self._log()
        finished = step >= self._settings.length or self._stop.is_over(step)
        if finished and selection.is_on:
            if self._checkpoints.saved_at < step:
                self._save()  # an evaluation can be long
            if not selection.has_scored(self._journal):
                self._evaluate(is_last=True)
            finished = selection.has_scored(self._journal) and self._attempt(selection.conclude)
        self._save(finished)
        return finished

    def _warn(self) -> None:
        """Of what must not be missed about a finished run."""
        if (keys := self.trainer.info_keys) and self.trainer.steps:
            for key in keys.missing:
                _log.warning("%s.", keys.complaint(key))
        if self._options.trial_of:
            return
        summary = self._selection.summary(self._journal)
        for warning in limit_warnings(summary):
            _log.warning(warning)
        if (summary["evaluation"] or {}).get("sampled"):
            _log.warning("This policy is clearly better when it samples its actions, so eval, predict and export will.")

    def _log(self) -> None:
        self._note_earnings()
        self._journal.log(self.trainer.position, self.trainer.learner)

    def _note_earnings(self) -> None:
        if interaction := self.trainer.interaction:
            self._journal.earnings(interaction.steps, interaction.earned)

    def _evaluate(self, is_last: bool) -> None:
        selection, best, earlier = self._selection, self._selection.best, self._selection.latest
        if not self._attempt(partial(selection.evaluate, is_last=is_last)):
            return
        selection.evaluated_at = self.trainer.position
        if selection.best is not best:
            self._checkpoints.write_best()
        if selection.latest and selection.latest is not earlier:
            self._callbacks.on_evaluation(selection.latest)

    def _attempt(self, evaluation: Callable[[Journal, Timer], None]) -> bool:
        """Gives whether no stop came first."""
        try:
            evaluation(self._journal, self._stop.timer(self.trainer.position))
        except Abandoned:
            return False
        except Exception:
            self._save_after_fault()  # evaluation changes nothing in the agent, so it is still sound
            raise
        return True

    def _save(self, finished: bool = False) -> None:
        self._checkpoints.save(finished)
        self._callbacks.on_checkpoint({"step": self.trainer.position, "path": self._folder.path})

    def _save_after_fault(self) -> None:
        trainer = self.trainer
        is_unsaved = trainer.position > self._checkpoints.saved_at or trainer.has_pending_actions
        if is_unsaved and trainer.can_save_after_fault():
            self._save()


def _next_multiple(step: int, interval: int | None) -> float:
    """An interval of 0 is never due."""
    return (step // interval + 1) * interval if interval else math.inf
