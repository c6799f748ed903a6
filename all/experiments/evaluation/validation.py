"""A run's own evaluations, and how many steps they may take where nobody has said.

That budget counts steps and not seconds, so that the machine's speed never changes a run's results.
"""

from collections.abc import Callable, Collection, Sequence

from all.core.imports import is_users
from all.core.random import forked_random
from all.core.saving import find
from all.drivers.learner import Learner
from all.environments.source import Source
from all.experiments.evaluation.choosing import is_clearly_above, is_clearly_cheaper
from all.experiments.evaluation.players import Player
from all.experiments.evaluation.playing import AfterStep, evaluation_environment
from all.experiments.evaluation.scores import Evaluation
from all.experiments.evaluation.testbed import LONGEST_TRIAL, Plan, Testbed
from all.experiments.interaction import Interaction, close_quietly
from all.presets.run_preset import RunPreset
from all.presets.run_settings import EVALUATION_EPISODES, RunSettings

TRAINING_STEPS_PER_EVALUATION_STEP, LEAST_STEPS = 10, 50


class Validation:
    """Where a run's policies are scored. `player` is the learning agent, and `fitted` has the spaces there."""

    def __init__(self, preset: RunPreset, source: Source, training: Interaction) -> None:
        run, self._training = preset.run, training
        self.player = Player(preset, training.agent, source).elsewhere(run.eval_env, run.eval_env_kwargs)
        # There is no second one, so evaluation takes over the training's.
        self._interrupts = source.is_ready_made and run.eval_env is None
        self.fitted = self.player.fitted() if run.evaluates_elsewhere else self.player
        if run.evaluates_elsewhere:  # a wrong one must not wait for the first evaluation
            with forked_random(0):
                close_quietly(evaluation_environment(self.player.source, self.fitted.preset, 1))
        self.testbed = Testbed(self.player.source, self.fitted.preset, run.seed)

    def plan(self, span: int, longest: int) -> Plan:
        preset, _, source = self.player
        plan = plan_evaluation(preset.run, span, longest, preset.environment.max_episode_steps or source.time_limit)
        # With one episode of a simulator that cannot be built anew, a trial would change nothing.
        return plan._replace(trial_steps=0) if source.is_ready_made and plan.episodes == 1 else plan

    def play(
        self, player: Player, plan: Plan, seed: int, is_out_of_time: AfterStep, rare_costs: Collection[str]
    ) -> Evaluation:
        if self._interrupts:
            self._training.cut_short([True] * self._training.environment.num_envs)
        if self.fitted is not self.player:
            player = player.sized_for(self.fitted.preset.observation_space, self.fitted.preset.action_space)
        return self.testbed.play(player.preset, player.agent, plan, seed, is_out_of_time, rare_costs)


def greedy_or_sampled(
    player: Player, scored: Callable[[], Evaluation], recent: Sequence[float], plan: Plan
) -> Evaluation:
    """Score a learning agent greedily and, if that seems poor beside training's `recent` returns, sampling too.

    It is left acting in the way whose scores this gives: greedily, unless sampling is clearly better.
    """
    learner = player.agent
    # A user's own way of acting is kept. Their `decide` may also change the agent, and evaluation must not.
    learners = find(learner, Learner)  # type: ignore[type-abstract]
    if not learners or any(is_users(each.decide) or is_users(each.exploit) for each in learners):
        return scored()
    if getattr(player.preset.environment, "protocol", "none") != "none":  # which says how evaluation plays
        return scored()
    sampled = learner.acts_by_sampling  # which it keeps if this is interrupted
    try:
        learner.acts_by_sampling = False
        evaluation = greedy = scored()
        is_suspect = greedy.excesses or (greedy.cut_short and not plan.is_endless)
        if recent and (is_suspect or is_clearly_above(recent, greedy.returns, recent, 1)):
            learner.acts_by_sampling = True
            drawn = scored()
            if greedy.excesses:
                is_better = is_clearly_cheaper(drawn, greedy)
            else:
                is_better = is_clearly_above(drawn.over_the_time_of(greedy).returns, greedy.returns, recent, 2)
            if is_better and not drawn.excesses:
                evaluation = drawn
        sampled = evaluation.sampled
    finally:
        learner.acts_by_sampling = sampled
    return evaluation


def plan_evaluation(settings: RunSettings, span: int, longest: int, time_limit: int | None) -> Plan:
    """It scores `span` steps of training. `longest` is the longest episode so far, or 0 if none has ended."""
    budget, episodes = max(span // TRAINING_STEPS_PER_EVALUATION_STEP, LEAST_STEPS), settings.eval_episodes
    # A limit that the run will hardly reach says nothing of its episodes.
    limit = time_limit if time_limit and (episodes or time_limit <= max(span // 2, budget)) else 0
    trial_steps = min(budget // EVALUATION_EPISODES, LONGEST_TRIAL)
    if not (longest or limit):
        max_steps = settings.eval_max_steps or budget
        return Plan(episodes or 1, max_steps, True, trial_steps)
    if episodes:
        return Plan(episodes, settings.longest_episode)
    episodes = min(max(budget // (longest or limit), 1), EVALUATION_EPISODES)
    # A policy that has learned, or that no longer explores, may last far longer than any before it.
    max_steps = settings.eval_max_steps or max(limit, budget, 5 * longest)
    return Plan(episodes, max_steps, trial_steps=trial_steps)


def is_worth_its_steps(steps_since_last: int, longest: int) -> bool:
    """Whether even one episode would be a small share of the training that it scores."""
    return steps_since_last >= TRAINING_STEPS_PER_EVALUATION_STEP * longest
