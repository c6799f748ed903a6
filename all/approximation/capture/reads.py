"""The Python state that a function reads, which its graph would freeze, and whose code it is that runs."""

import datetime
import dis
import gc
import inspect
import logging
import operator
import random
import sys
import time
import types
import weakref
from abc import ABC
from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from itertools import pairwise
from types import CellType, CodeType, FrameType, MemberDescriptorType, ModuleType
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from all.approximation.capture.guards import Contents, Readings
from all.core.imports import is_users

_LIBRARIES = {"all", "torch", "numpy", "gymnasium", "typing_extensions", *sys.stdlib_module_names}
_READERS = "all.", "torch.nn.modules.", "torch.optim."  # the libraries' code that reads a part's attributes
_UNWATCHED = "all.approximation.capture", "torch.nn.modules.module"  # what the latter reads is _IN_A_LAYER
_BOOKKEEPING = {"unsettled_steps", "_layers_found"}  # of `Approximation` and `Inference`; no result depends on them
_IN_A_LAYER = "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"
_FUNCTIONS: tuple[type, ...] = types.FunctionType, types.MethodType, types.BuiltinFunctionType, partial
_FUNCTIONS += property, cached_property, staticmethod, classmethod
_IN_A_FUNCTION = "__self__", "__func__", "__closure__", "__defaults__", "fget", "func", "args", "keywords"
_SOURCES = random.Random, np.random.Generator, np.random.RandomState, Iterator, logging.Logger
_OUTSIDE = {
    id(each) for each in (random, np.random, time, datetime, datetime.datetime, logging, print, breakpoint, open)
}
_CONSTANTS = int, float, str, bytes, type(None), np.generic, torch.dtype, torch.device
_ABSENT = object()


def has_undeclared_code(kind: type) -> bool:
    """Whether a user's class has methods or properties that neither it nor a subclass declares `capturable`."""
    for own in map(vars, _users_classes(kind)):
        if "capturable" in own:
            return not own["capturable"]
        if any(isinstance(value, _FUNCTIONS) and not name.startswith("__annotate") for name, value in own.items()):
            return True
    return False


class _Code(NamedTuple):
    """What a piece of code can reach: these attributes and keys, or every key if it is a user's."""

    names: frozenset[str]
    is_users: bool


