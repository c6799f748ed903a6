"""From an agent, an environment and the user's choices to a `RunPreset`."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Dict

from all.agents import ReplayAgent
from all.core import InputError, State
from all.core.errors import choose
from all.core.imports import import_object
from all.core.offsets import Offsets
from all.core.random import forked_random
from all.core.settings import convert, flag
from all.environments import GymEnvironment, VectorEnvironment, maniskill
from all.environments.copies import Copies
from all.environments.games.seats import Seats
from all.environments.games.tables import Player
from all.environments.goals import judges_goals
from all.environments.source import EnvironmentSettings, Source
from all.parts import CriticOnlySettings
from all.parts.task import has_goals
from all.presets.bodies import BodySettings
from all.presets.capacity import make_room
from all.presets.families import Problem, choose_family
from all.presets.other_items import offsets_in
from all.presets.precedence import Repeated, Settled, settle, shortest_rollout
from all.presets.probing import find_offsets, shares_memory
from all.presets.registry import RECIPES, Recipe, recipe_for
from all.presets.run_preset import RunPreset, picked, settings_types
from all.presets.run_settings import EVALUATION_EPISODES, LONGEST_EPISODE, RunSettings
from all.presets.team import TeamPreset
from all.presets.unknown_settings import require_known

AUTO = "auto"
SHARED_MEMORY = "The teacher keeps something in a class or a module, which all its copies share"
_log = logging.getLogger("all")


@dataclass(frozen=True)
class RunBuilder:
    """Each method gives a new builder. With no `family`, the environment chooses one.

    `agent` is a registered name, or a subclass of `ReplayAgent` or `RolloutAgent`.
    """

    agent: Any
    family: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    label: str | None = None
    source: Source | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)  # an earlier run's, where the agent has such settings
    earlier_offsets: Offsets | None = None  # that run's too
    repeated: Repeated | None = None
    optional: frozenset[str] = frozenset()  # `settings` to leave out, and not refuse, where the agent has none such
    env_label: str | None = None
    own_loop: bool = False  # the user steps the environment
    is_auto: bool = False  # `agent` only stands in, until `auto` has chosen
    chosen: Mapping[str, Any] = field(default_factory=dict)  # settings of `auto`'s, beneath the user's
    reason: str = ""  # for `auto`'s choice of `agent`

    @staticmethod
    def of(agent: Any) -> "RunBuilder":
        """For a name, a `module:Name` reference, an agent's class, or a builder."""
        if isinstance(agent, str):
            agent = import_object(agent) if ":" in agent else choose("agent", agent, [*RECIPES, AUTO])
        if isinstance(agent, str) and agent == AUTO:
            return RunBuilder("ppo", label=AUTO, is_auto=True)
        return agent if isinstance(agent, RunBuilder) else RunBuilder(agent)

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.agent)

    @property
    def title(self) -> str:
        return self.label or (self.agent if isinstance(self.agent, str) else getattr(self.agent, "__name__", "agent"))

    def hyperparameters(self, **settings: Any) -> "RunBuilder":
        return replace(self, settings={**self.settings, **settings})

    def device(self, device: Any) -> "RunBuilder":
        return replace(self, settings={**self.settings, "device": str(device)})

    def name(self, name: str) -> "RunBuilder":
        return replace(self, label=name)

    def env(self, env: Any) -> "RunBuilder":
        if isinstance(env, GymEnvironment):
            chosen = {
                name: value
                for name, value in env.settings.values().items()
                if value != getattr(type(env.settings), name)
            }
            chosen.pop("replay_actions", None)  # a lone environment has it off only because it is never resumed
            label = env.name if env.name != env.source.name else None
            return replace(self, source=env.source, settings={**chosen, **self.settings}, env_label=label)
        return replace(self, source=Source(env))

    def build(self, spaces: tuple[Space, Space] | None = None) -> RunPreset:
        """With no environment, `spaces` are those of the observations and of the actions."""
        source = self.source
        problem, found, players = self._probe(source) if source else (spaces and Problem(*spaces), {}, None)
        if not problem:
            raise InputError("a preset needs an environment: call env(...) before build()")
        recipe, family = recipe_for(self.agent, problem.action_space), choose_family(self.family, source)
        agent_type = recipe.form_for(problem.action_space, self.title)
        groups = settings_types(
            recipe, agent_type, source.settings_type if source else EnvironmentSettings, self.settings
        )
        known = {name for group in groups for name in group.types()}
        given = {name: value for name, value in self.settings.items() if name in known or name not in self.optional}
        require_known(given, groups, self.title)

        if "duration" in agent_type.Config.types():  # an agent's own setting of that name means something else
            found.pop("duration", None)
        given = {name: value for name, value in given.items() if value is not None or name not in found}
        asked = {"environment": found, "auto": self.chosen, "earlier run": self.defaults, "given": given}
        settled = settle(recipe, family, problem, known, asked)
        self._fit_to_environment(settled, found)
        if repeated := self.repeated:
            earlier = self.defaults if repeated.given.get("init") == given.get("init") else {}
            before = settle(recipe, family, problem, known, asked | {"earlier run": earlier, "given": repeated.given})
            replace(self, settings=repeated.given)._fit_to_environment(before, found)
            repeated.impose(settled, before, found)
        settings = picked(groups, settled.values)
        self._require_something_to_learn_from(settings[0], agent_type)

        observation_space, first = self._observations(problem, settled.values, settings[2])
        preset = RunPreset(
            *(self.title, family, recipe, observation_space, problem.action_space, observation_space),
            bool(source and settled.values.get("raw_frames") and source.waits_for_fire()),
            *settings,
            time_limit=settings[1].max_episode_steps or (source.time_limit if source else None),
            sources={name: origin for name, origin in settled.sources.items() if name in known},
            notes=(*_notes(self, problem, recipe, settled, found), *_without_effect(settings, given)),
        ).with_frame_space(first)
        if players and not settings[1].share_policy:
            if source and source.is_atari:  # the preset's frame size came after the probe
                players = [player._replace(observation_space=observation_space) for player in players]
            preset = TeamPreset.of(preset, players)
        elif items := preset.items:
            preset = replace(preset, notes=(*preset.notes, str(items)))
            if self.earlier_offsets and preset.sources.get("observation_offset") == "earlier run":
                with contextlib.suppress(ValueError):  # the spaces differ in more than that, and no network will fit
                    named = offsets_in(observation_space, items, self.earlier_offsets)
                    preset = replace(preset, environment=replace(preset.environment, observation_offset=named))
        return preset.resolved()

    def _probe(self, source: Source) -> tuple[Problem, dict[str, Any], list[Player] | None]:
        """From one copy: the problem, the settings that it calls for, and a game's players."""
        given, can_relabel = {**self.recipe.numbers, **self.settings}, False
        if given.get("central_critic") and not source.game:
            with _one_copy(source, given):  # only building shows what a factory makes
                if not source.game:
                    raise InputError(
                        f"{self.title} is for PettingZoo's parallel games, and {source.name} is none; ppo takes it"
                    )
        found: dict[str, Any] = {}
        with forked_random(0), _one_copy(source, given) as one:
            if isinstance(one, Copies):
                budget = RunSettings.pick(given).steps if self.is_auto and self.settings.get("steps") else None
                found |= make_room(one, source.settings_type.pick(given), budget)
                source.sizing_steps += one.steps
                can_relabel = has_goals(one.state_space) and judges_goals(one.first)
                found |= _count_copies(source, one, given)
                teacher = given.get("teacher")
                if teacher is not None and not source.is_ready_made and shares_memory(teacher, one):
                    if "n_envs" in given and EnvironmentSettings.pick(given).n_envs > 1:
                        _log.warning("%s, so its episodes disturb each other. Leave out --n-envs.", SHARED_MEMORY)
                    elif "n_envs" not in given:
                        found["n_envs"] = 1
            if duration := one.declared("duration_key"):
                found["duration"] = duration
            if one.follows_maniskill:
                found |= maniskill.settings_for(one.reset(0).keys())
            # What has been learned or logged has fixed the observations' meaning.
            is_settled = given.get("dataset") is not None or given.get("init") or source.game
            is_settled = (
                is_settled or EnvironmentSettings.pick({**self.defaults, **given}).observation_offset is not None
            )
            # Isaac Lab's convention: the group `critic` cannot be measured on the real robot.
            if isinstance(one.state_space, Dict) and {"policy", "critic"} <= one.state_space.keys():
                found["critic_only"] = ("critic",)
            if not is_settled and (offsets := find_offsets(one, not source.is_ready_made)):
                found["observation_offset"] = offsets
            players = one.players if isinstance(one, Seats) else None
            if players and given.get("central_critic"):
                found["share_policy"] = all(player[1:] == players[0][1:] for player in players)
            return Problem(one.state_space, one.action_space, source, can_relabel), found, players

    def _observations(
        self, problem: Problem, values: Mapping[str, Any], bodies: BodySettings
    ) -> tuple[Space, State | None]:
        """Their space, which settings such as a frame size may shape; and a first row, if bodies need one."""
        source = self.source
        if bodies.max_change and source and source.game:
            raise InputError("--max-change cannot apply to a game")
        if not (source and (source.is_atari or bodies.body)):
            return problem.observation_space, None
        with forked_random(0), _one_copy(source, values) as one:
            needs_row = not source.game and (bodies.body or values.get("raw_frames"))
            return one.state_space, one.reset(0) if needs_row else None

    def _fit_to_environment(self, settled: Settled, found: dict[str, Any]) -> None:
        if "n_envs" in found:
            settled.add("environment", _for_copies(found["n_envs"], settled))
        settled.add("implied", _measured(settled.values))
        fixed = self._fixed_by_environment(self.source, settled) if self.source else {"eval_episodes": 0}
        if self.own_loop:
            fixed |= _for_copies(EnvironmentSettings.pick(self.settings).n_envs, settled)
        settled.values |= fixed
        settled.sources |= {name: "environment" for name in fixed if name not in self.settings}

    def _require_something_to_learn_from(self, run: RunSettings, agent_type: type) -> None:
        if run.dataset is None:
            for name in ("updates", "columns", "offline_fraction", "holdout"):
                if name in self.settings and getattr(run, name) != getattr(RunSettings, name):
                    raise InputError(f"{flag(name)} needs --dataset")
        elif not (issubclass(agent_type, ReplayAgent) or run.steps):
            raise InputError(
                f"{self.title} starts from a --dataset, but then needs an ENV and --steps; bc and cql do not"
            )
        if run.holdout and self.source:
            raise InputError("--holdout stands in for evaluation, and ENV gives that; leave one of them out")
        if not self.source:
            asked = RunSettings.pick(self.settings)
            for name in ("eval_env", "eval_env_kwargs"):
                if getattr(asked, name):
                    raise InputError(f"{flag(name)} needs an ENV; with a --dataset, that only evaluates")
            if asked.deliver == "best" and not run.holdout:
                raise InputError("--deliver best needs an ENV or --holdout, to tell which policy that is")
        if run.estimate_updates and not run.holdout:
            raise InputError("--estimate-updates needs --holdout")
        if not run.length:
            raise InputError(f"{'--steps' if run.dataset is None else '--updates'} must be at least 1, not 0")
        if run.steps and not (self.source or self.own_loop):
            raise InputError("--steps needs an ENV to take them in; --updates sets how long to learn from a dataset")

    def _fixed_by_environment(self, source: Source, settled: Settled) -> dict[str, Any]:
        values = settled.values
        settings = source.settings_type.pick(values)
        fixed = source.resolve(settings)
        if source.is_quick:
            usual = {"eval_episodes": EVALUATION_EPISODES, "eval_max_steps": LONGEST_EPISODE}
            fixed |= {name: value for name, value in usual.items() if values.get(name) is None}
        if source.is_ready_made:
            if "n_envs" in self.settings and settings.n_envs != fixed["n_envs"]:
                raise InputError(f"n_envs is {settings.n_envs}, but {fixed['n_envs']} exist, and no more can be built")
            if RunSettings.pick(values).eval_every is None:
                fixed["eval_every"] = RunSettings.pick(values).length  # each evaluation ends the training's episodes
            fixed |= _for_copies(fixed["n_envs"], settled)
        return fixed


