"""Saving a run, and taking it up again."""

import shlex
from pathlib import Path
from typing import Any

from all.core import InputError, RunError
from all.core.random import set_random_state
from all.experiments.reporting.journal import Journal
from all.experiments.save_clock import SaveClock
from all.experiments.training.selection import Selection
from all.experiments.training.trainer import Trainer
from all.storage.checkpoint import STATE, Checkpoint
from all.storage.files import write_json, write_tree
from all.storage.folder import RunFolder
from all.storage.migration import upgraded_checkpoint


def resume_advice(kept: str, path: Path) -> str:
    return f"{kept}; continue with: all resume {shlex.quote(str(path))}"


class Checkpoints:
    """Writes the checkpoint, the policy files and summary.json."""

    def __init__(
        self, folder: RunFolder, trainer: Trainer, selection: Selection, journal: Journal, trial_of: Path | None
    ) -> None:
        self._folder, self._trainer, self._selection, self._journal = folder, trainer, selection, journal
        self._trial_of = trial_of
        self._checkpoint = Checkpoint(folder.checkpoint)
        self.clock = SaveClock(trainer.preset.run)
        self.saved_at = 0

    @property
    def advice(self) -> str:
        if self._trial_of:
            return resume_advice("What has been learned is saved", self._trial_of)
        kept = f"Step {self.saved_at:,} is saved" if self._checkpoint.exists() else "No checkpoint was due yet"
        return resume_advice(kept, self._folder.path)

    @property
    def advice_to_start_again(self) -> str:
        if self._trial_of or not self._checkpoint.exists():
            return "Resuming would lead here again"
        folder = shlex.quote(str(self._folder.path))
        return f"Step {self.saved_at:,} is saved; a run with other settings starts from it with --init {folder}"

    def save(self, finished: bool) -> None:
        trainer, journal = self._trainer, self._journal
        step, policy = trainer.position, trainer.policy()
        with self.clock.saving():
            journal.sync()
            state = {**trainer.state_dict(), "journal": journal.state_dict(), **self._selection.state_dict()}
            self._checkpoint.save(state, is_repeat=step == self.saved_at)
            self.saved_at = step
            write_tree(self._folder.policy, policy)
            write_json(self._folder.summary, self._summary(finished))

    def write_best(self) -> None:
        if best := self._selection.best:
            write_tree(self._folder.best, best["weights"])
        else:
            self._folder.best.unlink(missing_ok=True)

    def restore(self, record: dict[str, Any]) -> None:
        """From the checkpoint or, if there is none yet, from the start."""
        folder, trainer, is_new = self._folder, self._trainer, not self._checkpoint.exists()
        if is_new and folder.summary.exists():
            raise InputError(f"{folder.checkpoint / STATE} is missing, so {folder.path} cannot be resumed")
        trainer.join(record, is_new)
        if is_new:
            self._journal.longest = trainer.longest_logged
        else:
            self._load(self._checkpoint.load())
        self.write_best()  # the file may come from an evaluation after the checkpoint
        self.clock = SaveClock(trainer.preset.run)

    def _load(self, state: dict[str, Any]) -> None:
        folder, trainer = self._folder, self._trainer
        try:
            state = upgraded_checkpoint(state, trainer.root, self._journal)
            trainer.load_state_dict(state)
            self._journal.load_state_dict(state["journal"])
            self._selection.load_state_dict(state)
        except (InputError, RunError):
            raise
        except (KeyError, ValueError, RuntimeError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            raise InputError(
                f"{folder.checkpoint} does not fit the agent that {folder.config.name} describes: {cause}"
            ) from error
        if trainer.steps - trainer.n_envs >= trainer.preset.run.steps:  # a run passes its last step by less
            raise InputError(f"--steps is a new total, and {folder.path} has already taken {trainer.steps:,}")
        self.saved_at = trainer.position
        set_random_state(state["random"])

    def _summary(self, finished: bool) -> dict[str, Any]:
        trainer, journal = self._trainer, self._journal
        summary = {
            "steps": trainer.steps,
            "updates": trainer.learner.updates,
            "episodes": journal.episodes,
            "seconds": journal.seconds,
            "finished": finished,
            **self._selection.summary(journal),
        }
        if journal.reward_per_step is not None:
            summary["reward_per_step"] = journal.reward_per_step
        return summary
