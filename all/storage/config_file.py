"""`--config`: settings from a TOML file, or from another run's config.json."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.settings import flag
from all.core.toml import read_toml
from all.environments.settings import EnvironmentSettings
from all.extensions.selection import ExtensionSettings
from all.presets.run_settings import RunSettings
from all.storage.files import read_json
from all.storage.record import UNRECORDED, read_record, require_trust


def read_settings(
    file: str | os.PathLike[str], with_subject: bool = False, given: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """Keys may be spelled as flags or as keywords, in any letter case. `preset`, `agent` and `env` may be among them.

    A run's config.json gives the last two only `with_subject`, and must be trusted to name code that is not `given`.
    An older one's `unrecorded` has the settings that came later, as that run would have had them.
    """
    path = Path(file).expanduser()
    if path.suffix.casefold() != ".json":
        return _normalized(read_toml(path), path)
    content = read_json(path)
    if "format_version" not in content:
        return _normalized(content, path)
    require_trust(path, {**given, **({} if with_subject else {"agent": None, "env": None})})
    record = read_record(path)
    settings = {name: value for name, value in record["settings"].items() if UNRECORDED not in str(value)}
    if lost := sorted(record["settings"].keys() - {*settings, *given, "log"}):  # a logger changes no result
        raise InputError(f"{path} could not record its run's {lost[0]}; give {flag(lost[0])}, or {lost[0]}=..., again")
    offline_updates = settings.get("updates", 0) if record["settings"].get("dataset") else 0
    if settings.get("schedule_steps") == settings.get("steps", 0) + offline_updates:
        settings.pop("schedule_steps", None)  # so that it follows a new --steps
    subject = ("agent", "env") if with_subject else ()
    return settings | {name: record[name] for name in ("preset", "unrecorded", *subject) if name in record}


def derived_settings(file: str | os.PathLike[str]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Of a run's config.json: its agent, environment and preset, and the source of each value that nobody gave."""
    path = Path(file).expanduser()
    if path.suffix.casefold() != ".json" or "format_version" not in read_json(path):
        return (), {}
    record = read_record(path)
    usual = RunSettings.defaults() | EnvironmentSettings.defaults() | ExtensionSettings.defaults()
    is_edited = {name: bool(record["settings"].get(name)) and not value for name, value in usual.items()}
    return (record["agent"], record["env"], record["preset"]), {
        name: source
        for name, source in record["sources"].items()
        if source not in ("given", "auto") and not (source == "default" and is_edited.get(name))
    }


def _normalized(content: dict[str, Any], path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in content.items():
        name = key.strip().lstrip("-").replace("-", "_").casefold()
        if name in settings:
            raise InputError(f"{path} sets {name} twice")
        settings[name] = value
    return settings
