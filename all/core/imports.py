"""Users' own classes and functions, named as `module:Name` or `file.py:Name`."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from all.core.errors import InputError, choose

_FILE_MODULE = "_all_file_"


def import_object(reference: Any) -> Any:
    """What `reference` names. Anything but text is taken to be the object itself."""
    if not isinstance(reference, str):
        return reference
    source, _, names = reference.rpartition(":")
    if not source:
        raise InputError(f"{reference!r} must have the form module:Name or file.py:Name")
    found: Any = import_source(source)
    for name in names.split("."):
        known = [known for known in dir(found) if not known.startswith("__")]
        found = getattr(found, name if hasattr(found, name) else choose(f"name in {source}", name, known))
    return found


def import_source(source: str) -> ModuleType:
    """Import a file, or a module that is installed or in the working directory."""
    try:
        if source.endswith(".py"):
            return _import_file(Path(source).resolve())
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {source}: {type(error).__name__}: {error}") from error


def reference_to(value: Any) -> str | None:
    """A name by which another process, in any directory, can import `value`; `None` if there is none."""
    if isinstance(value, str):
        source, _, name = value.rpartition(":")
        return f"{_portable_source(import_source(source))}:{name}" if source else value
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    name = getattr(value, "__qualname__", "<")
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if module is None or found != value:  # a lambda, a local class or a bound method
        return None
    if module.__name__ == "__main__" and not _guards_main(module):
        return None
    return f"{_portable_source(module)}:{name}"


def is_users(kind: Any) -> bool:
    return kind.__module__.partition(".")[0] not in ("all", "torch")


def imported_files() -> list[ModuleType]:
    """The modules made from `file.py` references. Another process cannot import them by name."""
    return [module for name, module in sys.modules.items() if name.startswith(_FILE_MODULE)]


def _guards_main(script: ModuleType) -> bool:
    """Importing a script with no `__main__` guard would start its training again."""
    path = Path(getattr(script, "__file__", ""))
    return path.suffix == ".py" and b"__main__" in path.read_bytes()


def _portable_source(module: ModuleType) -> str:
    file = getattr(module, "__file__", None) or ""
    is_loose_file = not module.__package__ and file.endswith(".py") and "site-packages" not in file
    return str(Path(file).resolve()) if is_loose_file else getattr(module.__spec__, "name", module.__name__)


def _import_file(path: Path) -> ModuleType:
    name = _FILE_MODULE + hashlib.sha1(bytes(path)).hexdigest()[:12]
    for known in (name, path.stem, "__main__"):
        file = getattr(sys.modules.get(known), "__file__", None)
        if file and Path(file).resolve() == path:
            return sys.modules[known]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the file's own imports
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
