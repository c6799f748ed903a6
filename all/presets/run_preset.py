"""Every setting of a run, resolved, and the agent that they describe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from all.bodies.max_change import ChangeLimit
from all.bodies.past import Past, ShowPast
from all.core import InputError, Settings, State
from all.core.devices import best_device, require_device
from all.core.items import Items, find_items
from all.core.offsets import Offsets
from all.core.spaces import choices, space_to_json, space_tree, stacked_space
from all.core.tree import tree_map, tree_paths
from all.datasets import Schema
from all.drivers.learner import Learner
from all.environments import VectorEnvironment
from all.environments.protocols import require_kept
from all.environments.settings import AtariSettings, EnvironmentSettings, GameSettings
from all.extensions import Durations, Limits
from all.extensions.horizon import USUAL_DISCOUNT, discount_for
from all.extensions.selection import BUILT_IN_SETTINGS, ExtensionSettings, extensions_for, own_extensions
from all.parts import Kit
from all.parts.cores import CoreSettings
from all.parts.networks import SET_ENCODERS, CriticOnlySettings, NetworkSettings
from all.parts.task import PartSettings, Task, has_images
from all.policies.trained_range import Ends, accepted
from all.presets.bodies import BodySettings
from all.presets.registry import Recipe, action_kind
from all.presets.run_settings import RunSettings

# Compiling takes 10 to 30 s the first time, and a moment from then on.
# It saves about 1 ms an update, and a tenth of that for each action.
UPDATES_THAT_REPAY_COMPILING = 4_000
WORTH_OF_A_LONG_UPDATE = 3  # with a core or with images, compiling takes longer, but saves far more
MOST_THREADS = 8


@dataclass(frozen=True)
class RunPreset:
    """Builds agents. `frame_space` is `observation_space` after the bodies, before stacking. `fires` says whether the
    environment is an Atari game that waits for FIRE.
    """

    name: str
    family: str
    recipe: Recipe
    observation_space: Space
    action_space: Space
    frame_space: Space
    fires: bool
    run: RunSettings
    environment: EnvironmentSettings
    bodies: BodySettings
    parts: PartSettings
    config: Any
    schema: Schema | None = field(default=None, kw_only=True)  # of the log that a saved run learned from
    trained_range: Ends | None = field(default=None, kw_only=True)  # of a loaded policy
    trained_spaces: tuple[Space, Space] | None = field(default=None, kw_only=True)  # of one for other items
    resized_items: Items | None = field(default=None, kw_only=True)  # of that one too, laid out as in training
    time_limit: int | None = field(default=None, kw_only=True)  # of an episode, if one is declared
    sources: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # of the settings that are no plain default
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # on choices that the user did not make

    @property
    def agent_type(self) -> type[Learner]:
        return self.recipe.form_for(self.action_space, self.name)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        groups = (self.run, self.environment, self.bodies, *self.parts)
        values = {name: value for group in groups for name, value in group.values().items()}
        ours = values.keys() - {name for group in BUILT_IN_SETTINGS for name in group.types()}
        return values | {name: value for name, value in self.config.values().items() if name not in ours}

    @property
    def limits(self) -> dict[str, float]:
        return self.parts[Limits.Config].limits

    @property
    def summed_keys(self) -> tuple[str, ...]:
        """Those of `info` that add up over steps, as rewards do."""
        return tuple(filter(None, (*self.limits, self.parts[Durations.Config].duration)))

    @property
    def discount_factor(self) -> float:
        """At the run's start."""
        if self.config.discount_factor is not None:
            return self.config.discount_factor
        return discount_for(self.time_limit) if self.time_limit else USUAL_DISCOUNT

    @property
    def policy_space(self) -> Space:
        """What the policy needs of the observation."""
        return self.parts[CriticOnlySettings].visible(self.observation_space)

    @property
    def offsets(self) -> Offsets:
        return Offsets(self.observation_space, self.environment.observation_offset)

    @property
    def accepted_range(self) -> tuple[np.ndarray, np.ndarray]:
        return accepted(self.observation_space, self.range_of_items, self.offsets, self.policy_space)

    @cached_property
    def items(self) -> Items | None:
        """Those of the environment's own observations that share a network."""
        own = self.parts[NetworkSettings]
        if own.model or self.resized_items:
            return self.resized_items
        seen, whole = (
            find_items(space, self.action_space, only_padded=own.encoder not in SET_ENCODERS)
            for space in (self.policy_space, self.observation_space)
        )
        # The policy's own rows come first, since bodies add to the first.
        return (
            replace(seen, rows=seen.rows | whole.rows)
            if seen and whole and seen.count == whole.count
            else seen or whole
        )

    @property
    def range_of_items(self) -> Ends | None:
        """`trained_range`, in which items that share a network also share their range."""
        ends, rows = self.trained_range and [*self.trained_range], self.items.rows if self.items else {}
        for index, (path, _) in enumerate(tree_paths(space_tree(self.observation_space))):
            if ends and path in rows and (pair := ends[index]):
                ends[index] = [
                    rows[path].spread(np.array(end), widest, len(end)).tolist()
                    for end, widest in zip(pair, (np.min, np.max), strict=True)
                ]
        return ends

    @cached_property
    def past(self) -> Past | None:
        critic_only = self.parts[CriticOnlySettings].critic_only
        return self.bodies.past(self.observation_space, self.action_space, critic_only, self.items)

    @property
    def change_limit(self) -> ChangeLimit | None:
        return self.past.limit if self.past else None

    def in_simulator(self) -> "RunPreset":
        """A simulator's readings need the offsets that a log's had."""
        named = self.schema and self.schema.named_offsets
        return replace(self, environment=replace(self.environment, observation_offset=named)) if named else self

    def in_another(self, env: Any, env_kwargs: dict[str, Any] | None) -> "RunPreset":
        """For playing in `env`. If that is `None`, it is the run's own, and `env_kwargs` go over its arguments, also
        over those that it varies."""
        own, given = self.environment if env is None else EnvironmentSettings(), env_kwargs or {}
        vary = {name: ends for name, ends in (own.vary or {}).items() if name not in given}
        kwargs = {**(own.env_kwargs or {}), **given}
        return replace(self, environment=replace(self.environment, env_kwargs=kwargs or None, vary=vary or None))

    def learner(self) -> Learner:
        """A new agent without its bodies. Its weights and seeds come from torch's global generator."""
        kit = self.kit()
        return self.agent_type(kit.config, kit=kit, compile=self.run.compile == "on", extensions=extensions_for(kit))

    def kit(self) -> Kit:
        adapts = self.config.adapt_discount
        if adapts is None:  # a dataset's values are learned before any episode is seen
            adapts = self.config.discount_factor is None and self.run.dataset is None
        config = replace(self.config, discount_factor=self.discount_factor, adapt_discount=adapts)
        return Kit(self.task(), self.parts, config, self.recipe.parents.get(action_kind(self.action_space)))

    def wrap(self, agent: Any, noops: bool = True) -> Any:
        inner = self.bodies.wrap(agent, self.environment, self.fires, noops, self.action_space, self.summed_keys)
        return self.with_past(inner)

    def with_past(self, agent: Any) -> Any:
        """This body goes outside all others, since they may change actions."""
        return ShowPast(agent, self.past) if self.past else agent

    def task(self) -> Task:
        frames = self.bodies.frame_stack
        return Task(
            stacked_space(self.frame_space, frames),
            self.action_space,
            frames,
            self.environment.n_envs,
            self.run.schedule_steps or self.run.length,
            require_device("cpu" if self.run.device == "auto" else self.run.device),
            self.run.precision == "bfloat16",
            self.run.offline_updates,
            None if self.run.dataset is None else self.run.offline_fraction,
            self.offsets,
            bool(self.bodies.body or getattr(self.environment, "raw_frames", False)),
            self.past,
            self.trained_spaces,
        )

    def check(self) -> None:
        """Refuse settings that cannot work together."""
        kit, kind = self.kit(), action_kind(self.action_space)
        kit.check()
        require_kept(self.hyperparameters)
        if self.bodies.stall_steps and kind != "discrete":
            raise InputError(f"--stall-steps needs discrete actions, and these are {kind}")
        extensions_for(kit)
        if self.offsets and (self.run.dataset is not None or isinstance(self.environment, GameSettings)):
            raise InputError("--observation-offset, given or taken from --init, cannot apply to a dataset or a game")
        for agent in filter(None, (kit.parent, self.agent_type)):
            agent.check(kit)
        read = {name for group in self.recipe.uses(kind) for name in group.types()} | self.config.types().keys()
        unread = {name for group in self.recipe.uses() for name in group.types()} - read
        kit.refuse(unread, f"the actions are {kind}")

    def require_fit(self, environment: VectorEnvironment) -> VectorEnvironment:
        return self.require_spaces(environment, environment.state_space, environment.action_space)

    def require_spaces(self, environment: VectorEnvironment, observations: Space, actions: Space) -> VectorEnvironment:
        """An environment's code may have changed since the run began. Only its observations' bounds are free to."""

        def layout(space: Space) -> Any:
            return tree_map(lambda leaf: (type(leaf), leaf.shape, choices(leaf)), space_tree(space))

        for role, before, now, essence in (
            ("observation", self.observation_space, observations, layout),
            ("action", self.action_space, actions, space_to_json),
        ):
            if essence(before) != essence(now):
                environment.close()
                raise InputError(f"this run's {role} space is {before}, but that of {environment.name} is now {now}")
        return environment

    def with_frame_space(self, first: State | None = None) -> "RunPreset":
        """For when the spaces have been set. `first` is a row from the environment."""
        space = self.bodies.frame_space(self.observation_space, first, self.environment, self.past)
        return replace(self, frame_space=space)

    def with_run(self, **settings: Any) -> "RunPreset":
        return replace(self, run=replace(self.run, **settings))

    def resolved(self) -> "RunPreset":
        """With every `auto` of the run decided. A run records the outcome, so that resuming never decides again."""
        run, task = self.run, self.task()
        self.check()
        n_envs, sees_images = self.environment.n_envs, has_images(task.observation_space, task.frames)
        batch = self.config.minibatch_size or self.config.batch_size(self.config.n_steps * n_envs)
        width = max(self.parts[NetworkSettings].hidden, default=0)
        is_large = sees_images or (width >= 256 and batch >= 128) or batch >= 2_048
        steps = max(run.steps, (run.schedule_steps or 0) - run.offline_updates)  # that it is planned for
        updates = run.offline_updates + self.config.updates_in(steps, n_envs)
        updates *= WORTH_OF_A_LONG_UPDATE if sees_images or self.items or self.parts[CoreSettings].core != "none" else 1
        repays = self.agent_type.capturable and updates + steps / n_envs / 10 >= UPDATES_THAT_REPAY_COMPILING
        device = run.device if run.device != "auto" else best_device() if is_large else "cpu"
        is_atari = isinstance(self.environment, AtariSettings)  # the only images on which bfloat16 has been scored
        automatic = {
            **run.following_length(),
            "device": device,
            "threads": min(torch.get_num_threads(), MOST_THREADS) if is_large else 1,
            "compile": "on" if repays else "off",
            "precision": "bfloat16" if is_atari and _has_bfloat16(device) else "float32",
        }
        automatic = {name: value for name, value in automatic.items() if getattr(run, name) in (None, "auto")}
        return replace(self.with_run(**automatic), sources=dict.fromkeys(automatic, "automatic") | dict(self.sources))


