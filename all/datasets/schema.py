"""Maps a dataset's column names, labels and units to a policy's inputs and outputs."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium import Space

from all.core import InputError
from all.core.offsets import by_column_name
from all.core.spaces import space_from_json, space_to_json, space_tree
from all.core.tree import Tree, tree_leaves, tree_map
from all.datasets.log import Field, Label, Labels
from all.datasets.names import listed, plain, stem
from all.datasets.validation import fit, shares

TRUTH = {
    **dict.fromkeys(["true", "yes", "t", "y", "on"], 1.0),
    **dict.fromkeys(["false", "no", "f", "n", "off"], 0.0),
}


@dataclass(frozen=True)
class Schema:
    """The dataset columns that make up a policy's observations and actions, in the policy's order.

    `observations` or `actions` is empty if the data had no column names and needed no encoding.
    """

    observation_space: Space
    action_space: Space
    observations: tuple[Field, ...] = ()  # one with labels is one-hot
    actions: tuple[Field, ...] = ()  # one with labels is the label's index
    parts: dict[str, list[str]] = field(default_factory=dict)  # the table's names for its reward, episode and so on
    has_environment: bool = False  # the run also had an ENV, whose units come before the log's

    @property
    def named_offsets(self) -> dict[str, Any]:
        """As `--observation-offset` takes them."""
        if not any(each.offset for each in self.observations):
            return {}
        space: Any = self.observation_space
        return by_column_name((), space, entry_offsets(self.observations))

    def uses_log_names(self, values: Any) -> bool:
        """Whether an observation uses the dataset's names and units, so that the action should too."""
        return not self.has_environment or (self._is_named(values) and set(values.keys()) != self._space_keys)

    def _is_named(self, values: Any) -> bool:
        return bool(self.observations) and all(each.name for each in self.observations) and hasattr(values, "keys")

    @property
    def _space_keys(self) -> set[Any] | None:
        spaces = space_tree(self.observation_space)
        return set(spaces) if isinstance(spaces, dict) else None

    def observation(self, values: Any) -> Tree:
        """The policy's input, from a value or a list of values for each column name. Other names are ignored.

        An array must have the columns in this order and in the dataset's units, with categories one-hot.
        """
        if not self.observations:
            return values
        names = [each.name for each in self.observations]
        if not self._is_named(values):
            offsets = entry_offsets(self.observations)
            if offsets.any() and np.shape(values)[-1:] != offsets.shape:
                raise InputError(f"an observation has {len(offsets)} numbers, not the shape {np.shape(values)}")
            return (np.asarray(values, float) - offsets).astype(np.float32) if offsets.any() else values
        if set(values.keys()) == self._space_keys != set(names):
            return values  # the environment's own dictionary
        columns = [np.asarray(_named(values, name, names)) for name in names]
        if len({column.shape for column in columns}) > 1 or columns[0].ndim > 1:
            raise InputError(f"give one value for each of {', '.join(names)}, or lists of one length")
        parts = zip(self.observations, columns, strict=True)
        flat = np.column_stack([spread(each, encoded(each, column.reshape(-1))) for each, column in parts])
        labels = Labels({"observations": entry_names(self.observations)})
        rows = fit(flat, self.observation_space, "observations", labels)
        return rows if columns[0].ndim else tree_map(lambda leaf: leaf[0], rows)

    def readable(self, values: Any) -> tuple[Any, Any]:
        """Named columns with a stand-in for each cell that `observation` would refuse, and which rows had none."""
        names = [each.name for each in self.observations]
        if not self._is_named(values) or set(values.keys()) == self._space_keys != set(names):
            return values, True
        columns, flags = {}, []
        for each in self.observations:
            cells = np.asarray(_named(values, each.name, names), object)
            numbers = indexes(each.labels, cells.ravel()) if each.labels else [*map(as_number, cells.ravel())]
            flags.append((np.abs(numbers) < np.finfo(np.float32).max).reshape(cells.shape))
            columns[each.name] = np.where(flags[-1], cells, each.labels[0] if each.labels else each.offset)
        return columns, np.all(flags, 0) if len({each.shape for each in flags}) == 1 else True

    def indexed_action(self, action: Any) -> Tree:
        """The inverse of `action`, for a single one."""
        if not any(each.labels for each in self.actions):
            return action
        cells = np.asarray(action, object).reshape(-1, 1)
        if len(cells) != len(self.actions):
            raise InputError(f"an action has {len(self.actions)} values, not {action!r:.60}")
        row = np.column_stack([encoded(each, cell) for each, cell in zip(self.actions, cells, strict=True)])
        labels = Labels({"actions": [each.name for each in self.actions]})
        return tree_map(lambda leaf: leaf[0], fit(row, self.action_space, "actions", labels))

    def action(self, action: Tree) -> Any:
        """A policy's action, or a batch of them, with the dataset's labels in place of indices."""
        if not any(each.labels for each in self.actions):
            return action
        columns = self._action_columns(action)
        if len(columns) == 1:
            return _bare(columns[0])
        if isinstance(action, (tuple, dict)):
            return tuple(map(_bare, columns))
        has_text = any(column.dtype.kind not in "iuf" for column in columns)
        return np.stack([column.astype(object) if has_text else column for column in columns], -1)

    def named_action(self, action: Tree) -> dict[str, Any]:
        """Like `action`, as a dict by column name."""
        if not self.actions or not all(each.name for each in self.actions):
            return {"action": self.action(action)}
        return {each.name: _bare(at) for each, at in zip(self.actions, self._action_columns(action), strict=True)}

    def _action_columns(self, action: Tree) -> list[np.ndarray]:
        columns = columns_from(action, self.action_space, "actions", [each.name for each in self.actions])
        return [decoded(each, column) for each, column in zip(self.actions, columns, strict=True)]

    def to_json(self) -> dict[str, Any]:
        def described(fields: tuple[Field, ...]) -> list[dict[str, Any]]:
            return [{"name": each.name, "labels": list(each.labels), "offset": each.offset} for each in fields]

        return {
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
            "observations": described(self.observations),
            "actions": described(self.actions),
            "parts": self.parts,
            "has_environment": self.has_environment,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        try:
            observations, actions = (
                tuple(Field(str(each["name"]), tuple(each["labels"]), float(each["offset"])) for each in data[side])
                for side in ("observations", "actions")
            )
            spaces = space_from_json(data["observation_space"]), space_from_json(data["action_space"])
            parts = {role: list(names) for role, names in data["parts"].items()}
            return cls(*spaces, observations, actions, parts, bool(data["has_environment"]))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"the record of a log's columns is damaged: {type(error).__name__}: {error}") from error


