"""Playing episodes with a policy that does not learn."""

import logging
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from all.core import Agent, State
from all.core.random import forked_random
from all.core.state import as_array
from all.core.tree import tree_leaves
from all.drivers.evaluator import Evaluator
from all.environments import VectorEnvironment
from all.environments.games.seats import Seats
from all.environments.settings import GameSettings
from all.environments.source import Source
from all.environments.varied import DRAWN
from all.experiments.evaluation.scores import Evaluation, GameEvaluation
from all.experiments.interaction import Episode, Interaction
from all.experiments.measures import SUCCESS, Measures, name_of
from all.experiments.opponents import Opponents
from all.extensions import Durations
from all.presets.run_preset import RunPreset

MOST_ENVIRONMENTS, MOST_KEYS = 16, 30
Wrap = Callable[[Any], Any]
AfterStep = Callable[[], bool | None]  # `True` cuts all episodes short
_log = logging.getLogger("all")


class Played(NamedTuple):
    """An episode, with a checksum of its observations and rewards. `keys` of `info` had come by its end.

    Under `--duration`, one that did not terminate has its `duration`, and any other has 0.
    """

    episode: Episode
    checksum: int
    is_cut: bool
    keys: frozenset[str]
    draws: dict[str, float] | None
    duration: float


def evaluation_environment(
    source: Source, preset: RunPreset, episodes: int, opponents: str | None = None
) -> VectorEnvironment:
    """In a game, `opponents` are by default those of the run's own evaluations."""
    settings = replace(preset.environment, n_envs=min(episodes, MOST_ENVIRONMENTS), replay_actions="off")
    settings = replace(settings, common_seeds=False)
    if isinstance(settings, GameSettings):
        settings = replace(settings, opponents=opponents or settings.eval_opponents)  # type: ignore[arg-type]
    return preset.require_fit(source.build(settings))


def evaluate(
    agent: Agent,
    wrap: Wrap,
    environment: VectorEnvironment,
    episodes: int,
    seed: int,
    max_steps: int,
    after_step: AfterStep = lambda: None,
) -> Evaluation:
    """Seed `environment` once, and play `episodes` with `agent.for_evaluation()` inside the bodies of `wrap`."""
    with forked_random(seed):
        played = play(agent, wrap, environment, lambda: environment.reset(seed), episodes, max_steps, after_step)
    evaluation = scored(played, agent, environment)
    warn_if_cut_short(evaluation, max_steps)
    return evaluation


def play(
    agent: Agent,
    wrap: Wrap,
    environment: VectorEnvironment,
    reset: Callable[[], object],
    episodes: int,
    max_steps: int,
    after_step: AfterStep = lambda: None,
    preset: RunPreset | None = None,
    seeds_each: bool = False,
) -> list[Played]:
    """Every episode that counts is played to its end, since taking the first to finish would favour short ones.

    With `seeds_each`, an episode's number gives its seed, and the first copy to be free plays it. Otherwise each copy
    plays a fixed share. `preset` says what else to measure.
    """
    n, is_game = environment.num_envs, isinstance(environment, Seats)
    edges = accumulate((len(range(env, episodes, n)) for env in range(n)), initial=0)
    queues = [iter(range(episodes))] * n if seeds_each else [iter(range(*share)) for share in pairwise(edges)]
    playing = [next(queue, None) for queue in queues]
    played: dict[int, Played] = {}
    if isinstance(environment, Seats) and environment.has_opponents:
        environment.opponents = Opponents(agent, wrap, environment, in_training=False)
    reset()
    if isinstance(evaluator := agent.for_evaluation(), Evaluator):
        evaluator.rely_on_fixed_weights()
    interaction = Interaction(evaluator, wrap, environment, preset)
    if preset and not is_game and (key := preset.parts[Durations.Config].duration):
        interaction.clock = Measures([key], (), n)
    checksums = [0] * n if is_game else _with_rows([0] * n, environment.state)
    is_over = False
    while not is_over and len(played) < episodes:
        finished = interaction.step()
        if not is_game:
            checksums = _with_rows(checksums, environment.state)
        is_over = bool(after_step() and (played or finished or any(interaction.lengths)))
        too_long = [length >= (1 if is_over else max_steps) for length in interaction.lengths]
        stopped = interaction.cut_short(too_long) if any(too_long) else []
        for episode in finished + stopped:
            keys = frozenset(measures.given | measures.others if (measures := interaction.measures) else ())
            duration = 0.0
            if interaction.clock:
                duration = sum(interaction.clock.close(episode.env).values()) * bool(
                    environment.state.mask[episode.env]
                )
            if (number := playing[episode.env]) is not None:
                draws = environment.state[DRAWN][episode.env] if preset and preset.environment.vary else None
                played[number] = Played(episode, checksums[episode.env], episode in stopped, keys, draws, duration)
                playing[episode.env] = next(queues[episode.env], None)
                if seeds_each:
                    environment.follow_with(episode.env, playing[episode.env])
            checksums[episode.env] = 0
    return [played[number] for number in sorted(played)]


def scored(
    played: Sequence[Played],
    agent: Agent,
    environment: VectorEnvironment,
    preset: RunPreset | None = None,
    rare_costs: Collection[str] = (),
) -> Evaluation:
    """A cost that never came is unknown, unless it is among the `rare_costs`, which come only now and then."""
    episodes = [each.episode for each in played]
    results = [each.score for each in episodes], [each.length for each in episodes], sum(x.is_cut for x in played)
    limits, logged = (preset.limits, preset.run.log_info) if preset else ({}, ())
    came = set(rare_costs).union(*(each.keys for each in played))
    missing = [key for key in dict.fromkeys([*limits, *logged]) if key not in came]
    unknown = set(map(name_of, missing))
    names = dict.fromkeys(name for episode in episodes for name in episode.measures if name not in unknown)
    # An environment may mention success only when it comes.
    others: dict[str, Any] = {
        "measures": {
            name: [each.measures.get(name, 0.0) for each in episodes if name == SUCCESS or name in each.measures]
            for name in names
        },
        "limits": {name_of(key): limit for key, limit in limits.items()},
        "sampled": getattr(agent, "acts_by_sampling", False),
        "missing": missing,
        "draws": [each.draws for each in played if each.draws],
        "durations": [each.duration for each in played] if all(each.duration for each in played) else [],
        "other_keys": sorted(came)[:MOST_KEYS] if missing else [],
    }
    if isinstance(environment, Seats):
        played_by = [environment.player_of(episode.env) for episode in episodes]
        return GameEvaluation(*results, played_by, environment.settings.opponents, **others)
    return Evaluation(*results, repeated=are_copies(played), **others)


def are_copies(played: Sequence[Played]) -> bool:
    return len(played) > 1 and len({each.checksum for each in played}) == 1


def warn_if_cut_short(evaluation: Evaluation, max_steps: int) -> None:
    if evaluation.cut_short:
        _log.warning(
            "%d of %d evaluation episodes were cut short at the limit of %d steps (--eval-max-steps).",
            evaluation.cut_short,
            evaluation.episodes,
            max_steps,
        )


def _with_rows(checksums: list[int], states: State) -> list[int]:
    for leaf in tree_leaves((states.observation, states.reward)):
        rows = as_array(leaf)
        checksums = [zlib.crc32(rows[env].tobytes(), checksum) for env, checksum in enumerate(checksums)]
    return checksums
