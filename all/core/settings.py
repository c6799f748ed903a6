"""Frozen dataclasses whose fields are also flags, config-file keys and keyword arguments."""

import dataclasses
import functools
import json
import math
import numbers
import operator
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, Self

from all.core.errors import InputError, choose

_BOUNDS = {
    "at_least": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "at_most": (operator.le, "at most"),
    "below": (operator.lt, "below"),
}
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def setting(
    default: Any, help: str, *, alone: float | None = None, needs: tuple[str, ...] = (), **bounds: float
) -> Any:
    """A hyperparameter: a dataclass field with its help text, and any of the bounds `at_least`, `above`, `at_most` and
    `below`. `alone` is its value when the flag is given without one. `needs` names a setting that must be on for
    this one to have any effect, and then the values that count, if not all do."""
    metadata = {"help": help, "alone": alone, "bounds": [(*_BOUNDS[kind], limit) for kind, limit in bounds.items()]}
    return dataclasses.field(default=default, metadata=metadata | {"needs": needs})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Converts each field to its annotated type, from text if need be, and checks its bounds."""

    def __post_init__(self) -> None:
        for field in self.described():
            value = getattr(self, field.name)
            if isinstance(value, bool) and field.metadata.get("alone"):
                value = field.metadata["alone"] if value else 0
            value = convert(field.name, self.types()[field.name], value)
            for number in value if isinstance(value, (tuple, list)) else [value]:
                for holds, words, limit in field.metadata.get("bounds", ()):
                    if number is not None and not holds(number, limit):
                        raise InputError(f"{flag(field.name)} must be {words} {limit}, not {number}")
            object.__setattr__(self, field.name, value)

    @classmethod
    @functools.cache
    def types(cls) -> dict[str, Any]:
        hints = typing.get_type_hints(cls)
        return {field.name: hints[field.name] for field in dataclasses.fields(cls)}

    @classmethod
    @functools.cache
    def described(cls) -> list[dataclasses.Field[Any]]:
        """The fields. One that only declares another default has the help and the bounds that it had in a base."""
        fields = {each.name: each for each in dataclasses.fields(cls)}
        for base in cls.__mro__:
            declared = vars(base).get("__dataclass_fields__", {})
            fields |= {
                name: each for name, each in declared.items() if not fields.get(name, each).metadata and each.metadata
            }
        return list(fields.values())

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {each.name: each.default for each in dataclasses.fields(cls) if each.default is not dataclasses.MISSING}

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """An instance from those of `values` that are fields of this class."""
        return cls(**{name: values[name] for name in cls.types() if name in values})

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.types()}


def convert(name: str, kind: Any, value: Any) -> Any:
    """`value` as the annotation `kind`, or an error that names the flag."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if type(None) in arguments and (value is None or (isinstance(value, str) and value.casefold() == "auto")):
            return None
        return convert(name, arguments[0], value)
    if origin is Literal:
        word = {True: "on", False: "off", None: "none"}[value] if isinstance(value, bool | None) else str(value)
        word = {"true": "on", "false": "off"}.get(word.casefold(), word) if "on" in arguments else word
        return choose(flag(name), word, arguments)
    if origin in (tuple, list):
        items = value.split(",") if isinstance(value, str) and arguments[0] is not str else value
        items = items if isinstance(items, (list, tuple)) else [] if items is False else [items]  # from --no-name
        return origin(convert(name, arguments[0], item) for item in items)
    if origin is dict:
        return _json_object(name, value)
    if kind is bool:
        if str(value).casefold() not in _TRUTH:
            raise InputError(f"{flag(name)} must be true or false, not {value!r}")
        return _TRUTH[str(value).casefold()]
    if kind in (int, float):
        return _number(name, kind, value)
    if kind is str and not isinstance(value, str):
        raise InputError(f"{flag(name)} must be text, not {value!r}")
    return value


def _number(name: str, kind: type, value: Any) -> int | float:
    if kind is int and not isinstance(value, bool) and (isinstance(value, numbers.Integral) or str(value).isdecimal()):
        return int(value)
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise InputError(f"{flag(name)} must be {'a whole' if kind is int else 'a finite'} number, not {value!r}")
    return kind(number)


def _json_object(name: str, value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"{flag(name)} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise InputError(f'{flag(name)} must be a JSON object such as {{"g": 9.8}}, not {value!r}')
    return parsed