def folded(label: object) -> str:
    """A label, normalized for comparison."""
    if isinstance(label, (float, np.floating)):
        return str(int(label)) if float(label).is_integer() else str(np.float32(label))
    return " ".join(unicodedata.normalize("NFKC", str(label)).rstrip("\0").casefold().split()).removesuffix(".")


def indexes(labels: Sequence[Label], values: np.ndarray) -> np.ndarray:
    """The place of each value among `labels`, or NaN."""
    places = {folded(label): index for index, label in enumerate(labels)}
    distinct, inverse = (values, slice(None)) if values.dtype == object else np.unique(values, return_inverse=True)
    return np.array([places.get(folded(value), np.nan) for value in distinct], float)[inverse]


def encoded(column: Field, values: np.ndarray, rows: Labels | None = None) -> np.ndarray:
    """A column of the log as numbers: each label's index, or each number minus the offset."""
    if column.labels:
        numbers, problem = indexes(column.labels, values), f"is not among {listed(column.labels)}"
    else:
        numbers = values.astype(float) if values.dtype.kind in "biuf" else np.array(list(map(as_number, values)))
        numbers, problem = numbers - column.offset, "is not a number"
    if np.isnan(numbers).any():
        row = int(np.isnan(numbers).argmax())
        place = f"{rows.row(row)}, " if rows else ""
        raise InputError(f"{place}column {column.name or 'action'}: {values.tolist()[row]!r:.40} {problem}")
    return numbers


def decoded(column: Field, numbers: np.ndarray) -> np.ndarray:
    if column.labels:
        return np.array(column.labels)[numbers.astype(int)]
    return numbers.astype(float) + column.offset if column.offset else numbers


def spread(column: Field, numbers: np.ndarray) -> np.ndarray:
    """An observation's entries for one column: one-hot, if it is categorical."""
    return numbers[:, None] == np.arange(len(column.labels)) if column.labels else numbers


def entry_names(fields: Sequence[Field]) -> list[str]:
    return [each.name for each in fields for _ in range(each.width)]


def entry_offsets(fields: Sequence[Field]) -> np.ndarray:
    return np.repeat([each.offset for each in fields], [each.width for each in fields])


def columns_from(values: Tree, space: Space, role: str, names: list[str]) -> list[np.ndarray]:
    """The table's columns that `fit` laid out as `space`."""
    spaces, columns = space_tree(space), dict[int, np.ndarray]()
    places = shares(len(names), spaces, role, names) or []
    for leaf, part, at in zip(tree_leaves(spaces), tree_leaves(values), places, strict=True):
        part = np.asarray(part)
        flat = part.reshape(*part.shape[: part.ndim - len(leaf.shape)], math.prod(leaf.shape))
        columns |= {place: flat[..., index] for index, place in enumerate(at)}
    return [columns[place] for place in sorted(columns)]


def _named(values: Any, name: str, names: list[str]) -> Any:
    keys = list(values.keys())
    for spelling in (str, plain, stem):
        if found := [key for key in keys if spelling(str(key)) == spelling(name)]:
            return values[found[0]]
    vector, _, entry = name.rpartition("_")
    if entry.isdigit() and vector in keys:  # the table kept it in one cell
        entries = np.array(list(values[vector]))
        if entries.shape[-1] > int(entry):
            return entries[..., int(entry)]
    raise InputError(f"the observation has no {name!r}; it needs {listed(names)}")


def as_number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return TRUTH.get(folded(value), np.nan)


def _bare(values: np.ndarray) -> Any:
    return values if np.ndim(values) else values.item()
