"""`--columns`: a TOML file that maps a file's own names, and gives bounds or choices."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from all.core import InputError
from all.core.errors import choose
from all.core.toml import read_toml
from all.datasets.checks import Column
from all.datasets.inference import MOST_CHOICES
from all.datasets.log import Log
from all.datasets.names import NAMES, plain

ROLES = {name: role for role, names in NAMES.items() for name in names}
LIMITS = [f"{kind}_{limit}" for kind in ("observation", "action") for limit in ("low", "high", "choices")]


@dataclass(frozen=True)
class Columns:
    names: dict[str, list[str]] = field(default_factory=dict)  # for each part that the user has named
    limits: dict[str, Any] = field(default_factory=dict)
    words: tuple[str, ...] = ()  # what a table calls the actions 0, 1, ...
    decimal: str | None = None

    def require_no_names(self, kind: str) -> None:
        if self.names:
            raise InputError(f"--columns cannot rename the parts of {kind}; it can give only bounds or choices")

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
        _require_distinct(listed)
        column = Column(log.actions, "actions", replace(log.labels, lengths=log.lengths))
        equal = column.scalars()[:, None] == np.array(listed, np.float32)
        column.refuse(~equal.any(axis=1), f"is not among the action_choices {listed}")
        start = int(listed[0]) if np.array_equal(listed, int(listed[0]) + np.arange(len(listed))) else 0
        space: Space = Discrete(len(listed), start=start)
        return replace(log, actions=equal.argmax(axis=1) + start, spaces=(observations, space))

    def _space(self, kind: str, values: Any) -> Space | None:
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


def _require_distinct(choices: list[Any]) -> None:
    if len(set(choices)) < len(choices):
        raise InputError("action_choices lists a choice twice")


def read_columns(path: Path) -> Columns:
    content = read_toml(path)
    try:
        return _checked(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _checked(content: dict[str, Any]) -> Columns:
    names, limits, words, decimal = {}, {}, (), None
    for written, value in content.items():
        key = plain(written)
        if key not in ROLES:
            key = choose("key", key, [*(known[0] for known in NAMES.values()), *LIMITS, "decimal"])
        is_text = isinstance(value, list) and bool(value) and all(isinstance(name, str) for name in value)
        if key in ROLES:
            if not value or not (is_text or isinstance(value, str)):
                raise InputError(f"{key} must be a column's name, or a list of names, not {value!r:.60}")
            names[ROLES[key]] = value if is_text else [value]
        elif key == "decimal":
            if value not in (".", ","):
                raise InputError(f'decimal must be "." or ",", not {value!r:.60}')
            decimal = value
        elif key == "action_choices" and is_text:
            _require_distinct([word.casefold() for word in value])
            words, limits[key] = tuple(value), len(value)
        elif np.size(cells := np.array(value, object)) and all(type(cell) in (int, float) for cell in cells.flat):
            limits[key] = value
        else:
            raise InputError(f"{key} must be a number, or a list of numbers, not {value!r:.60}")
    for kind in ("observation", "action"):
        given = {key.removeprefix(f"{kind}_") for key in limits if key.startswith(kind)}
        if given not in (set(), {"low", "high"}, {"choices"}):
            raise InputError(f"give both {kind}_low and {kind}_high, or else {kind}_choices alone")
    return Columns(names, limits, words, decimal)
