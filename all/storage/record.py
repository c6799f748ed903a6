"""config.json: all that is needed to build a run's agent and environment again."""

import json
import logging
import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.imports import import_object, reference_to
from all.core.padding import with_padding
from all.core.spaces import space_from_json, space_to_json
from all.datasets import Schema
from all.environments.games.tables import Player
from all.environments.settings import settings_type_for
from all.environments.source import Source
from all.presets.registry import recipe_for
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset, picked, settings_types
from all.presets.team import TeamPreset
from all.presets.unknown_settings import require_known
from all.storage.files import FORMAT_VERSION, read_json, require_known_format, write_json
from all.storage.migration import require_buildable, upgraded_record
from all.storage.moving import relocated
from all.storage.trust import is_trusted, named_code, refusal, vouch_for

UNRECORDED = "<cannot be imported>"
OBJECT_SETTINGS = (
    "model",
    "optimizer",
    "critic_optimizer",
    "wrapper",
    "body",
    "env_kwargs",
    "dataset",
    "log",
    "teacher",
    "extension",
    "eval_env",
    "eval_env_kwargs",
)
_PACKAGES = ("all-rl", "torch", "numpy", "gymnasium", "ale-py", "mujoco", "box2d", "pettingzoo")
_log = logging.getLogger("all")


def describe(builder: RunBuilder, preset: RunPreset) -> dict[str, Any]:
    """Classes and functions are recorded by import path."""
    settings: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value for name, value in preset.hyperparameters.items()
    }
    for name in OBJECT_SETTINGS:
        if name.endswith("env_kwargs"):
            settings[name] = recordable(settings[name])
        elif name == "dataset":
            settings[name] = settings[name] if isinstance(settings[name], str | None) else UNRECORDED
        elif isinstance(settings.get(name), list):
            settings[name] = [_reference(item) for item in settings[name]]
        elif settings.get(name) is not None:
            settings[name] = _reference(settings[name])
    return {
        "format_version": FORMAT_VERSION,
        "name": preset.name,
        **dict(zip(("agent", "env"), references(builder), strict=True)),
        **({"env_label": builder.env_label} if builder.env_label else {}),
        **({"auto": f"auto picked {builder.agent}: {builder.reason}"} if builder.reason else {}),
        "preset": preset.family,
        "settings": settings,
        "sources": {name: preset.sources.get(name, "default") for name in settings},
        "observation_space": space_to_json(preset.observation_space),
        "action_space": space_to_json(preset.action_space),
        **(
            {} if preset.frame_space is preset.observation_space else {"frame_space": space_to_json(preset.frame_space)}
        ),
        **(
            {"players": [_player_to_json(player) for player in preset.players]}
            if isinstance(preset, TeamPreset)
            else {}
        ),
        "waits_for_fire": preset.fires,
        "time_limit": preset.time_limit,
        "versions": {package: version for package in _PACKAGES if (version := _version(package))},
    }


def references(builder: RunBuilder) -> tuple[str, str]:
    """To its agent and its environment."""
    return _reference(builder.agent), (builder.source.reference or UNRECORDED) if builder.source else ""


def replaced_settings(record: Mapping[str, Any], preset: RunPreset, given: Collection[str]) -> dict[str, Any]:
    """The `given` plain values of `preset` that differ from recorded ones. Code is compared by what it computes."""
    plain = (record["settings"].keys() - set(OBJECT_SETTINGS) | {"env_kwargs"}) & set(given)
    values = {name: preset.hyperparameters[name] for name in plain if record["settings"].get(name) != UNRECORDED}
    values = {name: recordable(list(x) if isinstance(x, tuple) else x) for name, x in values.items()}
    return {name: x for name, x in values.items() if (x or None) != (record["settings"].get(name) or None)}


def given_settings(record: Mapping[str, Any]) -> list[str]:
    return [name for name, source in record["sources"].items() if source == "given"]


def warn_of_traps(record: dict[str, Any]) -> None:
    """Warn about whatever the run folder will not be able to restore."""
    values = {"agent": record["agent"], **record["settings"]}
    for name in ("agent", "model", "body"):
        if is_unrecorded(values.get(name)):
            _log.warning("The %s cannot be recorded by import path, so `load` will ask for it: pass %s=...", name, name)


def read_record(path: Path) -> dict[str, Any]:
    """With the paths of its code and data as they are now. Call `require_trust` before importing any."""
    return relocated(_stored_record(path), path.parent)


def write_record(path: Path, record: dict[str, Any], is_own: bool) -> None:
    """`is_own` says that the user has named, or trusted, all the code in `record`."""
    if named_code(record) or record["settings"].get("dataset"):
        record = {"id": secrets.token_hex(16), **record, "folder": str(path.parent.resolve())}
    if is_own:
        vouch_for(record)
    write_json(path, record)


