"""A run folder names code to import. Only one's own runs, and those that one has trusted, may.

The user's data folder has an empty file for each such run, named by a digest of its random id and of the code that it
names. So a run may move and its code may be edited, but a config.json that is edited to name other code asks again.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from all.core import InputError

CODE_SETTINGS = (
    "model",
    "optimizer",
    "critic_optimizer",
    "wrapper",
    "body",
    "log",
    "columns",
    "teacher",
    "eval_env",
    "extension",
)
# Classes of these modules do what their role says. Any callable of a trusted package would not be safe.
_BUILT_IN = {
    "agent": r"all\.agents",
    "env": r"gymnasium\.envs",
    "eval_env": r"gymnasium\.envs",
    "wrapper": r"gymnasium\.wrappers|all\.environments\.wrappers",
    "body": r"all\.bodies",
    "optimizer": r"torch\.optim|all\.optim",
    "critic_optimizer": r"torch\.optim|all\.optim",
}
_trusted_here: set[str] = set()
_log = logging.getLogger("all")


def named_code(record: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each role and reference that would run code from outside this library."""
    values = {"agent": record["agent"], "env": re.sub("(?i)^pettingzoo:", "", record["env"])}
    values |= {role: record["settings"].get(role) for role in CODE_SETTINGS}
    return [
        (role, name)
        for role, value in values.items()
        for name in (value if isinstance(value, (list, tuple)) else [value])
        if isinstance(name, str) and (":" in name or role == "columns") and not _is_built_in(role, name)
    ]


def is_trusted(record: Mapping[str, Any]) -> bool:
    return not named_code(record) or _mark(record).name in _trusted_here or _mark(record).exists()


def vouch_for(record: Mapping[str, Any]) -> None:
    if not is_trusted(record):
        mark = _mark(record)
        try:
            mark.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            mark.touch()
        except OSError as error:
            _trusted_here.add(mark.name)
            _log.warning("Cannot write to %s (%s), so this run will need --trust.", mark.parent, error.strerror)


def refusal(folder: Path, record: Mapping[str, Any], replaced: Collection[str]) -> InputError | None:
    """For a run that is not trusted. The `replaced` roles are passed again, or not needed."""
    code = named_code(record)
    if all(role in replaced for role, _ in code):
        return None
    return InputError(
        f"{folder} was not made by you on this machine, and opening it would run this code: "
        f"{', '.join(f'{role} {name!r}' for role, name in code)}. If you trust it, add --trust (trust=True) once; "
        "or pass those parts yourself"
    )


def _is_built_in(role: str, name: str) -> bool:
    return role in _BUILT_IN and bool(re.fullmatch(rf"({_BUILT_IN[role]})(\.(?!py:)[a-z]\w*)*:[A-Z]\w*", name))


def _mark(record: Mapping[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps([record.get("id"), record.get("folder"), named_code(record)]).encode())
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(home, "all", "trusted", digest.hexdigest())
