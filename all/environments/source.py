"""Builds batches of an environment, however it was given: by name, as a factory, or ready-made."""

import weakref
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from all.core import InputError
from all.core.extras import needs_extra
from all.core.imports import import_object, reference_to
from all.core.offsets import Offsets
from all.core.state import Device
from all.environments import atari
from all.environments.adapter import GymVectorEnvironment
from all.environments.copies import Copies
from all.environments.games.seats import Seats
from all.environments.games.source import PREFIX, GameSource
from all.environments.names import (
    ATARI_ENTRY_POINT,
    IsABatch,
    IsAGame,
    batched_attribute,
    is_batched,
    is_game,
    is_game_name,
    look_up,
    require_environment,
    spec_of,
)
from all.environments.protocols import PROTOCOLS
from all.environments.settings import AtariSettings, EnvironmentSettings
from all.environments.varied import Varied, whole_arguments
from all.environments.vector import VectorEnvironment


class Source:
    """`env` is a name, a class or factory, one Gymnasium environment, or a Gymnasium vector environment.

    For a PettingZoo game, the work is done by `game`.
    """

    def __init__(self, env: Any) -> None:
        self.reference: str | None = None  # how another process can build it
        self.game: GameSource | None = None
        self.sizing_steps = 0  # played to find how much room its sets need
        self._only: gymnasium.Env | None = None
        self._applied: dict[str, Any] = {}  # the settings with which a factory or an id made the whole batch, once
        self.settings_type: type[EnvironmentSettings]
        if is_game(env) or (isinstance(env, str) and env.casefold().startswith(PREFIX)):
            self._become_game(env)
            return
        if isinstance(env, str):
            self.reference, env = look_up(env)
        elif callable(env):
            self.reference = reference_to(env)
        self.given = env
        self.is_ready_made = isinstance(env, (gymnasium.Env, VectorEnv))
        if not (self.is_ready_made or isinstance(env, EnvSpec) or callable(env)):
            raise InputError(f"an environment must be a name, a factory or a Gymnasium environment, not {env!r:.60}")
        spec = env if isinstance(env, EnvSpec) else spec_of(env) if self.is_ready_made else None
        self.name: str = spec.id if spec else getattr(env, "__name__", type(getattr(env, "unwrapped", env)).__name__)
        self.entry_point = spec.entry_point if spec and isinstance(spec.entry_point, str) else ""
        self.time_limit: int | None = spec.max_episode_steps if spec else None
        self.is_atari = self.entry_point == ATARI_ENTRY_POINT and not self.is_ready_made
        self.settings_type = AtariSettings if self.is_atari else EnvironmentSettings
        self._is_bare_game = self.is_atari and is_game_name(str(self.reference), spec)
        if self._is_bare_game:
            self.name = str(self.reference)

    @property
    def is_quick(self) -> bool:
        """Whether this is known to step quickly, in episodes that end."""
        if self.game:
            return self.game.is_registered
        return self.entry_point == ATARI_ENTRY_POINT or (
            self.entry_point.startswith("gymnasium.") and bool(self.time_limit)
        )

    def resolve(self, settings: EnvironmentSettings) -> dict[str, Any]:
        """Values for the settings that were left to the environment."""
        if self.game:
            return self.game.resolve(settings)
        resolved: dict[str, Any] = {}
        if self.is_ready_made:
            resolved["n_envs"] = batched_attribute(self.given, "num_envs") if is_batched(self.given) else 1
        if settings.replay_actions == "auto":
            resolved["replay_actions"] = "on"
        if isinstance(settings, AtariSettings) and settings.sticky_actions is None:
            own = 0.0 if self._is_bare_game else self.given.kwargs["repeat_action_probability"]
            resolved["sticky_actions"] = (settings.env_kwargs or {}).get("repeat_action_probability", own)
        return resolved

    def waits_for_fire(self) -> bool:
        """Whether this Atari game's action 1 is FIRE."""
        if self.game:
            raise InputError(f"{self.name} gives no raw frames; choose the preset atari or fast")
        meanings = atari.raw_game(self.given.kwargs["game"]).get_action_meanings()  # type: ignore[attr-defined]
        return len(meanings) > 2 and meanings[1] == "FIRE"

    def one_of(self, batch: VectorEnvironment, settings: EnvironmentSettings) -> AbstractContextManager[gymnasium.Env]:
        """A Gymnasium environment like those of `batch`, in this process."""
        if not isinstance(batch, Copies):
            raise InputError(f"{self.name} gives no access to its single environments; pass a factory of one")
        return closing(_make(self.given, self.name, settings)) if batch.background_threads else nullcontext(batch.first)

    @property
    def has_single_copy(self) -> bool:
        return self._only is not None

    def keep_only(self, env: gymnasium.Env) -> None:
        """From here on, build no other. It is closed when nothing needs it."""
        self._only, self.is_ready_made = env, True
        weakref.finalize(self, env.close)

    def refuses_a_second(self, settings: EnvironmentSettings) -> bool:
        """Whether building another fails while one exists, as where there is one licence or one device."""
        try:
            _make(self.given, self.name, settings).close()
        except (Exception, SystemExit):
            return True
        return False

    def build_for_rendering(self, settings: EnvironmentSettings) -> Copies | Seats:
        """One environment, in this process, that can draw itself. For Atari, that takes the emulator's raw frames."""
        kwargs = (
            settings.env_kwargs if self.is_ready_made else {**(settings.env_kwargs or {}), "render_mode": "rgb_array"}
        )
        environment = self.build(replace(settings, n_envs=1, env_workers=0, env_kwargs=kwargs, replay_actions="off"))
        if not isinstance(environment, Copies | Seats):
            raise InputError(f"{self.name} cannot be rendered; pass a factory that takes render_mode")
        return environment

    def build(self, settings: EnvironmentSettings, device: Device = "cpu") -> VectorEnvironment:
        environment = self._build(settings, device)
        if isinstance(environment, Copies):
            environment.has_common_seeds = settings.common_seeds
            environment.hold_sets(settings.max_items, settings.max_edges)
            is_bare = isinstance(self.given, EnvSpec) and not (self.given.additional_wrappers or settings.wrapper)
            environment.is_quick = self.entry_point.startswith(("gymnasium.", "ale_py."))
            environment.is_known = environment.is_quick and is_bare
        if settings.observation_offset and not self.game:
            environment.reader.subtract(Offsets(environment.state_space, settings.observation_offset))
        return environment

    def _build(self, settings: EnvironmentSettings, device: Device) -> VectorEnvironment:
        if settings.vary and (self.game or self.is_atari or (self.is_ready_made and not self._only)):
            raise InputError(f"--vary builds a simulator anew, so it needs a factory of single ones, not {self.name}")
        if self.game:
            return self.game.build(settings, device)
        settings = replace(settings, **self.resolve(settings))
        options: dict[str, Any] = {"device": device, "replay_actions": settings.replay_actions == "on"}
        try:
            if settings.single_copy and not self.is_ready_made:
                self.keep_only(_make(self.given, self.name, settings))
            if self._only:
                return Copies(self.name, [lambda: self._only], borrowed=True, **options)  # type: ignore[list-item, return-value]
            if self.is_ready_made:
                return self._adapt(settings, options)
            if isinstance(settings, AtariSettings):
                return self._build_atari(settings, options)
            rebuild = ".box2d." in self.entry_point  # a used BipedalWalker differs from a new one, whatever the seed
            factory = partial(_make, self.given, self.name, settings)
            return Copies(
                self.name, [factory] * settings.n_envs, workers=settings.env_workers, rebuild=rebuild, **options
            )
        except IsAGame:  # only calling a factory shows what it makes
            self._become_game(self.reference or self.given)
            return self._build(settings, device)
        except IsABatch as made:
            self._applied = {"env_kwargs": settings.env_kwargs}
            if isinstance(self.given, EnvSpec) and not _has_plain_time_limit(made.env):  # ManiSkill swaps in its own
                self._applied["max_episode_steps"] = settings.max_episode_steps
            self.given, self.is_ready_made = made.env, True
            weakref.finalize(self, self.given.close)
            return self._build(settings, device)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot build {self.name}: {self._explain(error)}") from error

    def _become_game(self, env: Any) -> None:
        self.given, self.game = env, (game := GameSource(env))
        self.name, self.reference, self.settings_type = game.name, game.reference, game.settings_type
        self.is_atari, self.is_ready_made, self.entry_point = game.is_atari, False, ""
        self.time_limit = None

    def _adapt(self, settings: EnvironmentSettings, options: dict[str, Any]) -> VectorEnvironment:
        is_vector = is_batched(self.given)
        unusable = ["env_kwargs", "env_workers"]
        if is_vector:
            unusable += ["max_episode_steps", "wrapper"]
        for name in unusable:
            if getattr(settings, name) and getattr(settings, name) != self._applied.get(name):
                what = "a batched environment" if is_vector else "an environment"
                raise InputError(f"{name} cannot apply to {what} that is already built; pass a factory of single ones")
        if is_vector:
            return GymVectorEnvironment(self.given, self.name, **options)
        return Copies(self.name, [partial(_make, lambda: self.given, self.name, settings)], borrowed=True, **options)

    def _build_atari(self, settings: AtariSettings, options: dict[str, Any]) -> VectorEnvironment:
        game = self.given.kwargs["game"]
        protocol = PROTOCOLS[settings.protocol]
        kwargs = protocol.arguments(settings.raw_frames) | (settings.env_kwargs or {})
        kwargs["repeat_action_probability"] = settings.sticky_actions
        limit = settings.max_episode_steps
        if settings.raw_frames:
            create, limit = partial(atari.raw_game, game), limit and limit * protocol.frameskip
        elif settings.wrapper or settings.env_workers or limit:
            create = partial(atari.AtariGame, game, frame_size=settings.frame_size)  # type: ignore[assignment]
        else:
            games = atari.emulators(game, settings.n_envs, settings.frame_size, **kwargs)
            return atari.AtariGames(self.name, games, **options)
        factory = partial(_make, create, self.name, replace(settings, env_kwargs=kwargs, max_episode_steps=limit))
        copies = Copies(self.name, [factory] * settings.n_envs, workers=settings.env_workers, **options)
        copies.reseed_every = atari.RESEED_EVERY * (protocol.frameskip if settings.raw_frames else 1)
        return copies

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, (ImportError, gymnasium.error.DependencyNotInstalled)):
            for extra in ("box2d", "mujoco"):
                if f".{extra}." in self.entry_point:
                    return f"it {needs_extra(extra)}"
        return f"{type(error).__name__}: {str(error).split(' was raised from')[0]}"