class Family(ModuleType):
    """The presets of one table, as attributes named after agents. It is a module, so they can be imported from it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"all.presets.{name}")
        self._name = name
        sys.modules[self.__name__] = self

    def __getattr__(self, agent: str) -> RunBuilder:
        if agent not in RECIPES:
            raise AttributeError(f"there is no agent {agent!r}; there are {', '.join(RECIPES)}")
        return RunBuilder(agent, self._name)

    def __dir__(self) -> list[str]:
        return list(RECIPES)


def _for_copies(n_envs: int, settled: Settled) -> dict[str, int]:
    """With other than the planned number of environments, a rollout that is learned from in epochs keeps its size."""
    values = settled.values
    if (
        settled.sources["n_steps"] in ("given", "subclass", "auto")
        or convert("epochs", int, values.get("epochs", 1)) == 1
    ):
        return {"n_envs": n_envs}
    rows = values["n_steps"] * EnvironmentSettings.pick(settled.defaults).n_envs
    return {"n_envs": n_envs, "n_steps": max(shortest_rollout(values), rows // n_envs)}


def _notes(
    builder: RunBuilder, problem: Problem, recipe: Recipe, settled: Settled, found: dict[str, Any]
) -> Iterator[str]:
    if "n_envs" in found:
        yield f"{SHARED_MEMORY}, so one environment runs at a time."
    if builder.reason:
        yield f"auto picked {builder.agent}: {builder.reason}"
    values = settled.values
    if "replay" not in recipe.sections and shortest_rollout(values) > (
        n_steps := convert("n_steps", int, values["n_steps"])
    ):
        yield f"A sequence cannot outlast its rollout, so --n-steps keeps it to {n_steps} steps."
    if has_goals(problem.observation_space) and "hindsight" not in values and not recipe.offline:
        obstacle = problem.obstacle_to_hindsight(values) if "replay" in recipe.sections else "it needs a replay buffer"
        yield f"The observations have goals, but hindsight is off: {obstacle or 'the preset leaves it so'}."
    if settled.sources.get("critic_only") == "environment" and CriticOnlySettings not in recipe.uses():
        yield "This agent's policy sees the observation's critic group too; those of ppo and sac do not."
    if settled.sources.get("observation_offset") == "environment":
        offsets = ", ".join(f"{value:.10g} from {name}" for name, value in values["observation_offset"].items())
        yield f"Networks and bodies get observations less an offset, which float32 needs: {offsets}."


def _without_effect(settings: list[Any], given: Mapping[str, Any]) -> Iterator[str]:
    groups = [*settings[:3], *settings[3], settings[4]]
    values = {name: value for group in groups for name, value in group.values().items()}
    for each in (each for group in groups for each in group.described() if each.name in given):
        if not each.metadata.get("needs") or values[each.name] == each.default:
            continue
        name, *wanted = each.metadata["needs"]
        if name in values and not (values[name] in wanted if wanted else values[name] not in (False, "none")):
            yield f"{flag(each.name)} has no effect without {' '.join([flag(name), *wanted[:1]])}."


def _measured(values: Mapping[str, Any]) -> dict[str, Any]:
    """The key that picks the best policy is logged."""
    run, costs = RunSettings.pick(values), convert("cost", tuple[str, ...], values.get("cost", ()))
    key = (run.best_by or "return").removeprefix("-").removesuffix("/final")
    return (
        {} if key in ("return", "success", "is_success", *costs, *run.log_info) else {"log_info": (*run.log_info, key)}
    )


def _count_copies(source: Source, one: Copies, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """If no second copy can be built while `one` exists, that one is kept for the whole run."""
    settings = source.settings_type.pick(chosen)
    if not (source.is_ready_made or source.is_quick or "single_copy" in chosen) and source.refuses_a_second(settings):
        source.keep_only(one.lend())
    if source.has_single_copy and (settings.env_workers or RunSettings.pick(chosen).eval_env_kwargs):
        raise InputError(f"{source.name} is built once, so --env-workers and --eval-env-kwargs cannot apply")
    return {"single_copy": True} if source.has_single_copy else {}


def _one_copy(source: Source, values: Mapping[str, Any]) -> contextlib.closing[VectorEnvironment]:
    return contextlib.closing(source.build(source.settings_type.pick({**values, "n_envs": 1, "env_workers": 0})))
