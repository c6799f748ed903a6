"""A run's own evaluations, and how many steps they may take where nobody has said.

That budget counts steps and not seconds, so that the machine's speed never changes a run's results.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from all.core.random import forked_random
from all.environments import VectorEnvironment
from all.environments.source import Source
from all.experiments.evaluation import Evaluation, evaluate, evaluation_environment
from all.experiments.interaction import Interaction, close_quietly
from all.presets.run_preset import RunPreset
from all.presets.run_settings import EVALUATION_EPISODES, RunSettings

TRAINING_STEPS_PER_EVALUATION_STEP, LEAST_STEPS = 10, 50


class Plan(NamedTuple):
    episodes: int
    max_steps: int
    is_endless: bool = False  # no episode is expected to end


class Examiner:
    def __init__(self, preset: RunPreset, source: Source, learner: Any) -> None:
        self._preset, self._source, self._learner = preset, source, learner
        self._environments: dict[int, VectorEnvironment] = {}  # by the number of episodes that they were built for

    def play(
        self, training: Interaction, longest: int, seed: int, is_out_of_time: Callable[[], bool]
    ) -> tuple[Evaluation, bool]:
        """Also gives whether it played for whole episodes."""
        preset, source = self._preset, self._source
        plan = plan_evaluation(preset.run, longest, preset.environment.max_episode_steps or source.time_limit)
        if plan.episodes not in self._environments:
            self.close()
            with forked_random(seed):  # a resumed run builds them at another step
                self._environments[plan.episodes] = evaluation_environment(source, preset, plan.episodes)
        if source.is_ready_made:  # there is no second one, so evaluation takes over the training's
            training.cut_short([True] * training.environment.num_envs)
        environment = self._environments[plan.episodes]
        evaluation = evaluate(
            self._learner,
            preset.wrap,
            environment,
            plan.episodes,
            seed,
            plan.max_steps,
            is_out_of_time,
            plan.is_endless,
        )
        ran_out_of_time = max(evaluation.lengths) < plan.max_steps
        return evaluation, not (evaluation.cut_short and (plan.is_endless or ran_out_of_time))

    def close(self) -> None:
        while self._environments:
            close_quietly(self._environments.popitem()[1])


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
