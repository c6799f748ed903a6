"""Validates a file's values, and names the first bad one by its row and column."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from all.core import InputError
from all.core.offsets import Offsets
from all.core.spaces import choices, lowest, space_tree, tensor_dtype
from all.core.tree import Tree, path_name, tree_leaves, tree_like, tree_paths
from all.datasets.log import Labels
from all.datasets.names import columns_of

ROUNDING = 1e-5  # how far past a bound, relative to its size, an action may have been rounded


@dataclass(frozen=True)
class Column:
    """One array of a file."""

    values: np.ndarray
    role: str
    labels: Labels
    path: tuple[str | int, ...] = ()
    places: Sequence[int] | None = None  # of its elements, in a wider array that it was cut from

    @property
    def name(self) -> str:
        return self.labels.column(self.role, self.path)

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """`bad` has a flag for each value."""
        if bad.any():
            row, *element = (int(index) for index in np.unravel_index(bad.argmax(), self.values.shape))
            value = str(self.values[(row, *element)]).removesuffix(".0")
            place = tuple(element) if self.places is None else (self.places[element[0]],)
            column = self.labels.column(self.role, self.path, place)
            raise InputError(f"{self.labels.row(row)}, column {column}: {value} {problem}")

    def numbers(self) -> np.ndarray:
        """The values, all finite, with floats as float32."""
        if self.values.dtype.kind not in "biuf":
            raise InputError(f"column {self.name} must hold numbers, not {self.values.dtype}")
        if self.values.dtype.kind != "f":
            return self.values
        with np.errstate(over="ignore"):
            values = self.values.astype(np.float32, copy=False)
        self.refuse(~np.isfinite(values), "is not a finite 32-bit number")
        return values

    def scalars(self) -> np.ndarray:
        if math.prod(self.values.shape[1:]) != 1:
            raise InputError(f"column {self.name} must hold one number a row, but has shape {self.values.shape}")
        return self.numbers().reshape(-1)

    def flags(self) -> np.ndarray:
        values = self.scalars()
        self.refuse((values != 0) & (values != 1), "is neither true (1) nor false (0)")
        return values != 0

    def fit(self, space: Any, offsets: np.ndarray | None = None) -> np.ndarray:
        """The values in the shape and dtype that a `State` has for this leaf space."""
        shape, dtype = self.values.shape[1:], tensor_dtype(space)
        is_flat = shape == (math.prod(space.shape),)
        if not is_flat and _squeezed(shape) != _squeezed(space.shape):
            raise InputError(f"{self.name}: each row has shape {shape}, but {_brief(space)} needs {space.shape}")
        values = self.numbers().reshape(-1, *space.shape)
        if offsets is not None:
            return (self.values.reshape(values.shape) - offsets).astype(dtype)
        if dtype.kind != "f" and values.dtype != dtype:
            values = self.values.reshape(values.shape)  # float32 would round large whole numbers
            with np.errstate(invalid="ignore"):
                self.refuse(values.astype(dtype) != values, f"is not one of the whole numbers of {_brief(space)}")
        values = values.astype(dtype, copy=False)
        if not isinstance(space, Box):
            low = lowest(space)
            high = low + np.reshape(choices(space), space.shape) - 1
            self.refuse((values < low) | (values > high), f"is outside {_brief(space)}")
        return values if self.role != "actions" else self._as_actions(values, space)

    def _as_actions(self, values: np.ndarray, space: Space) -> np.ndarray:
        """Only actions are held to a Box's bounds: observations often exceed theirs."""
        if isinstance(space, Box):
            low, high = space.low.astype(float), space.high.astype(float)
            if values.dtype.kind == "f":
                low, high = low - ROUNDING * abs(low), high + ROUNDING * abs(high)
            self.refuse((values < low) | (values > high), f"is outside {_brief(space)}")
            values = values.clip(space.low, space.high)
        return values.astype(np.float32 if values.dtype.kind == "f" else np.int64, copy=False)


def fit(values: Tree, space: Space, role: str, labels: Labels, offsets: Offsets | None = None) -> Tree:
    """`values`, laid out as `space` is, less any `offsets`."""
    by_path = offsets.by_path if offsets else {}

    def fit_branch(values: Tree, spaces: Tree, path: tuple[str | int, ...]) -> Tree:
        if isinstance(spaces, dict) and isinstance(values, dict):
            named = {str(key): child for key, child in values.items()}  # files store a key 0 as "0"
            if all(str(key) in named for key in spaces):
                return {key: fit_branch(named[str(key)], child, (*path, key)) for key, child in spaces.items()}
        if isinstance(spaces, tuple) and isinstance(values, tuple) and len(spaces) == len(values):
            return tuple(fit_branch(values[index], child, (*path, index)) for index, child in enumerate(spaces))
        if isinstance(values, np.ndarray) and isinstance(spaces, Space):
            return Column(values, role, labels, path).fit(spaces, by_path.get(path))
        is_table = isinstance(values, np.ndarray) and values.ndim == 2
        if is_table and (places := shares(values.shape[1], spaces, role, labels.columns.get(role))):
            columns = [Column(values[:, at], role, labels, path, at) for at in places]
            parts = zip(columns, tree_paths(spaces), strict=True)
            return tree_like(spaces, [column.fit(leaf, by_path.get(path + inner)) for column, (inner, leaf) in parts])
        raise InputError(f"{path_name(role, path)} has {_layout(values)}, but its space has {_layout(spaces)}")

    return fit_branch(values, space_tree(space), ())


def shares(width: int, spaces: Tree, role: str, names: str | list[str] | None) -> list[list[int]] | None:
    """A table has no nesting. Its columns go to a dictionary's leaves by name, and to a tuple's in order."""
    if isinstance(spaces, dict):
        return [columns_of(names, role, path) for path, _ in tree_paths(spaces)] if isinstance(names, list) else None
    edges = np.cumsum([0, *(math.prod(leaf.shape) for leaf in tree_leaves(spaces))]).tolist()
    return [list(range(*pair)) for pair in itertools.pairwise(edges)] if width == edges[-1] else None


def _layout(tree: Tree) -> str:
    if isinstance(tree, dict):
        return f"the keys {', '.join(map(str, tree))}"
    if isinstance(tree, tuple):
        return f"{len(tree)} parts"
    return f"shape {tree.shape[1:] if isinstance(tree, np.ndarray) else tree.shape}"


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _brief(space: Space) -> str:
    text = " ".join(str(space).split())
    return f"the space {text}" if len(text) <= 80 else f"the {type(space).__name__} space"
