"""Every setting of a run, resolved, and the agent that they describe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from gymnasium import Space

from all.core import InputError, Settings
from all.core.devices import best_device, require_device
from all.core.errors import choose
from all.core.offsets import Offsets
from all.core.settings import flag
from all.core.spaces import choices, space_to_json, space_tree, stacked_space
from all.core.tree import tree_map
from all.datasets import Legend
from all.drivers.learner import Learner
from all.environments import VectorEnvironment
from all.environments.settings import AtariSettings, EnvironmentSettings, GameSettings
from all.memory.hindsight import ACHIEVED, DESIRED
from all.parts import Kit
from all.parts.cores import CoreSettings
from all.parts.guidance import GuidanceSettings
from all.parts.networks import NetworkSettings
from all.parts.task import PartSettings, Task, has_images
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
    legend: Legend | None = field(default=None, kw_only=True)  # of the log that a saved run learned from

    @property
    def agent_type(self) -> type[Learner]:
        return self.recipe.form_for(self.action_space, self.name)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        groups = (self.run, self.environment, self.bodies, *self.parts, self.config)
        return {name: value for group in groups for name, value in group.values().items()}

    @property
    def limits(self) -> dict[str, float]:
        own = self.parts[GuidanceSettings]
        return dict(zip(own.cost, own.cost_limit, strict=True))

    @property
    def offsets(self) -> Offsets:
        return Offsets(self.observation_space, self.environment.observation_offset)

    def in_another(self, env: Any, env_kwargs: dict[str, Any] | None) -> "RunPreset":
        """For playing in `env`. If that is `None`, it is the run's own, and `env_kwargs` go over its arguments."""
        own = self.environment.env_kwargs if env is None else None
        return replace(
            self, environment=replace(self.environment, env_kwargs={**(own or {}), **(env_kwargs or {})} or None)
        )

    def learner(self) -> Learner:
        """A new agent without its bodies. Its weights and seeds come from torch's global generator."""
        return self.agent_type(self.config, kit=self.kit(), compile=self.run.compile == "on")

    def kit(self) -> Kit:
        return Kit(self.task(), self.parts, self.config, self.recipe.lenders.get(action_kind(self.action_space)))

    def wrap(self, agent: Any, noops: bool = True) -> Any:
        return self.bodies.wrap(agent, self.environment, self.fires, noops)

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
        )

    def check(self) -> None:
        """Refuse settings that cannot work together."""
        kit, kind = self.kit(), action_kind(self.action_space)
        kit.check()
        guidance = self.parts[GuidanceSettings]
        has_bodies = bool(self.bodies.body) | getattr(self.environment, "raw_frames", False)
        if (guidance.hindsight or guidance.teacher) and has_bodies:
            raise InputError("--hindsight and --teacher need the environment's own observations, so no --body")
        if self.offsets and (self.run.dataset is not None or isinstance(self.environment, GameSettings)):
            raise InputError("--observation-offset, given or taken from --init, cannot apply to a dataset or a game")
        if guidance.hindsight and self.offsets.by_path.keys() & {(ACHIEVED,), (DESIRED,)}:
            raise InputError("--hindsight needs the environment's own goals, so they can have no --observation-offset")
        for agent in filter(None, (kit.lender, self.agent_type)):
            agent.check(kit)
        read = {name for group in self.recipe.uses(kind) for name in group.types()} | self.config.types().keys()
        kit.refuse({name for group in self.parts for name in group.types()} - read, f"the actions are {kind}")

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
        updates = run.offline_updates + self.config.updates_in(run.steps, n_envs)
        updates *= WORTH_OF_A_LONG_UPDATE if sees_images or self.parts[CoreSettings].core != "none" else 1
        repays = self.agent_type.capturable and updates + run.steps / n_envs / 10 >= UPDATES_THAT_REPAY_COMPILING
        device = run.device if run.device != "auto" else best_device() if is_large else "cpu"
        is_atari = isinstance(self.environment, AtariSettings)  # the only images on which bfloat16 has been scored
        automatic = {
            **run.following_length(),
            "device": device,
            "threads": min(torch.get_num_threads(), MOST_THREADS) if is_large else 1,
            "compile": "on" if repays else "off",
            "precision": "bfloat16" if is_atari and _has_bfloat16(device) else "float32",
        }
        return self.with_run(
            **{name: value for name, value in automatic.items() if getattr(run, name) in (None, "auto")}
        )


def settings_types(
    recipe: Recipe, agent_type: type[Learner], environment: type[EnvironmentSettings]
) -> list[type[Settings]]:
    """The groups of settings that a preset has."""
    return [RunSettings, environment, BodySettings, *recipe.uses(), agent_type.Config]


def picked(groups: list[type[Settings]], values: Mapping[str, Any]) -> list[Any]:
    """The last fields of a preset, from the groups that `settings_types` gave."""
    # A user's agent may have its own `curiosity` or `cost_limit`, which then turns on nothing of ours.
    ours = {name: value for name, value in values.items() if name not in groups[-1].types()}
    run, environment, bodies, *parts, config = (
        each.pick(ours if each is GuidanceSettings else values) for each in groups
    )
    return [run, environment, bodies, PartSettings(parts), config]


# Stable-Baselines3's names, where their spelling would suggest none of ours, or a wrong one.
_NAMES_ELSEWHERE = {
    "learning_rate": "lr",
    "gamma": "discount_factor",
    "gae_lambda": "lam",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "clip_range": "clip",
    "max_grad_norm": "clip_grad",
    "learning_starts": "replay_start_size",
    "train_freq": "update_frequency",
    "net_arch": "hidden",
    "total_timesteps": "steps",
}


# Papers use these letters for several things. The first setting that the agent has is the one that its paper means.
_LETTERS = {
    "alpha": ("conservative_weight", "q_weight", "initial_multiplier", "initial_temperature", "priority_exponent"),
    "beta": ("advantage_temperature", "kl_weight", "entropy_weight", "importance_exponent"),
}


def require_known(names: Mapping[str, Any], groups: list[type[Settings]], agent: str) -> None:
    known = {flag(name): name for group in groups for name in group.types()}
    for name in names:
        if name not in known.values():
            if (ours := _NAMES_ELSEWHERE.get(name, "")) in known.values():
                raise InputError(f"{flag(name)} is called {flag(ours)} here")
            if meanings := [flag(each) for each in _LETTERS.get(name, ()) if each in known.values()]:
                note = " (in iql it is 1/β)" * ("--expectile" in known and name == "beta")
                note += " (with --prioritized)" * meanings[0].endswith("exponent")
                raise InputError(f"{agent} has no {flag(name)}; that letter is {meanings[0]}{note}")
            meant = choose(f"setting of {agent}", flag(name), known)
            raise InputError(f"unknown setting of {agent} {name!r}; did you mean {known[meant]!r}?")


def _has_bfloat16(device: str) -> bool:
    """Elsewhere it is emulated, and slower."""
    abilities = torch.cpu.get_capabilities()
    return device == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
