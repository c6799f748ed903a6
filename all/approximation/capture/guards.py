"""Notes of Python state, which are quick to compare with what it is now. Each has a label, for messages."""

import gc
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_GONE = LookupError, AttributeError, ValueError


class Readings:
    """Values that `read` gave. They are compared before every call, so the loop is left to `map`."""

    def __init__(self, read: Callable[..., object], is_same: Callable[[Any, Any], bool] = operator.eq) -> None:
        self._read, self._is_same = read, is_same
        self._labels: dict[tuple[int, ...], str] = {}
        self._columns: list[list[object]] = []
        self._values: list[object] = []

    def add(self, label: str, *arguments: object) -> Any:
        value, key = self._read(*arguments), tuple(map(id, arguments))
        if key not in self._labels:
            self._labels[key] = label
            self._columns = self._columns or [[] for _ in arguments]
            for column, argument in zip(self._columns, arguments, strict=True):
                column.append(argument)
            self._values.append(value)
        return value

    def change(self) -> str | None:
        try:
            if not self._values or all(map(self._is_same, map(self._read, *self._columns), self._values)):
                return None
        except _GONE:
            pass
        for label, value, *arguments in zip(self._labels.values(), self._values, *self._columns, strict=True):
            with suppress(*_GONE):
                if self._is_same(self._read(*arguments), value):
                    continue
            return label
        return None


class Contents:
    """All that some containers hold. A network has hundreds, mostly empty, and one call lists their contents."""

    def __init__(self) -> None:
        self._labels: dict[int, tuple[str, list[object]]] = {}
        self._containers: list[object] = []
        self._items: list[object] = []

    def add(self, label: str, container: object) -> None:
        if id(container) not in self._labels:
            self._labels[id(container)] = label, gc.get_referents(container)
            self._containers.append(container)
            self._items += gc.get_referents(container)

    def change(self) -> str | None:
        if _are_same(gc.get_referents(*self._containers), self._items):
            return None
        pairs = zip(self._containers, self._labels.values(), strict=True)
        return next(label for container, (label, items) in pairs if not _are_same(gc.get_referents(container), items))


def _are_same(items: list[object], others: list[object]) -> bool:
    return len(items) == len(others) and all(map(operator.is_, items, others))