def settings_types(
    recipe: Recipe, agent_type: type[Learner], environment: type[EnvironmentSettings], given: Mapping[str, Any] = {}
) -> list[type[Settings]]:
    """The groups of settings that a preset has. What is `given` may name extensions, which bring their own."""
    extensions = own_extensions(ExtensionSettings.pick(agent_type.Config.defaults() | dict(given)).extension)
    parts = dict.fromkeys([*recipe.uses(), *(each.Config for each in extensions)])
    return [RunSettings, environment, BodySettings, *parts, agent_type.Config]


def picked(groups: list[type[Settings]], values: Mapping[str, Any]) -> list[Any]:
    """The last fields of a preset, from the groups that `settings_types` gave."""
    *others, config = groups
    # A user's agent may have its own `curiosity` or `cost_limit`, which then turns on nothing of ours.
    ours = {name: value for name, value in values.items() if name not in config.types()}
    run, environment, bodies, *parts = settings = [
        each.pick(ours if each in BUILT_IN_SETTINGS else values) for each in others
    ]
    shared = {name: x for each in settings if type(each) not in BUILT_IN_SETTINGS for name, x in each.values().items()}
    return [run, environment, bodies, PartSettings(parts), config.pick({**values, **shared})]


def _has_bfloat16(device: str) -> bool:
    """Elsewhere it is emulated, and slower."""
    abilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