def _make(given: Any, name: str, settings: EnvironmentSettings) -> gymnasium.Env:
    kwargs, limit = settings.own_arguments(), settings.max_episode_steps
    if settings.vary:

        def build(**draws: float) -> gymnasium.Env:
            return _make(given, name, replace(settings, env_kwargs=kwargs | draws, vary=None))

        return Varied(build, settings.vary, whole_arguments(given, kwargs, settings.vary))
    if isinstance(given, EnvSpec):
        # Our own checks cover every step; Gymnasium's cover the first, with warnings.
        unchecked = replace(given, order_enforce=False, disable_env_checker=True)
        env = gymnasium.make(unchecked, **{"max_episode_steps": limit, **kwargs})
    else:
        env = given(**kwargs)
        if is_game(env):
            env.close()
            raise IsAGame(f"{name} gives a PettingZoo game")
        if not is_batched(env):
            env = require_environment(env, name)
            env = TimeLimit(env, limit) if limit else env
    for wrapper in () if isinstance(env, VectorEnv) else settings.wrapper:  # one may show a batch of one as one
        env = import_object(wrapper)(env)
        env = env if is_batched(env) else require_environment(env, f"the wrapper {wrapper}")
    if is_batched(env):
        raise IsABatch(name, env)
    return env


def _has_plain_time_limit(env: gymnasium.Env) -> bool:
    """Gymnasium's, which counts for a whole batch as for one."""
    return isinstance(env, gymnasium.Wrapper) and (isinstance(env, TimeLimit) or _has_plain_time_limit(env.env))
