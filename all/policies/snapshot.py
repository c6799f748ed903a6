"""Copies of a user's object or function that remember nothing of each other.

`copy.deepcopy` leaves functions as they are, with their globals and closures. cloudpickle copies those too. Its bytes
never leave this process.
"""

import copyreg
import functools
import io
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import torch

from all.core.random import GENERATORS

_PROTOCOL = 4  # a later one hands over an array's own memory, which the copies would share
# These are no memory. A copied generator would also draw the same numbers in every episode.
_SHARED = (type, ModuleType, CodeType, torch.nn.Parameter)
_COPIED = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset, CellType, MethodType)


def is_users_module(module: object, own_package: str = "") -> bool:
    if type(module) is not ModuleType:
        return False
    package = module.__name__.partition(".")[0]
    top = vars(sys.modules.get(package, module))
    places = top.get("__path__") or [top.get("__file__")]
    is_installed = package in sys.stdlib_module_names or any(_was_installed(place) for place in places if place)
    return package != "all" and (package == own_package or not is_installed)


def pickle_by_value(module: ModuleType, until: ExitStack, own_package: str = "") -> bool:
    """Whether the module is a user's. If so, cloudpickle copies its functions and classes `until` that closes."""
    if not is_users_module(module, own_package):
        return False
    if module.__name__ in sys.modules and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
        cloudpickle.register_pickle_by_value(module)
        until.callback(cloudpickle.unregister_pickle_by_value, module)
    return True


@functools.cache
def _was_installed(place: str) -> bool:
    """Installers leave their records beside a package, also outside site-packages."""
    folder = Path(place).parent
    return "-packages" in place or any(folder.glob("*.dist-info"))


class Snapshot:
    """`uncopied` names the types of what all copies share because it cannot be copied, such as a lock or a socket."""

    def __init__(self, original: object) -> None:
        file = io.BytesIO()
        with ExitStack() as registrations:
            writer = _Writer(file, getattr(original, "__module__", None) or "", registrations)
            writer.dump(original)
        self._bytes, self._shared, self.uncopied = file.getvalue(), writer.shared, writer.uncopied

    def copy(self) -> Any:
        return _Reader(self._bytes, self._shared).load()


class _Writer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, home: str, registrations: ExitStack) -> None:
        super().__init__(file, _PROTOCOL)
        self._package, self._registrations = home.partition(".")[0], registrations
        self.shared: list[object] = []
        self.uncopied: set[str] = set()

    def persistent_id(self, value: object) -> int | None:
        if self._is_copied(value):
            return None
        self.shared.append(value)
        return len(self.shared) - 1

    def _is_copied(self, value: object) -> bool:
        if type(value) in _COPIED:
            return True
        if isinstance(value, _SHARED + GENERATORS) or type(value) in copyreg.dispatch_table:  # such as np.sin
            return False
        if isinstance(value, FunctionType):
            module = sys.modules.get(value.__module__)
            return module is None or pickle_by_value(module, self._registrations, self._package)
        try:
            return not isinstance(value.__reduce_ex__(_PROTOCOL), str)  # text names a global
        except Exception:
            self.uncopied.add(type(value).__name__)
            return False


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, shared: list[object]) -> None:
        super().__init__(io.BytesIO(content))
        self._shared = shared

    def persistent_load(self, index: int) -> object:
        return self._shared[index]
