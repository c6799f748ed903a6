"""A run's own evaluations, and how many steps they may take where nobody has said.

That budget counts steps and not seconds, so that the machine's speed never changes a run's results.
"""

import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from all.core.imports import is_users
from all.core.random import forked_random
from all.drivers.learner import Learner
from all.environments import VectorEnvironment
from all.environments.source import Source
from all.experiments.evaluation.playing import evaluate, evaluation_environment
from all.experiments.evaluation.scores import Evaluation
from all.experiments.interaction import Interaction, close_quietly
from all.experiments.measures import Measures, measure_named, signed_measure
from all.presets.run_preset import RunPreset
from all.presets.run_settings import EVALUATION_EPISODES, RunSettings

TRAINING_STEPS_PER_EVALUATION_STEP, LEAST_STEPS = 10, 50


class Plan(NamedTuple):
    episodes: int
    max_steps: int
    is_endless: bool = False  # no episode is expected to end


class Validation:
    def __init__(self, preset: RunPreset, source: Source, training: Interaction) -> None:
        run, self._training = preset.run, training
        self._preset, self._learner = preset.in_another(run.eval_env, run.eval_env_kwargs), training.agent
        self._source = source if run.eval_env is None else Source(run.eval_env)
        if run.eval_env is not None or run.eval_env_kwargs:  # a wrong one must not wait for the first evaluation
            with forked_random(0):
                close_quietly(evaluation_environment(self._source, self._preset, 1))
        self._environments: dict[int, VectorEnvironment] = {}  # by the number of episodes that they were built for

    def play(
        self,
        longest: int,
        recent: Sequence[float],
        seed: int,
        is_out_of_time: Callable[[], bool],
    ) -> tuple[Evaluation, bool]:
        """Also gives whether it played for whole episodes. `recent` are the latest returns of training.

        The learner is left acting in the way that was scored: greedily, unless sampling is clearly better.
        """
        preset, source, training = self._preset, self._source, self._training
        plan = plan_evaluation(preset.run, longest, preset.environment.max_episode_steps or source.time_limit)
        if plan.episodes not in self._environments:
            self.close()
            with forked_random(seed):  # a resumed run builds them at another step
                self._environments[plan.episodes] = evaluation_environment(source, preset, plan.episodes)
        # There is no second one, so evaluation takes over the training's.
        if source.is_ready_made and preset.run.eval_env is None:
            training.cut_short([True] * training.environment.num_envs)
        environment = self._environments[plan.episodes]

        def scored() -> Evaluation:
            terms = plan.episodes, seed, plan.max_steps, is_out_of_time, plan.is_endless
            return evaluate(learner, preset.wrap, environment, *terms, preset)

        # A user's own way of acting is kept. Their `decide` may also change the agent, and evaluation must not.
        can_sample = isinstance(learner := self._learner, Learner) and not (
            source.game or is_users(learner.decide) or is_users(learner.exploit)
        )
        evaluation = _greedy_or_sampled(learner, scored, recent, plan) if can_sample else scored()
        ran_out_of_time = max(evaluation.lengths) < plan.max_steps
        return evaluation, not (evaluation.cut_short and (plan.is_endless or ran_out_of_time))

    def close(self) -> None:
        while self._environments:
            close_quietly(self._environments.popitem()[1])


def rank(evaluation: Evaluation, is_whole: bool, best_by: str | None) -> list[float]:
    """The greater is the better policy. Returns of whole episodes and of pieces cannot be compared."""
    chosen = evaluation.mean if best_by is None else signed_measure(evaluation.as_dict(), best_by, evaluation.limits)
    return [float(is_whole), -sum(evaluation.excesses.values()), chosen, evaluation.mean]


def closing_warnings(preset: RunPreset, last: dict[str, Any] | None, measures: Measures | None) -> Iterator[str]:
    """What must not be missed about a finished run."""
    for key in sorted(measures.unseen_costs) if measures else ():
        yield f"The environment's info has given no {key!r}, so --cost {key} has limited nothing."
    if not last:
        return
    evaluation, best_by = Evaluation.from_dict(last), preset.run.best_by
    for name in evaluation.excesses:
        cost, limit = evaluation.costs[name], evaluation.limits[name]
        yield f"The last policy is over its limit: {name} is {cost:.4g}, not {limit:g} or less. Try --best."
    if evaluation.sampled:
        yield "This policy does clearly better when it samples its actions, so eval, predict and export will."
    if best_by and measure_named(best_by) not in last:
        yield f"The last evaluation measured no {best_by.removeprefix('-')}, on which --best-by depends."


def _greedy_or_sampled(
    learner: Learner, scored: Callable[[], Evaluation], recent: Sequence[float], plan: Plan
) -> Evaluation:
    """The learner is left acting in the way that this scored, or as before if it is interrupted."""
    sampled = learner.acts_by_sampling
    try:
        learner.acts_by_sampling = False
        evaluation = scored()
        is_suspect = evaluation.excesses or (evaluation.cut_short and not plan.is_endless)
        if recent and (is_suspect or _is_clearly_above(recent, evaluation.returns, recent, 1)):
            learner.acts_by_sampling = True
            drawn = scored()
            is_better = evaluation.excesses or _is_clearly_above(drawn.returns, evaluation.returns, recent, 2)
            evaluation = drawn if is_better and not drawn.excesses else evaluation
        sampled = evaluation.sampled
    finally:
        learner.acts_by_sampling = sampled
    return evaluation


def _is_clearly_above(ours: Sequence[float], theirs: Sequence[float], recent: Sequence[float], errors: float) -> bool:
    """By so many standard errors. A few returns say little of their own spread, so training's stands in."""
    variance = sum(statistics.pvariance(each if len(each) > 2 else recent) / len(each) for each in (ours, theirs))
    return statistics.fmean(ours) - statistics.fmean(theirs) > errors * variance**0.5


def plan_evaluation(settings: RunSettings, longest: int, time_limit: int | None) -> Plan:
    """`longest` is the longest episode so far, or 0 if none has ended."""
    span = min(settings.eval_every or settings.length, settings.length)
    budget, episodes = max(span // TRAINING_STEPS_PER_EVALUATION_STEP, LEAST_STEPS), settings.eval_episodes
    # A limit that the run will hardly reach says nothing of its episodes.
    limit = time_limit if time_limit and (episodes or time_limit <= max(span // 2, budget)) else 0
    if not (longest or limit):
        return Plan(episodes or 1, settings.eval_max_steps or budget, is_endless=True)
    if episodes:
        return Plan(episodes, settings.longest_episode)
    episodes = min(max(budget // (longest or limit), 1), EVALUATION_EPISODES)
    # A policy that has learned, or that no longer explores, may last far longer than any before it.
    return Plan(episodes, settings.eval_max_steps or max(limit, budget, 5 * longest))


def is_worth_its_steps(steps_since_last: int, longest: int) -> bool:
    """Whether even one episode would be a small share of the training that it scores."""
    return steps_since_last >= TRAINING_STEPS_PER_EVALUATION_STEP * longest
