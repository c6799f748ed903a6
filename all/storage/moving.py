"""Finds the files that a run names, after its project has been renamed or copied."""

import os
import re
from pathlib import Path
from typing import Any

from all.storage.trust import CODE_SETTINGS

_PATH_SETTINGS = ("dataset", "columns", "init")


def relocated(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`record["folder"]` is where the run lay when its paths were written."""
    before, now = record.get("folder"), folder.resolve()

    def path(old: str) -> str:
        return str(_found(Path(old), before, now)) if os.path.isabs(old) else old

    def reference(value: Any) -> Any:
        if isinstance(value, list):
            return [reference(item) for item in value]
        parts = isinstance(value, str) and re.fullmatch(r"(pettingzoo:)?(.+\.py)(:[^:]+)", value)
        return (parts[1] or "") + path(parts[2]) + parts[3] if parts else value

    settings = dict(record["settings"])
    for name in settings.keys() & {*CODE_SETTINGS, *_PATH_SETTINGS}:
        is_path = name in _PATH_SETTINGS and isinstance(settings[name], str)
        settings[name] = path(settings[name]) if is_path else reference(settings[name])
    moved = {"agent": reference(record["agent"]), "env": reference(record["env"]), "settings": settings}
    return {**record, **moved, **({"folder": str(now)} if before else {})}


def _found(old: Path, before: Any, now: Path) -> Path:
    """A file that came along with the run wins over one that stayed behind."""
    if isinstance(before, str):
        along = Path(os.path.normpath(now / os.path.relpath(old, before))) if Path(before).drive == old.drive else old
        if along.exists():
            return along
    if old.exists() and (before or old.parent in now.parents):
        return old
    tails = [Path(*old.parts[start:]) for start in range(1, len(old.parts))]
    places = [now, *now.parents, *([] if old.exists() else [Path.cwd()])]
    return next((place / tail for tail in tails for place in places if (place / tail).exists()), old)
