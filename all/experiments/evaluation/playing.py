"""Playing episodes with a policy that does not learn."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from all.core.random import forked_random
from all.drivers.evaluator import Evaluator
from all.environments import VectorEnvironment
from all.environments.games.seats import Seats
from all.environments.settings import GameSettings
from all.environments.source import Source
from all.experiments.evaluation.scores import Evaluation, GameEvaluation
from all.experiments.interaction import Episode, Interaction
from all.experiments.measures import SUCCESS, name_of
from all.experiments.opponents import Opponents
from all.presets.run_preset import RunPreset

MOST_ENVIRONMENTS = 16
_log = logging.getLogger("all")


def evaluation_environment(
    source: Source, preset: RunPreset, episodes: int, opponents: str | None = None
) -> VectorEnvironment:
    """In a game, `opponents` are by default those of the run's own evaluations."""
    settings = replace(preset.environment, n_envs=min(episodes, MOST_ENVIRONMENTS), replay_actions="off")
    if isinstance(settings, GameSettings):
        settings = replace(settings, opponents=opponents or settings.eval_opponents)  # type: ignore[arg-type]
    return preset.require_fit(source.build(settings))


def evaluate(
    agent: Any,
    wrap: Callable[[Any], Any],
    environment: VectorEnvironment,
    episodes: int,
    seed: int,
    max_steps: int,
    after_step: Callable[[], bool | None] = lambda: None,
    is_endless: bool = False,
    preset: RunPreset | None = None,
) -> Evaluation:
    """Play `episodes` with `agent.for_evaluation()`, inside the bodies that `wrap` gives.

    Each environment plays a fixed share of them. Taking the first to finish would favour short episodes. `after_step`
    may give `True` to cut all short now. `preset` says what else to measure.
    """
    n = environment.num_envs
    quotas = [len(range(env, episodes, n)) for env in range(n)]
    played: list[list[Episode]] = [[] for _ in range(n)]
    cut_short = 0
    with forked_random(seed):
        if isinstance(environment, Seats) and environment.has_opponents:
            environment.opponents = Opponents(agent, wrap, environment, in_training=False)
        environment.reset(seed)
        if isinstance(evaluator := agent.for_evaluation(), Evaluator):
            evaluator.rely_on_fixed_weights()
        interaction = Interaction(evaluator, wrap, environment, preset)
        is_over = False
        while not is_over and any(len(own) < quota for own, quota in zip(played, quotas, strict=True)):
            finished = interaction.step()
            is_over = bool(after_step())
            too_long = [is_over or length >= max_steps for length in interaction.lengths]
            stopped = interaction.cut_short(too_long) if any(too_long) else []
            for episode in finished + stopped:
                if len(played[episode.env]) < quotas[episode.env]:
                    played[episode.env].append(episode)
                    cut_short += episode in stopped
    if is_over:
        _log.warning("This evaluation was cut short, since it alone takes longer than --max-time.")
    elif cut_short and not is_endless:
        _log.warning(
            "%d of %d evaluation episodes were cut short at the limit of %d steps (--eval-max-steps).",
            cut_short,
            episodes,
            max_steps,
        )
    counted = [episode for own in played for episode in own]
    results = [episode.score for episode in counted], [episode.length for episode in counted], cut_short
    names = dict.fromkeys(name for episode in counted for name in episode.measures)
    # An environment may mention success only when it comes.
    others: dict[str, Any] = {
        "measures": {
            name: [each.measures.get(name, 0.0) for each in counted if name == SUCCESS or name in each.measures]
            for name in names
        },
        "limits": {name_of(key): limit for key, limit in preset.limits.items()} if preset else {},
        "sampled": getattr(agent, "acts_by_sampling", False),
    }
    if isinstance(environment, Seats):
        played_by = [environment.player_of(episode.env) for episode in counted]
        return GameEvaluation(*results, played_by, environment.settings.opponents, **others)
    return Evaluation(*results, **others)
