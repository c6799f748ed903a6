"""From what a user calls an environment to something that builds it."""

import contextlib
import importlib
import re
import sys
import warnings
from importlib import metadata
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from all.core import InputError
from all.core.errors import choose
from all.core.imports import import_object, import_source, reference_to

ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"
BATCH_ATTRIBUTES = "num_envs", "single_observation_space", "single_action_space"


class IsAGame(InputError):
    """A factory gave a PettingZoo game."""


class IsABatch(InputError):
    """A factory gave a whole batch of environments, `env`. A user sees this only if it happened in a worker."""

    def __init__(self, name: str, env: Any) -> None:
        super().__init__(f"{name} is a batched environment, so --env-workers cannot apply")
        self.env = env


def is_batched(env: Any) -> bool:
    """A Gymnasium vector environment, or an `Env` that steps many copies, as Isaac Lab's and ManiSkill's do."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        return True
    if not (isinstance(env, gymnasium.Env) and all(map(env.has_wrapper_attr, BATCH_ATTRIBUTES))):
        return False
    count, single, _ = map(env.get_wrapper_attr, BATCH_ATTRIBUTES)
    return count > 1 or getattr(env, "observation_space", None) != single  # a wrapper may show a batch of one as one


def batched_attribute(env: Any, name: str) -> Any:
    return env.get_wrapper_attr(name) if isinstance(env, gymnasium.Env) else getattr(env, name)


def spec_of(env: Any) -> EnvSpec | None:
    """EnvPool has another kind of `spec`."""
    return env.spec if isinstance(env.spec, EnvSpec) else None


def is_game(env: Any) -> bool:
    """Whether this is a PettingZoo game, of either kind. Asking does not import PettingZoo."""
    pettingzoo = sys.modules.get("pettingzoo")
    return pettingzoo is not None and isinstance(env, (pettingzoo.AECEnv, pettingzoo.ParallelEnv))


def look_up(name: str) -> tuple[str, Any]:
    """The name spelled so that it works from any directory, and its `EnvSpec`, class or factory."""
    source, _, last = name.rpartition(":")
    if source:
        module = import_source(source)
        ids = _ids()
        if hasattr(module, last) or (last.casefold() not in map(str.casefold, ids) and "-" not in last):
            return str(reference_to(name)), import_object(name)
        spec = ids[choose("environment", last, ids)]
        return str(reference_to(f"{source}:{spec.id}")), spec
    if name.endswith(".py"):
        raise InputError(f"name a class or function in that file, as {name}:Name")
    if name not in gymnasium.registry:
        import ale_py  # noqa: F401  registers the games
    if name.casefold() not in map(str.casefold, _ids()):
        _load_plugins(name)
    ids = _ids()
    try:
        chosen = choose("environment", name, ids)
    except InputError as error:
        hint = f"if a package registers it, write package:{name}"
        raise InputError(f"{error} Or, {hint}" if str(error).endswith("?") else f"{error}; {hint}") from None
    return (chosen if is_game_name(chosen, ids[chosen]) else ids[chosen].id), ids[chosen]


def known_names() -> tuple[list[str], list[str]]:
    """The newest version of each of Gymnasium's own environments, and the Atari games."""
    import ale_py  # noqa: F401  registers the games

    newest = [spec for name, spec in _ids().items() if name == spec.name]
    games = [spec.name for spec in newest if spec.namespace == "ALE"]
    return sorted(spec.id for spec in newest if str(spec.entry_point).startswith("gymnasium.")), sorted(games)


def is_game_name(name: str, spec: Any) -> bool:
    """Whether this is a bare Atari name, such as `Pong`, which says nothing about sticky actions."""
    return getattr(spec, "entry_point", None) == ATARI_ENTRY_POINT and name == spec.name


def require_environment(built: Any, name: str) -> gymnasium.Env:
    if not isinstance(built, gymnasium.Env):
        raise InputError(f"{name} must give a gymnasium.Env, but gave {built!r:.60}")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(built, space, None), gymnasium.Space):
            raise InputError(f"{name} has no {space}")
    return built


def folder_name(name: str) -> str:
    """`name` with only characters that every file system accepts."""
    return re.sub(r"[^A-Za-z0-9._-]+", "_", name).strip("._")[-80:] or "environment"


def _load_plugins(name: str) -> None:
    """Installed suites announce themselves by an entry point. One that is broken must not hide the others."""
    for plugin in metadata.entry_points(group="gymnasium.envs"):
        with contextlib.suppress(Exception):
            importlib.import_module(plugin.module.removesuffix(".__init__"))
            if name not in gymnasium.registry and plugin.attr:
                with warnings.catch_warnings(action="ignore"):  # importing may have registered them already
                    plugin.load()()


def _ids() -> dict[str, EnvSpec]:
    """Every registered id, and every name without its version, which means the newest."""
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    unversioned = {f"{spec.namespace}/{spec.name}" if spec.namespace else spec.name: spec for spec in specs}
    games = {spec.name: spec for spec in specs if spec.namespace == "ALE"}
    return {**unversioned, **games, **gymnasium.registry}
