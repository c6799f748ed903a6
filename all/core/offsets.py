"""Constants that are subtracted from observation columns, since float32 would round their variation away."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from all.core.errors import InputError, choose
from all.core.spaces import space_tree, tensor_dtype
from all.core.tree import Path, Tree, path_name, tree_at, tree_like, tree_paths


class Offsets:
    """`named` has a number for each such column, under its `column_name`."""

    def __init__(self, space: Space, named: Mapping[str, Any] | None) -> None:
        self._tree, leaves = space_tree(space), shiftable_leaves(space) if named else {}
        places = {
            column_name(path, leaf, at): (path, at) for path, leaf in leaves.items() for at in np.ndindex(leaf.shape)
        }
        self.by_path: dict[Path, np.ndarray] = {}
        for name, value in (named or {}).items():
            path, at = places[choose("column for --observation-offset", name, places)]
            is_whole = leaves[path].dtype.kind != "f"
            if type(value) not in (int, float) or not math.isfinite(value) or (is_whole and value % 1):
                kind = "whole number" if is_whole else "number"
                raise InputError(f"--observation-offset needs a {kind} for {name}, not {value!r}")
            zeros = np.zeros(leaves[path].shape, np.int64 if is_whole else np.float64)
            self.by_path.setdefault(path, zeros)[at] = value

    def __bool__(self) -> bool:
        return bool(self.by_path)

    def restored(self, observations: Tree) -> Tree:
        """Arrays from states, with the environment's own values again."""
        if not self.by_path:
            return observations
        leaves = [(tree_at(observations, path), self.by_path.get(path)) for path, _ in tree_paths(self._tree)]
        return tree_like(self._tree, [values if offset is None else values + offset for values, offset in leaves])


def shiftable_leaves(space: Space) -> dict[Path, Box]:
    leaves = tree_paths(space_tree(space))
    return {path: leaf for path, leaf in leaves if isinstance(leaf, Box) and tensor_dtype(leaf) != np.uint8}


def by_column_name(path: Path, leaf: Box, values: np.ndarray) -> dict[str, Any]:
    """One leaf's offsets as `Offsets` takes them, without those of 0."""
    values = values.reshape(leaf.shape)
    return {column_name(path, leaf, at): values[at].item() for at in np.ndindex(leaf.shape) if values[at]}


def column_name(path: Path, leaf: Box, at: tuple[int, ...]) -> str:
    return path_name("observation", path + at if math.prod(leaf.shape) > 1 else path)
