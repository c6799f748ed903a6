"""Choosing the policy that a run delivers: the last, unless an earlier one is clearly better."""

from functools import partial
from typing import Any

from all.core.random import derive_seed
from all.core.saving import constant
from all.drivers.learner import Learner
from all.experiments.evaluation.choosing import is_at_least, is_clearly_better
from all.experiments.evaluation.players import Player, baseline_players
from all.experiments.evaluation.scores import Evaluation
from all.experiments.evaluation.standing import beside_baselines
from all.experiments.evaluation.testbed import Plan
from all.experiments.evaluation.validation import Validation, greedy_or_sampled, is_worth_its_steps
from all.experiments.offline.holdout import Holdout, progress_line
from all.experiments.reporting.journal import Journal, evaluation_row
from all.experiments.training.stop import Timer
from all.experiments.training.trainer import Trainer
from all.serving.prediction import learner_to_score
from all.storage.delivery import OUTDATED, Which
from all.storage.policy_file import copied

CHOOSING_SEED, FRESH_SEED = 1, 4
FINAL_EVALUATIONS = 3  # the policy's, random play's and the teacher's share a tenth of the run's steps


class Selection:
    """This one evaluates nothing. `best` has the `step` and the `weights` of the best policy so far."""

    is_on = False

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._settings = trainer, trainer.preset.run
        self.evaluated_at = 0
        self.best: dict[str, Any] | None = None
        self.latest: dict[str, Any] | None = None  # the row of this process's latest evaluation
        self._conclusion: dict[str, Any] = {}

    def evaluate(self, journal: Journal, is_out_of_time: Timer, is_last: bool) -> None:
        """Score the current policy."""

    def has_scored(self, journal: Journal) -> bool:
        """The current policy."""
        return self.evaluated_at == self._trainer.position

    def conclude(self, journal: Journal, is_out_of_time: Timer) -> None:
        """Once training and its last evaluation are over, score the delivered policy afresh."""

    def summary(self, journal: Journal) -> dict[str, Any]:
        """Its part of summary.json."""
        summary = {"delivered": self._delivered(journal), "evaluation": None, "random": None, **self._conclusion}
        of_costs = {"rare_costs": self._rare_costs, "limits": self._trainer.preset.limits}
        return summary | {name: value for name, value in of_costs.items() if value}

    def state_dict(self) -> dict[str, Any]:
        return {"evaluated_at": self.evaluated_at, "best": self.best and constant(str(self.best["step"]), self.best)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.evaluated_at = state["evaluated_at"]
        self.best = copied(state["best"]["value"]) if state["best"] else None
        if (state["journal"]["last_evaluation"] or {}).get("sampled"):
            self._trainer.learner.acts_by_sampling = True

    @property
    def _rare_costs(self) -> list[str]:
        """What training has shown of them says nothing of another environment."""
        keys = self._trainer.info_keys
        return keys.rare_costs if keys and self._settings.eval_env is None else []

    def _delivered(self, journal: Journal) -> Which:
        if self.best is None or self.best["step"] == self._trainer.position:
            return "last"
        return self._settings.deliver or ("best" if self._prefers_best(journal) else "last")

    def _prefers_best(self, journal: Journal) -> bool:
        return False

    def _learner_of(self, which: Which, journal: Journal) -> Learner:
        """The training's own agent keeps its weights, so that the run can go on."""
        if which == "last":
            return self._trainer.learner
        return learner_to_score(self._trainer.preset, journal.folder.best)


class ByEpisodes(Selection):
    """All policies play the same episodes, so that luck does not choose. The winner is then scored on others, since it
    may have won by luck all the same."""

    is_on = True

    def __init__(self, trainer: Trainer, validation: Validation) -> None:
        super().__init__(trainer)
        self._validation = validation
        is_usual = self._settings.eval_every == self._settings.following_length()["eval_every"]
        self._may_skip = is_usual and self._settings.eval_episodes is None
        self._seed = derive_seed(self._settings.seed, CHOOSING_SEED)

    def evaluate(self, journal: Journal, is_out_of_time: Timer, is_last: bool) -> None:
        settings, step, validation = self._settings, self._trainer.position, self._validation
        since = step - (journal.last_evaluation["step"] if journal.last_evaluation else 0)
        if self._may_skip and not is_last and not is_worth_its_steps(since, journal.longest):
            return
        plan = validation.plan(self._span, journal.longest)
        scored = partial(self._play, plan=plan, seed=self._seed, is_out_of_time=is_out_of_time)
        if self.best and "evaluation" not in self.best:  # it has yet to play these episodes
            earlier = scored(self._player("best", journal))
            self.best = {**self.best, "evaluation": evaluation_row(self.best["step"], earlier)}
        player = validation.player
        evaluation = greedy_or_sampled(player, lambda: scored(player), journal.latest_returns, plan)
        if not self.best or is_at_least(evaluation, Evaluation.from_dict(self.best["evaluation"]), settings.best_by):
            weights = copied(self._trainer.policy())
            self.best = {"step": step, "weights": weights, "evaluation": evaluation_row(step, evaluation)}
        if self._trainer.info_keys:
            self._trainer.info_keys.observe_evaluation(evaluation.measures)
        self.latest = journal.evaluation(step, evaluation)

    def has_scored(self, journal: Journal) -> bool:
        """`evaluated_at` also counts one that was skipped."""
        return (journal.last_evaluation or {}).get("step") == self._trainer.position

    def conclude(self, journal: Journal, is_out_of_time: Timer) -> None:
        rows, which = self._candidates(journal), self._delivered(journal)
        other: Which = "best" if which == "last" else "last"
        evaluation = Evaluation.from_dict(rows[which])
        if journal.evaluations == 1 and not evaluation.sampled:  # no choice rests on it, so it is as good as fresh
            plan, seed = self._validation.plan(self._span, journal.longest), self._seed
            plan = plan._replace(episodes=evaluation.episodes)
        else:
            span = max(self._span, self._length // FINAL_EVALUATIONS)
            plan, seed = self._validation.plan(span, journal.longest), derive_seed(self._settings.seed, FRESH_SEED)
            if self._validation.testbed.seeding and not evaluation.repeated:
                plan = plan._replace(skip=max(row["episodes"] for row in rows.values()))

            def afresh(which: Which) -> Evaluation:
                evaluation = self._play(self._player(which, journal), plan, seed, is_out_of_time)
                rows[which] = evaluation_row(rows[which]["step"], evaluation)
                return evaluation

            evaluation = afresh(which)
            is_another = rows[other]["step"] != rows[which]["step"] and self._settings.deliver is None
            # A policy near its limit may have kept it by luck, where the other keeps it in truth.
            if evaluation.excesses and is_another and not Evaluation.from_dict(rows[other]).excesses:
                second = afresh(other)
                if not second.excesses:
                    which, other, evaluation = other, which, second
        play = partial(self._play, plan=plan._replace(warns=False), seed=seed, is_out_of_time=is_out_of_time)
        baselines, testbed = baseline_players(self._validation.fitted), self._validation.testbed
        standing = beside_baselines(evaluation, baselines, play, testbed, is_out_of_time)
        self._conclusion = _delivery(which, rows) | standing

    def summary(self, journal: Journal) -> dict[str, Any]:
        summary = super().summary(journal)
        if journal.last_evaluation and not self._conclusion:
            summary |= _delivery(summary["delivered"], self._candidates(journal))
            if not self.has_scored(journal):
                summary[OUTDATED] = True
        return summary

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "seeding": self._validation.testbed.seeding}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        testbed = self._validation.testbed
        testbed.seeding = state.get("seeding", testbed.seeding)

    @property
    def _length(self) -> int:
        """Of the training so far. `--time` may end it early."""
        return min(self._settings.length, self._trainer.position)

    @property
    def _span(self) -> int:
        return min(self._settings.eval_every or self._length, self._length)

    def _candidates(self, journal: Journal) -> dict[Which, dict[str, Any]]:
        assert journal.last_evaluation
        best = (self.best or {}).get("evaluation", journal.last_evaluation)
        return {"last": journal.last_evaluation, "best": best}

    def _prefers_best(self, journal: Journal) -> bool:
        rows = {which: Evaluation.from_dict(row) for which, row in self._candidates(journal).items()}
        return is_clearly_better(rows["best"], rows["last"], self._settings.best_by, journal.latest_returns)

    def _player(self, which: Which, journal: Journal) -> Player:
        return self._validation.player._replace(agent=self._learner_of(which, journal))

    def _play(self, player: Player, plan: Plan, seed: int, is_out_of_time: Timer) -> Evaluation:
        return self._validation.play(player, plan, seed, is_out_of_time, self._rare_costs)


class ByHoldout(Selection):
    """Estimates from a log's held-out episodes."""

    is_on = True

    def __init__(self, trainer: Trainer, holdout: Holdout) -> None:
        super().__init__(trainer)
        self._holdout = holdout

    def evaluate(self, journal: Journal, is_out_of_time: Timer, is_last: bool) -> None:
        learner, step = self._trainer.learner, self._trainer.position
        weights = copied(self._trainer.policy())
        row = self._holdout.estimate(learner, step, is_out_of_time)
        if row is self._holdout.best:
            self.best = {"step": step, "weights": weights}
        self._holdout.write(journal.folder.estimates)
        journal.estimate(row, progress_line(row))
        self.latest = row

    def conclude(self, journal: Journal, is_out_of_time: Timer) -> None:
        which = self._delivered(journal)
        step = self.best["step"] if self.best and which == "best" else self._trainer.position
        estimate = self._holdout.conclude(self._learner_of(which, journal), step, is_out_of_time)
        self._conclusion = {"estimate": estimate}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "holdout": self._holdout.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._holdout.load_state_dict(state["holdout"])

    def _prefers_best(self, journal: Journal) -> bool:
        return self._holdout.prefers_best


def _delivery(which: Which, rows: dict[Which, dict[str, Any]]) -> dict[str, Any]:
    """`alternative` is the evaluation of the policy that is not delivered."""
    delivered, alternative = rows[which], rows["best" if which == "last" else "last"]
    is_same = alternative["step"] == delivered["step"]
    return {"delivered": which, "evaluation": delivered, "alternative": delivered if is_same else alternative}