class Reads:
    """Before each Python function runs, this follows the names in its code from its arguments, and notes what it finds.

    Objects that the call itself made are left out. `obstacles` says why a graph would not do what the function does.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.obstacles: list[str] = []
        self._given = getattr(function, "__code__", None)  # handing a function over declares it
        self._users_frames: set[FrameType] = set()
        self._users_names: frozenset[str] = frozenset()
        self._lasting: dict[int, tuple[object, str]] = {}  # by id, each with what a message calls it
        self._followed: set[tuple[int, _Code, frozenset[str] | None]] = set()
        self._sizes, self._items = Readings(len), Readings(operator.getitem, operator.is_)
        self._attributes, self._arrays = Readings(getattr, operator.is_), Readings(np.ndarray.tobytes)
        self._addresses, self._contents = Readings(Tensor.data_ptr), Contents()
        self._modes: list[tuple[str, object]] = []
        self._attributes.add("the hooks", RemovableHandle, "next_id")  # it counts every hook that is registered
        self._follow(function, "", _Code(frozenset(), False))

    @property
    def has_users_code(self) -> bool:
        return bool(self._users_names)

    def change(self) -> str | None:
        """Names something that is no longer as it was read."""
        for readings in (self._contents, self._sizes, self._items, self._attributes, self._addresses, self._arrays):
            if label := readings.change():
                return label
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        debugger, was_collecting = sys.gettrace(), gc.isenabled()
        gc.disable()  # or finalizers would pass for the function's code
        sys.settrace(self._on_call)
        try:
            with torch.autograd.set_multithreading_enabled(False):  # a GPU's backward pass has a thread of its own
                yield
        finally:
            sys.settrace(debugger)
            for label, layer in self._modes:  # only now, since a call may switch a mode and put it back
                self._attributes.add(label, layer, "training")
            self._users_frames, self._followed, self._lasting = set(), set(), {}
            if was_collecting:
                gc.enable()

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        is_own = module.partition(".")[0] not in _LIBRARIES and not module.startswith("namedtuple_")
        if module.startswith(_UNWATCHED) or not (is_own or module.startswith(_READERS)):
            return
        names = _names_in(code)
        if is_own:
            if any(each.f_code.co_name == "_find_and_load" for each in _callers(frame)):  # torch imports lazily
                return
            self._require_declared(frame)
            self._users_names |= names  # which it may also use on what other functions give it
        reach = _Code(names | self._users_names, is_own)
        variables = list(frame.f_locals.items())
        for variable, value in self._with_contents(variables) if is_own else variables:
            if id(value) in self._lasting:
                # A library's names are many, and some are those of state that it does not read here.
                first = None if is_own else _attributes_of(code).get(variable, frozenset()) | self._users_names
                self._follow(value, self._lasting[id(value)][1], reach, first)
        for name in code.co_names if is_own else ():
            if name in frame.f_globals:
                self._follow(self._items.add(name, frame.f_globals, name), name, reach)
            elif id(frame.f_builtins.get(name)) in _OUTSIDE:
                self._follow(frame.f_builtins[name], name, reach)
        for name in _imports_in(code) & sys.modules.keys() if is_own else ():
            self._follow(sys.modules[name], name, reach)

    def _with_contents(self, variables: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """An object that the call made, such as a helper, may hold ones that last."""
        seen = set()
        for name, value in variables:
            if id(value) not in self._lasting and id(value) not in seen:
                seen.add(id(value))
                items = getattr(value, "__dict__", ()) if is_users(type(value)) else ()
                items = value if isinstance(value, (dict, list, tuple)) else items
                variables += [(name, item) for item in (items.values() if isinstance(items, dict) else items)]
        return variables

    def _require_declared(self, frame: FrameType) -> None:
        """A part declares its own methods. That covers the functions and other objects that they call."""
        code = frame.f_code
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        is_method = code.co_varnames[:1] == ("self",) and is_users(type(owner))
        if is_method and (isinstance(owner, nn.Module) or _is_part(owner) or hasattr(type(owner), "capturable")):
            is_declared = not has_undeclared_code(type(owner))
        else:
            is_declared = code is self._given or not self._users_frames.isdisjoint(_callers(frame))
        if not is_declared:
            self.obstacles.append(f"it runs {code.co_qualname}, which is in no class that sets capturable = True")
        self._users_frames.add(frame)

    def _follow(self, value: Any, label: str, code: _Code, first: frozenset[str] | None = None) -> None:
        """Of `value`'s own attributes, only those in `first` if it is given."""
        if isinstance(value, _CONSTANTS) or (id(value), code, first) in self._followed:
            return
        if _is_part(value) and "." not in label:
            label = type(value).__name__
        self._followed.add((id(value), code, first))
        self._lasting.setdefault(id(value), (value, label))
        if isinstance(value, _SOURCES) or id(value) in _OUTSIDE:
            self.obstacles.append(f"it uses {label}, which a graph would not do again")
        elif isinstance(value, Tensor):
            self._addresses.add(f"{label}.data", value)
            if "requires_grad" in code.names:
                self._attributes.add(f"{label}.requires_grad", value, "requires_grad")
        elif isinstance(value, np.ndarray):
            self._arrays.add(label, value)
        elif isinstance(value, (dict, list, tuple, deque, set)):
            self._follow_items(value, label, code)
        elif isinstance(value, _FUNCTIONS):
            for name in _IN_A_FUNCTION:
                self._follow(getattr(value, name, None), label, code)
        elif isinstance(value, weakref.ref):
            self._follow(value(), label, code)
        elif isinstance(value, CellType):
            with suppress(ValueError):  # it is empty
                label = label or "a variable"
                self._follow(self._attributes.add(f"a variable of {label}", value, "cell_contents"), label, code)
        elif code.is_users or not isinstance(value, (ModuleType, type)):
            self._follow_attributes(value, label, code, code.names if first is None else first)

    def _follow_items(self, items: Any, label: str, code: _Code) -> None:
        pairs = list(items.items() if isinstance(items, dict) else enumerate(items))
        # A library's code reads only those numbers in a dictionary that it names: not an optimizer's "lr", say.
        read = [
            (key, item)
            for key, item in pairs
            if code.is_users or not isinstance(key, str) or key in code.names or not isinstance(item, _CONSTANTS)
        ]
        if len(read) == len(pairs) and not isinstance(items, tuple):
            self._contents.add(label, items)
        for key, item in read:
            place = f"{label}[{key!r}]" if isinstance(key, (str, int)) else label
            if len(read) < len(pairs):
                self._items.add(place, items, key)
            self._follow(item, place, code)

    def _follow_attributes(self, owner: object, label: str, code: _Code, names: frozenset[str]) -> None:
        if isinstance(owner, nn.Module):
            for members in (vars(owner)[name] for name in _IN_A_LAYER):
                if members or isinstance(owner, Sized):
                    self._contents.add(label, members)
                for name, member in members.items():
                    self._follow(member, f"{label}.{name}", code)
            if "training" in names:
                self._modes.append((f"{label}.training", owner))
        if _is_part(owner) or (code.is_users and hasattr(owner, "__dict__") and not isinstance(owner, ModuleType)):
            self._sizes.add(f"the attributes of {label}", vars(owner))  # one that it looked for may appear
        for kind in _users_classes(type(owner)):
            for name, method in vars(kind).items():
                if isinstance(method, _FUNCTIONS):
                    self._follow(method, f"{kind.__name__}.{name}", code)
        for name in names:
            if (
                name.startswith("__")
                or name in _BOOKKEEPING
                or name in _IN_A_LAYER
                or (name == "training" and isinstance(owner, nn.Module))
            ):
                continue
            value = inspect.getattr_static(owner, name, _ABSENT)
            is_slot = isinstance(value, MemberDescriptorType) and hasattr(owner, name)
            is_own = name in getattr(owner, "__dict__", ()) and not isinstance(owner, type)
            if is_slot or is_own or not (value is _ABSENT or hasattr(value, "__get__")):
                self._follow(self._attributes.add(f"{label}.{name}", owner, name), f"{label}.{name}", code)


@cache
def _names_in(code: CodeType) -> frozenset[str]:
    """With its strings, which may be keys, and the names in its comprehensions and inner functions."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(code.co_names).union([each for each in code.co_consts if isinstance(each, str)], *inner)


@cache
def _imports_in(code: CodeType) -> set[str]:
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"}
    return names | {name.partition(".")[0] for name in names}


@cache
def _attributes_of(code: CodeType) -> dict[str, frozenset[str]]:
    """For each variable, the names that come straight after it and a dot."""
    names: dict[str, frozenset[str]] = {}
    for before, now in pairwise(
        each for each in dis.get_instructions(code) if each.opname not in ("COPY", "EXTENDED_ARG")
    ):
        if now.opname.endswith(("_ATTR", "_METHOD")):
            variable = before.argval[-1] if isinstance(before.argval, tuple) and before.argval else before.argval
            names[variable] = names.get(variable, frozenset()) | {now.argval}
    return names


def _users_classes(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if is_users(each) and each not in (object, ABC, Generic)]


def _is_part(value: object) -> bool:
    return hasattr(type(value), "saved")


def _callers(frame: FrameType) -> Iterator[FrameType]:
    while frame.f_back:
        yield (frame := frame.f_back)
