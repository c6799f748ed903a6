"""`--columns`: a TOML file that maps a dataset's column names, and gives bounds or discrete values."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from all.core import InputError
from all.core.errors import choose
from all.core.toml import read_toml
from all.core.tree import Tree
from all.datasets.inference import MOST_CHOICES
from all.datasets.log import Field, Label, Log
from all.datasets.names import NAMES, REQUIRED, plain
from all.datasets.schema import folded
from all.datasets.validation import Column

ROLES = {name: role for role, names in NAMES.items() for name in names}
LIMITS = [f"{kind}_{limit}" for kind in ("observation", "action") for limit in ("low", "high", "choices")]
CODE = re.compile(r"(.+\.py):([\w.]+)")
OF_TABLES = ("time", "time_format", "max_gap", "missing", "categories", "sheet")
OPTIONS = (*OF_TABLES, "decimal", "encoding", "ignore", "interleaved")


@dataclass(frozen=True)
class Columns:
    names: dict[str, list[str]] = field(default_factory=dict)  # for each role that the user has named
    limits: dict[str, Any] = field(default_factory=dict)
    words: tuple[str, ...] = ()  # what a table calls the actions 0, 1, ...
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    time: list[str] | None = None
    time_format: str | None = None
    max_gap: float | None = None
    interleaved: bool | None = None
    missing: str | None = None
    ignore: list[str] = field(default_factory=list)
    categories: dict[str, list[Label]] = field(default_factory=dict)
    reward: tuple[Path, str] | None = None  # a file, and the function in it

    @property
    def labels(self) -> set[str]:
        """Every word that the user lists as a category or a choice."""
        return {*self.words, *(str(label) for labels in self.categories.values() for label in labels)}

    def require_no_table_keys(self) -> None:
        if keys := [key for key in (*OF_TABLES, "reward") if getattr(self, key)]:
            raise InputError(f"{keys[0]} in --columns applies only to tables, and this is not one")

    def require_no_names(self, kind: str) -> None:
        self.require_no_table_keys()
        if self.names:
            raise InputError(f"--columns cannot rename the arrays of {kind}; it can give only bounds or choices")

    def applied_to(self, log: Log) -> Log:
        """`log` with these bounds and choices in place of its own."""
        observations = self._space("observation", log.observations) or log.spaces[0]
        listed = self.limits.get("action_choices", [])
        if (
            not isinstance(log.actions, np.ndarray)
            or log.actions.shape[1:] not in ((), (1,))
            or np.size(listed) < 2
            or np.ndim(listed) > 1
        ):
            return replace(log, spaces=(observations, self._space("action", log.actions) or log.spaces[1]))
        # For one column, a list holds the choices themselves.
        _require_distinct("action_choices", listed)
        column = Column(log.actions, "actions", replace(log.labels, lengths=log.lengths))
        equal = column.scalars()[:, None] == np.array(listed, np.float32)
        column.refuse(~equal.any(axis=1), f"is not among the action_choices {listed}")
        start = int(listed[0]) if np.array_equal(listed, int(listed[0]) + np.arange(len(listed))) else 0
        space: Space = Discrete(len(listed), start=start)
        labels = () if np.array_equal(listed, start + np.arange(len(listed))) else tuple(listed)
        fields = log.fields[0], (Field(log.fields[1][0].name if log.fields[1] else "", labels),)
        return replace(log, actions=equal.argmax(axis=1) + start, spaces=(observations, space), fields=fields)

    def _space(self, kind: str, values: Tree) -> Space | None:
        limits: list[Any] = [self.limits.get(f"{kind}_{limit}") for limit in ("low", "high", "choices")]
        low, high, counts = limits
        if low is None and counts is None:
            return None
        if not isinstance(values, np.ndarray):
            raise InputError(f"--columns cannot give bounds or choices for a nested {kind}")
        shape = values.shape[1:] or (1,)
        try:
            if counts is None:
                low, high = (np.broadcast_to(np.float32(bound), shape) for bound in (low, high))
            else:
                counts = np.broadcast_to(counts, shape)
        except ValueError:
            raise InputError(f"--columns must give one limit for the {kind}, or a list of shape {shape}") from None
        if counts is None:
            if not (low < high).all():
                raise InputError(f"--columns must give an {kind}_low below {kind}_high")
            return Box(low, high)
        if counts.dtype.kind != "i" or counts.min() < 1 or counts.max() > MOST_CHOICES:
            raise InputError(f"--columns must give {kind}_choices as whole numbers, from 1 up to {MOST_CHOICES:,}")
        return Discrete(counts.item()) if counts.size == 1 else MultiDiscrete(counts)


def _require_distinct(key: str, choices: Sequence[Label]) -> None:
    if len(set(map(folded, choices))) < len(choices):
        raise InputError(f"{key} lists a choice twice")


def read_columns(path: str | os.PathLike[str] | None) -> Columns:
    if path is None:
        return Columns()
    path = Path(path).expanduser()
    content = read_toml(path)
    try:
        return _checked(content, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _checked(content: dict[str, Any], folder: Path) -> Columns:
    names, limits, options = dict[str, list[str]](), dict[str, Any](), dict[str, Any]()
    for written, value in content.items():
        key = plain(written)
        if key not in ROLES:
            key = choose("key", key, [*(known[0] for known in NAMES.values()), *LIMITS, *OPTIONS])
        if ROLES.get(key) == "rewards" and isinstance(value, str) and (code := CODE.fullmatch(value)):
            options["reward"], names["rewards"] = ((folder / Path(code[1]).expanduser()).resolve(), code[2]), []
        elif key in ROLES:
            names[ROLES[key]] = _names(key, value, ROLES[key] in REQUIRED)
        elif key in OPTIONS:
            options[key] = _option(key, value)
        elif key == "action_choices" and value and _is_list(value, str):
            _require_distinct(key, value)
            options["words"], limits[key] = tuple(value), len(value)
        elif np.size(cells := np.array(value, object)) and all(type(cell) in (int, float) for cell in cells.flat):
            limits[key] = value
        else:
            raise InputError(f"{key} must be a number, or a list of numbers, not {value!r:.60}")
    for kind in ("observation", "action"):
        given = {key.removeprefix(f"{kind}_") for key in limits if key.startswith(kind)}
        if given not in (set(), {"low", "high"}, {"choices"}):
            raise InputError(f"give both {kind}_low and {kind}_high, or else {kind}_choices alone")
    return Columns(names, limits, **options)


def _is_list(value: object, *kinds: type) -> bool:
    return isinstance(value, list) and all(type(each) in kinds for each in value)


def _names(key: str, value: Any, is_required: bool = False) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not _is_list(names, str) or not all(names) or (is_required and not names):
        raise InputError(f"{key} must be a column's name, or a list of names, not {value!r:.60}")
    return names


def _option(key: str, value: Any) -> Any:
    if key in ("time", "ignore"):
        return _names(key, value)
    is_text = isinstance(value, str) and bool(value)
    lists = list(value.values()) if isinstance(value, dict) else [None]
    is_right, expected = {
        "decimal": (value in (".", ","), '"." or ","'),
        "missing": (is_text and value.casefold() in ("hold", "cut"), '"hold" or "cut"'),
        "encoding": (is_text and _is_encoding(value), 'the name of one, such as "cp1252"'),
        "sheet": (is_text, "a sheet's name"),
        "time_format": (is_text and "%" in value, 'a pattern such as "%d/%m/%Y %H:%M"'),
        "max_gap": (type(value) in (int, float) and value > 0, "a number above 0, in seconds for dates and times"),
        "interleaved": (isinstance(value, bool), "true or false"),
        "categories": (
            all(each and (_is_list(each, str) or _is_list(each, int, float)) for each in lists),
            'a list for each column, such as { mode = ["idle", "heating"] }',
        ),
    }[key]
    if not is_right:
        raise InputError(f"{key} must be {expected}, not {value!r:.60}")
    for labels in lists if key == "categories" else []:
        _require_distinct(key, labels or [])
    return value.casefold() if key == "missing" else value


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True
