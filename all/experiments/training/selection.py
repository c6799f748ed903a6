"""A run's own evaluations, and the best policy that they have found."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from all.core.random import derive_seed
from all.core.saving import constant
from all.experiments.evaluation.validation import Validation, closing_warnings, is_worth_its_steps, rank
from all.experiments.offline.holdout import Holdout, progress_line
from all.experiments.reporting.journal import Journal
from all.experiments.training.trainer import Trainer
from all.storage.policy_file import copied, policy_of

EVALUATION_SEED = 1


class Selection:
    """This one evaluates nothing. `best` has the `step` and the `weights` of the best policy so far."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._settings = trainer, trainer.preset.run
        self.evaluated_at = 0
        self.best: dict[str, Any] | None = None

    @property
    def is_on(self) -> bool:
        return False

    def evaluate(self, journal: Journal, is_out_of_time: Callable[[], bool]) -> dict[str, Any] | None:
        """Score the current policy. Gives the row for callbacks."""
        return None

    def summary(self, journal: Journal) -> dict[str, Any]:
        return {"evaluation": journal.last_evaluation}

    def warnings(self, journal: Journal) -> Iterator[str]:
        interaction = self._trainer.interaction
        measures = interaction.measures if interaction else None
        return closing_warnings(self._trainer.preset, journal.last_evaluation, measures)

    def state_dict(self) -> dict[str, Any]:
        return {"evaluated_at": self.evaluated_at, "best": self.best and constant(str(self.best["step"]), self.best)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.evaluated_at = state["evaluated_at"]
        self.best = copied(state["best"]["value"]) if state["best"] else None
        if (state["journal"]["last_evaluation"] or {}).get("sampled"):
            self._trainer.learner.acts_by_sampling = True


class ByEpisodes(Selection):
    """Plays in the evaluation environment. `chosen` names the settings that the user gave."""

    def __init__(self, trainer: Trainer, validation: Validation, chosen: Collection[str]) -> None:
        super().__init__(trainer)
        self._validation = validation
        self._may_skip = self._settings.eval_episodes is None and "eval_every" not in chosen

    @property
    def is_on(self) -> bool:
        return True

    def evaluate(self, journal: Journal, is_out_of_time: Callable[[], bool]) -> dict[str, Any] | None:
        settings, step, best = self._settings, self._trainer.position, self.best
        since = step - (journal.last_evaluation["step"] if journal.last_evaluation else 0)
        if self._may_skip and step < settings.length and not is_worth_its_steps(since, journal.longest):
            return None
        seed = derive_seed(settings.seed, EVALUATION_SEED, step)
        evaluation, is_whole = self._validation.play(journal.longest, journal.latest_returns, seed, is_out_of_time)
        standing = rank(evaluation, is_whole, settings.best_by)
        if best is None or standing >= best.get("rank", [1, 0, best["mean"], best["mean"]]):
            weights = copied(policy_of(self._trainer.learner))
            self.best = {"mean": evaluation.mean, "rank": standing, "step": step, "weights": weights}
        return journal.evaluation(step, evaluation)


class ByHoldout(Selection):
    """Estimates from a log's held-out episodes."""

    def __init__(self, trainer: Trainer, holdout: Holdout) -> None:
        super().__init__(trainer)
        self._holdout = holdout

    @property
    def is_on(self) -> bool:
        return True

    def evaluate(self, journal: Journal, is_out_of_time: Callable[[], bool]) -> dict[str, Any] | None:
        learner, step = self._trainer.learner, self._trainer.position
        weights = copied(policy_of(learner))
        row = self._holdout.estimate(learner, step, _as_tick(is_out_of_time))
        if row is self._holdout.best:
            self.best = {"step": step, "weights": weights}
        self._holdout.write(journal.folder.estimates)
        journal.estimate(row, progress_line(row))
        return row

    def summary(self, journal: Journal) -> dict[str, Any]:
        return {**super().summary(journal), "estimate": self._holdout.best}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "holdout": self._holdout.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._holdout.load_state_dict(state["holdout"])


def _as_tick(is_out_of_time: Callable[[], bool]) -> Callable[[], None]:
    """An estimate can be abandoned, but not cut short."""

    def tick() -> None:
        is_out_of_time()

    return tick
