"""From what a user calls a game to batches of it."""

import contextlib
import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from all.core import InputError
from all.core.errors import choose
from all.core.extras import needs_extra
from all.core.imports import import_object, reference_to
from all.core.state import Device
from all.environments.games.seats import Seats
from all.environments.games.tables import is_turn_based
from all.environments.names import is_game
from all.environments.settings import AtariGameSettings, EnvironmentSettings, GameSettings

PREFIX = "pettingzoo:"


class GameSource:
    """`game` is `pettingzoo:ID`, `pettingzoo:file.py:Name`, or a class or factory."""

    def __init__(self, game: Any) -> None:
        if is_game(game):
            raise InputError("a game is played in several copies, so pass its class or a function that builds it")
        name = re.sub(f"(?i)^{PREFIX}", "", game) if isinstance(game, str) else None
        if name is None or ":" in name:
            self._create, reference = import_object(game if name is None else name), reference_to(name or game)
            self.name: str = getattr(self._create, "__name__", "game")
            self.is_registered = self.is_atari = False
        else:
            spec = _look_up(name)
            self._create, reference = partial(_registered, spec), spec.id
            self.name, self.is_registered, self.is_atari = spec.id, True, spec.namespace == "atari"
        self.reference = reference and PREFIX + reference
        self.settings_type = AtariGameSettings if self.is_atari else GameSettings
        self.is_turn_based = False  # known once a game has been built
        self._sizes: dict[str, int] = {}

    def resolve(self, settings: EnvironmentSettings) -> dict[str, Any]:
        """Values for the settings that were left to the game."""
        own = self.settings_type.pick(settings.values())
        players = self._count_players(own)
        resolved: dict[str, Any] = {"n_envs": -(-own.n_envs // players) * players}
        if own.replay_actions == "auto":
            resolved["replay_actions"] = "on"
        if own.eval_opponents == "auto":
            # Such games are mostly zero-sum, so the players' mean against each other would always be 0.
            resolved["eval_opponents"] = "random" if self.is_turn_based or self.is_atari else "self"
        return resolved

    def build(self, settings: EnvironmentSettings, device: Device) -> Seats:
        own = replace(self.settings_type.pick(settings.values()), **self.resolve(settings))
        players = self._count_players(own)
        per_table = 1 if self.is_turn_based or own.opponents == "random" else players
        factories = [partial(_make, self._create, self.name, own)] * (own.n_envs // per_table)
        return Seats(self.name, factories, own, rebuild="multiwalker" in self.name, device=device)

    def _count_players(self, settings: GameSettings) -> int:
        key = repr((settings.env_kwargs, settings.wrapper))
        if key not in self._sizes:
            with contextlib.closing(_make(self._create, self.name, settings)) as game:
                self.is_turn_based = is_turn_based(game)
                self._sizes[key] = len(getattr(game, "possible_agents", ())) or 1
        return self._sizes[key]


def _specs() -> list[Any]:
    """Each game in its parallel form if it has one, the oldest versions first."""
    import pettingzoo

    if find_spec("mpe2"):
        import mpe2  # noqa: F401  registers the particle games
    specs = {**pettingzoo.aec_registry, **pettingzoo.parallel_registry}.values()
    return sorted(specs, key=lambda spec: (spec.namespace or "", spec.name, spec.version or 0))


def _look_up(name: str) -> Any:
    """A game's family and its version may be left out."""
    if not find_spec("pettingzoo"):
        raise InputError(f"{PREFIX}{name} {needs_extra('pettingzoo')}")
    known: dict[str, Any] = {}
    for spec in _specs():
        version = "" if spec.version is None else f"-v{spec.version}"
        families = ["", f"{spec.namespace}/"] if spec.namespace else [""]
        if spec.namespace == "mpe":
            families.append("mpe2/")
        for family in families:
            known |= {family + spec.name: spec, family + spec.name + version: spec}
    return known[choose("game", re.sub(r"_v(\d+)$", r"-v\1", name), known)]


def _registered(spec: Any, **options: Any) -> Any:
    return spec.make(**options)


def _make(create: Any, name: str, settings: GameSettings) -> Any:
    options = settings.own_arguments()
    try:
        if isinstance(settings, AtariGameSettings):
            from all.environments.games.atari import AtariFrames

            game = AtariFrames(create, settings.frame_size, settings.sticky_actions, **options)
        else:
            game = _require_game(create(**options), name)
        for wrapper in settings.wrapper:
            game = _require_game(import_object(wrapper)(game), f"the wrapper {wrapper}")
        if settings.central_critic:
            from all.environments.games.central import WithState

            if is_turn_based(game):
                raise InputError(f"a central critic is for players who move together, and in {name} they take turns")
            game = WithState(game)
    except InputError:
        raise
    except Exception as error:
        lacks_emulator = isinstance(error, ImportError) and error.name == "multi_agent_ale_py"
        cause = f"it {needs_extra('pettingzoo-atari')}" if lacks_emulator else f"{type(error).__name__}: {error}"
        raise InputError(f"cannot build {name}: {cause}") from error
    return game


def _require_game(built: Any, name: str) -> Any:
    if not is_game(built):
        raise InputError(f"{name} must give a pettingzoo.AECEnv or ParallelEnv, but gave {built!r:.60}")
    return built
