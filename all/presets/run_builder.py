"""From an agent, an environment and the user's choices to a `RunPreset`."""

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from all.agents import ReplayAgent
from all.core import InputError, State
from all.core.errors import choose
from all.core.imports import import_object
from all.core.random import forked_random
from all.core.settings import convert, flag
from all.drivers.learner import Learner
from all.environments import GymEnvironment, VectorEnvironment
from all.environments.copies import Copies
from all.environments.games.seats import Seats
from all.environments.goals import judges_goals
from all.environments.source import EnvironmentSettings, Source
from all.parts.cores import CoreSettings
from all.parts.guidance import has_goals
from all.parts.task import example_observation
from all.presets.auto import AUTO, pick
from all.presets.bodies import BodySettings
from all.presets.families import GENERAL, choose_family, numbers_for
from all.presets.probing import find_offsets
from all.presets.registry import RECIPES, Recipe, recipe_for
from all.presets.run_preset import RunPreset, picked, require_known, settings_types
from all.presets.run_settings import EVALUATION_EPISODES, LONGEST_EPISODE, RunSettings
from all.presets.team import TeamPreset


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
    defaults: Mapping[str, Any] = field(default_factory=dict)  # over the table's, where the agent has such settings
    optional: frozenset[str] = frozenset()  # `settings` to leave out, and not refuse, where the agent has none such
    env_label: str | None = None
    own_loop: bool = False  # the user steps the environment

    @staticmethod
    def of(agent: Any) -> "RunBuilder":
        """For a name, a `module:Name` reference, an agent's class, or a builder."""
        if isinstance(agent, str):
            agent = import_object(agent) if ":" in agent else choose("agent", agent, [*RECIPES, AUTO])
        return agent if isinstance(agent, RunBuilder) else RunBuilder(agent)

    @property
    def recipe(self) -> Recipe:
        """Until the spaces are known, `auto` has the settings of what it picks for one choice."""
        return recipe_for(self.picked((Box(0, 1), Discrete(2))).agent)

    def picked(self, spaces: tuple[Space, Space]) -> "RunBuilder":
        """With `auto` replaced by the agent that it stands for. That is what a run records."""
        if self.agent != AUTO:
            return self
        agent, _, numbers = pick(spaces, self.settings, self.source is not None)
        return replace(self, agent=agent, label=self.title, defaults={**numbers, **self.defaults})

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
        """Precedence: the agent's own defaults, the family's table, then `hyperparameters`.

        With no environment, `spaces` are those of the observations and of the actions.
        """
        source, chosen, can_relabel, one = self.source, dict(self.settings), False, None
        if source:
            # The spaces choose the table, and the table may shape the observations, as a frame size does.
            with forked_random(0), _one_copy(source, chosen) as one:
                spaces = one.state_space, one.action_space
                if isinstance(one, Copies):
                    can_relabel = has_goals(one.state_space) and judges_goals(one.first)
                    chosen |= _count_copies(source, one, chosen)
                if self._chooses_offsets(source) and (offsets := find_offsets(one, not source.is_ready_made)):
                    chosen["observation_offset"] = offsets
        if spaces is None:
            raise InputError("a preset needs an environment: call env(...) before build()")
        players = one.players if isinstance(one, Seats) else None
        return self.picked(spaces)._preset(spaces, chosen, can_relabel, players)

    def _chooses_offsets(self, source: Source) -> bool:
        """Only where nothing but our own scaler reads observations, and nothing learned has fixed their meaning."""
        given = self.settings
        is_settled = given.get("dataset") is not None or given.get("init")
        is_settled = is_settled or EnvironmentSettings.pick(given).observation_offset is not None
        is_read = not isinstance(self.agent, str) or given.get("model") or given.get("body")
        is_scaled = given.get("observation_scaler", "adaptive") == "adaptive"
        return (
            is_scaled and choose_family(self.family, source) == GENERAL and not (is_settled or is_read or source.game)
        )

    def _preset(
        self, spaces: tuple[Space, Space], chosen: dict[str, Any], can_relabel: bool, players: Any
    ) -> RunPreset:
        source, (observation_space, action_space) = self.source, spaces
        recipe = recipe_for(self.agent, action_space)
        agent_type = recipe.form_for(action_space, self.title)
        family = choose_family(self.family, source)
        groups = settings_types(recipe, agent_type, source.settings_type if source else EnvironmentSettings)
        known = {name for group in groups for name in group.types()}
        chosen = {name: value for name, value in chosen.items() if name in known or name not in self.optional}
        bodies = BodySettings.pick(chosen)
        can_relabel &= CoreSettings.pick(chosen).core == "none" and bodies.frame_stack == 1 and not bodies.body
        values = numbers_for(recipe, family, spaces, source, {**self.defaults, **chosen}, can_relabel) | dict(
            self.defaults
        )
        if recipe.lenders:  # a user's captured update may read γ from its config, and would freeze it
            values["adapt_discount"] = False
        require_known(chosen, groups, self.title)
        values |= _support(values, chosen) | _implied(chosen, issubclass(agent_type, ReplayAgent)) | chosen
        values |= _measured(values)
        values |= self._fixed_by_environment(source, values) if source else {"eval_episodes": 0}
        if self.own_loop:
            values |= self._for_copies(EnvironmentSettings.pick(chosen).n_envs, values)
        settings = picked(groups, values)
        frame_space, (_, environment, bodies, *_) = observation_space, settings
        self._require_something_to_learn_from(settings[0], agent_type)
        if source and (source.is_atari or bodies.body):
            with forked_random(0), _one_copy(source, values) as one:
                observation_space = frame_space = one.state_space
                if not source.game and (bodies.body or environment.raw_frames):
                    frame_space = bodies.frame_space(observation_space, one.reset(0), environment)
        if (not source or source.game) and bodies.body:
            first = State.array([State({"observation": example_observation(observation_space)})])
            frame_space = bodies.frame_space(observation_space, first, environment)
        fires = bool(source and values.get("raw_frames") and source.waits_for_fire())
        preset = RunPreset(self.title, family, recipe, observation_space, action_space, frame_space, fires, *settings)
        if players and not environment.share_policy:
            preset = TeamPreset.of(preset, players)
        return preset.resolved()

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
        if run.estimate_updates and not run.holdout:
            raise InputError("--estimate-updates needs --holdout")
        if not run.length:
            raise InputError(f"{'--steps' if run.dataset is None else '--updates'} must be at least 1, not 0")
        if run.steps and not (self.source or self.own_loop):
            raise InputError("--steps needs an ENV to take them in; --updates sets how long to learn from a dataset")

    def _fixed_by_environment(self, source: Source, values: dict[str, Any]) -> dict[str, Any]:
        settings = source.settings_type.pick(values)
        fixed = source.resolve(settings)
        if source.is_quick:
            usual = {"eval_episodes": EVALUATION_EPISODES, "eval_max_steps": LONGEST_EPISODE}
            fixed |= {name: value for name, value in usual.items() if values.get(name) is None}
        if source.is_ready_made:
            if "n_envs" in self.settings and settings.n_envs != fixed["n_envs"]:
                raise InputError(f"n_envs is {settings.n_envs}, but {fixed['n_envs']} exist, and no more can be built")
            if "eval_every" not in self.settings:
                fixed["eval_every"] = RunSettings.pick(values).length  # each evaluation ends the training's episodes
            fixed |= self._for_copies(fixed["n_envs"], values)
        return fixed

    def _for_copies(self, n_envs: int, values: dict[str, Any]) -> dict[str, Any]:
        """With other than the table's number of environments, a rollout still has as many rows as planned."""
        if "n_steps" in self.settings or "epochs" not in values or values["n_steps"] == 1:
            return {"n_envs": n_envs}
        rows = values["n_steps"] * EnvironmentSettings.pick(values).n_envs
        return {"n_envs": n_envs, "n_steps": max(1, rows // n_envs)}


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


def _implied(chosen: Mapping[str, Any], replays: bool) -> dict[str, Any]:
    """What the user's choices mean for settings that they left alone."""
    implied: dict[str, Any] = {}
    if "minibatches" in chosen:
        implied["minibatch_size"] = None
    if "normalize_advantages" in chosen:
        implied["advantage_rollouts"] = 0
    if "discount_factor" in chosen or chosen.get("dataset") is not None:
        implied["adapt_discount"] = False
    if chosen.get("cost") and "n_steps" not in chosen and replays:
        implied["n_steps"] = 1
    if chosen.get("dataset") is not None:
        implied |= {"steps": 0, "replay_start_size": 0, "random_start": False}
    run = RunSettings.pick(chosen)
    if run.eval_every == 0:
        implied["eval_episodes"] = 0
    return implied


def _support(defaults: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, float]:
    """A default support for the adaptive scaler's returns follows the factor on them."""
    values = {**defaults, **chosen}
    if not defaults.get("reward_scaler") == values.get("reward_scaler") == "adaptive":
        return {}
    scale = Learner.Config.pick(values).reward_scale
    return {end: scale * defaults[end] for end in ("v_min", "v_max") if end in defaults}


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
