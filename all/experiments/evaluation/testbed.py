"""The simulators in which policies are scored."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from all.core import Agent
from all.core.random import derive_seed, forked_random
from all.environments import VectorEnvironment
from all.environments.copies import Copies
from all.environments.habits import generator_states, unequal
from all.environments.source import Source
from all.experiments.evaluation.playing import (
    MOST_ENVIRONMENTS,
    AfterStep,
    Played,
    Wrap,
    are_copies,
    evaluation_environment,
    play,
    scored,
    warn_if_cut_short,
)
from all.experiments.evaluation.scores import Evaluation
from all.experiments.interaction import close_quietly
from all.policies.rule import RulePolicy
from all.presets.run_preset import RunPreset

LONGEST_TRIAL = 1_000  # steps
Seeding = Literal["followed", "ignored", "own"]
_log = logging.getLogger("all")


class Plan(NamedTuple):
    episodes: int
    max_steps: int
    is_endless: bool = False  # no episode is expected to end
    trial_steps: int = LONGEST_TRIAL  # of each episode that tries the simulator's seeding; 0 is no trial
    warns: bool = True  # of episodes that reach `max_steps`
    skip: int = 0  # episodes to play unscored, where only that leads to fresh ones
    goes_on: bool = False  # from the latest episodes, if the simulator has its own seeding


class Testbed:
    """Gives every policy the same episodes for the same seed, and sees that these are not copies of each other.

    A trial finds the simulator's `seeding`:
    - "followed": the seed decides the episode. Each gets its own, and copies play side by side.
    - "ignored": every seed gives one episode, as where the simulator is deterministic, or the same stretch of its data
      with other noise. One copy is seeded once, and plays its episodes in a row.
    - "own": something else decides, such as a generator that the constructor seeds, and would do so alike in every
      copy. That one copy is also built anew for each policy.

    With `one_copy`, none play side by side. `build_seed` fixes what a simulator's constructor draws.
    """

    def __init__(
        self, source: Source, preset: RunPreset, build_seed: int, opponents: str | None = None, one_copy: bool = False
    ) -> None:
        self._source, self._preset, self._opponents = source, preset, opponents
        self._build_seed, self._most_copies = build_seed, 1 if one_copy else MOST_ENVIRONMENTS
        self._environment: VectorEnvironment | None = None
        self._earlier_steps = 0
        self._copies = 0  # that it was asked to have
        is_known = source.game or (source.is_quick and not preset.environment.wrapper)
        self.seeding: Seeding | None = "followed" if is_known else None

    @property
    def steps(self) -> int:
        """That its simulators have taken."""
        return self._earlier_steps + (self._environment.steps if self._environment else 0)

    def play(
        self,
        preset: RunPreset,
        agent: Agent,
        plan: Plan,
        seed: int,
        is_out_of_time: AfterStep = lambda: None,
        rare_costs: Collection[str] = (),
        around: Wrap = lambda bodies: bodies,
    ) -> Evaluation:
        """`preset` is the agent's own, and gives its offsets and its bodies, which `around` wraps. What is measured is
        the same for all."""
        is_late = False

        def after_step() -> bool:
            nonlocal is_late
            is_late = bool(is_out_of_time())
            return is_late

        def wrap(agent: Agent) -> Agent:
            return around(preset.wrap(agent))

        def episodes(count: int, first: int = 0, seeds_each: bool = False) -> list[Played]:
            reset = partial(preset.require_fit(environment).reset, seed, first)
            with forked_random(derive_seed(seed, first)):
                return play(
                    agent, wrap, environment, reset, count, plan.max_steps, after_step, self._preset, seeds_each
                )

        self._subtract(preset.environment.observation_offset)
        if plan.trial_steps:
            self.try_seeding(preset, agent, min(plan.trial_steps, plan.max_steps), after_step)
        if self._source.game:
            environment = self._built(plan.episodes)
            played = episodes(plan.episodes + -plan.episodes % len(environment.player_names))  # as many for each
        elif self.seeding == "followed" or self._came_as_a_batch():
            is_alone = isinstance(agent, RulePolicy) and not self._source.is_ready_made  # copies may share memory
            environment, played = self._built(1 if is_alone else plan.episodes), []
            if self.seeding == "followed" and environment.can_seed_each and environment.num_envs > 1:
                played = episodes(plan.episodes, seeds_each=True)
            while (first := len(played)) < plan.episodes and not (played and is_late):
                batch = episodes(min(environment.num_envs, plan.episodes - first), first)
                played += batch[:1] if self.seeding != "followed" and are_copies(batch) else batch
        else:
            if self.seeding != "ignored" and not plan.goes_on:
                self.close()
            environment = self._built(1)
            skip = 0 if self._source.is_ready_made and self.seeding != "ignored" else plan.skip
            played = episodes(skip + plan.episodes)[-plan.episodes :]
        evaluation = scored(played, agent, environment, self._preset, rare_costs)
        if evaluation.cut_short and (is_late or plan.is_endless):
            evaluation = replace(evaluation, pieces_of=max(evaluation.lengths))
        if is_late:
            _log.warning("This evaluation was cut short, since it alone takes longer than --max-time.")
        elif plan.warns and not plan.is_endless:
            warn_if_cut_short(evaluation, plan.max_steps)
        return evaluation

    def try_seeding(self, preset: RunPreset, agent: Agent, steps: int, after_step: AfterStep = lambda: None) -> Seeding:
        """Once, by two episodes from one seed and a third from another. The policy draws alike in all."""
        if self.seeding:
            return self.seeding
        environment = preset.require_fit(self._built(1))
        agent = agent.for_trial() if isinstance(agent, RulePolicy) else agent

        def episode(seed: int) -> Played:
            with forked_random(0):
                return play(agent, preset.wrap, environment, partial(environment.reset, seed), 1, steps, after_step)[0]

        def generators() -> dict[str, Any]:  # what one decides may be too rare to show in an episode
            is_here = isinstance(environment, Copies) and not environment.background_threads
            return generator_states(environment.first) if is_here else {}  # type: ignore[attr-defined]

        first, after_first = episode(self._build_seed), generators()
        if episode(self._build_seed).checksum != first.checksum or unequal(after_first, generators()):
            self.seeding = "own"
        elif episode(self._build_seed + 1).checksum != first.checksum:
            is_rewound = isinstance(environment, Copies) and environment.is_rewound_by_a_seed()
            self.seeding = "ignored" if is_rewound else "followed"
        else:
            self.seeding = "own" if first.is_cut else "ignored"  # a piece of an episode proves nothing of the rest
        return self.seeding

    def close(self) -> None:
        self._earlier_steps = self.steps
        if self._environment:
            close_quietly(self._environment)
        self._environment = None

    def _subtract(self, offsets: dict[str, Any] | None) -> None:
        settings = self._preset.environment
        if (offsets or None) != (settings.observation_offset or None):
            self.close()
            self._preset = replace(self._preset, environment=replace(settings, observation_offset=offsets))

    def _came_as_a_batch(self) -> bool:
        """Its copies can then only play side by side."""
        return self._source.is_ready_made and self._built(1).num_envs > 1

    def _built(self, episodes: int) -> VectorEnvironment:
        copies = min(episodes, self._most_copies)
        if self._environment is None or copies != self._copies:
            self.close()
            with forked_random(self._build_seed):
                self._environment = evaluation_environment(self._source, self._preset, copies, self._opponents)
            self._copies = copies
        return self._environment