def require_trust(path: Path, given: Mapping[str, Any]) -> bool:
    """Refuse a foreign run that names code beyond what is `given`. Returns whether all its code is trusted."""
    stored = _stored_record(path)
    if given.get("trust"):
        vouch_for(stored)
    if is_trusted(stored):
        return True
    if error := refusal(path.parent, relocated(stored, path.parent), given):
        raise error
    return False


def _stored_record(path: Path) -> dict[str, Any]:
    if not path.is_file():
        if path.parent.suffix == ".pt" or path.with_name("preset.pt").exists():
            raise InputError(
                f"{path.parent} holds a pickle, as autonomous-learning-library saves them. It is not opened, since "
                "that would run its code and needs that library's classes; there, save its model's state_dict instead"
            )
        raise InputError(f"{path.parent} is not a run folder: {path.name} is missing")
    record = read_json(path)
    require_known_format(path, record.get("format_version"))
    kinds = {"name": str, "agent": str, "env": str, "preset": str, "settings": dict, "waits_for_fire": bool}
    for key, kind in {**kinds, "observation_space": dict, "action_space": dict}.items():
        if not isinstance(record.get(key), kind):
            raise InputError(f"{path} is damaged: it has no {key!r}")
    return upgraded_record(record)


def restore_preset(record: dict[str, Any], given: Mapping[str, Any]) -> RunPreset:
    """`given` holds settings that replace the recorded ones, and the objects that could not be recorded."""
    require_buildable(record)
    # A checkpoint holds the dataset, so its absence matters only to a run that has none yet.
    # A logger that is absent only gets a warning.
    given = {"dataset": record["settings"].get("dataset"), "log": record["settings"].get("log", ()), **given}
    settings = {name: _supplied(name, value, given) for name, value in record["settings"].items()}
    agent = _supplied("agent", record["agent"], given)
    try:
        spaces: list[Any] = [space_from_json(record[name]) for name in ("observation_space", "action_space")]
        spaces[0] = with_padding(spaces[0], settings.get("max_items", ()), settings.get("max_edges", ()))
        spaces.append(space_from_json(record["frame_space"]) if "frame_space" in record else spaces[0])
        players = [_player_from_json(player) for player in record.get("players", ())]
    except (KeyError, TypeError, ValueError, AssertionError) as error:
        raise InputError(f"config.json is damaged: its spaces cannot be read ({error!r})") from None
    recipe = recipe_for(import_object(agent) if isinstance(agent, str) and ":" in agent else agent, spaces[1])
    agent_type = recipe.form_for(spaces[1], record["name"])
    groups = settings_types(recipe, agent_type, settings_type_for(settings), settings)
    if settings.get("extension") or not record["settings"].get("extension"):  # one that is left out leaves its settings
        require_known(settings, groups, record["name"])
    values = picked(groups, record.get("unrecorded", {}) | settings)
    preset = RunPreset(record["name"], record["preset"], recipe, *[*spaces, record["waits_for_fire"], *values])
    preset = replace(preset, time_limit=record.get("time_limit"), sources=record["sources"])
    preset = replace(preset, schema=Schema.from_json(record["schema"]) if "schema" in record else None)
    return TeamPreset.of(preset, players) if players else preset


def restore_source(record: dict[str, Any], given: Mapping[str, Any]) -> Source:
    env = _supplied("env", record["env"], given)
    if env is None or env == "":
        raise InputError(
            "this run learned from a dataset or in a custom loop, so it has no ENV to act in; "
            "all train AGENT ENV --init DIR starts from it in one, and so does Run(DIR, env=...) in Python"
        )
    return env if isinstance(env, Source) else Source(env)


def _player_to_json(player: Player) -> dict[str, Any]:
    return {"name": player.name, **{role: space_to_json(getattr(player, role)) for role in Player._fields[1:]}}


def _player_from_json(data: dict[str, Any]) -> Player:
    return Player(data["name"], *(space_from_json(data[role]) for role in Player._fields[1:]))


def _supplied(name: str, recorded: Any, given: Mapping[str, Any]) -> Any:
    if name in given:
        return given[name]
    if is_unrecorded(recorded):
        raise InputError(f"this run's {name} could not be recorded in config.json; from Python, pass it as {name}=...")
    return recorded


def is_unrecorded(value: Any) -> bool:
    return value == UNRECORDED or (isinstance(value, list) and UNRECORDED in value)


def recordable(value: Any) -> Any:
    """A tuple would come back from JSON as a list, and a number used as a key as text."""
    try:
        return value if json.loads(json.dumps(value)) == value else UNRECORDED
    except (TypeError, ValueError):
        return UNRECORDED


def _reference(value: Any) -> str:
    return reference_to(value) or UNRECORDED


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
