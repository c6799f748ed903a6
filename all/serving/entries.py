"""Observations and actions as flat rows of numbers, and the name of each entry."""

import math
from typing import Any

import numpy as np
from gymnasium import Space

from all.core.spaces import leaf_spaces, space_tree
from all.core.tree import Tree, path_name, tree_at, tree_like, tree_paths
from all.datasets.log import Field
from all.presets.run_preset import RunPreset


def entry_paths(space: Space) -> list[tuple[Any, ...]]:
    """The keys and indexes that lead to each entry."""
    return [path + at for path, leaf in tree_paths(space_tree(space)) for at in np.ndindex(leaf.shape)]


def entry_spaces(space: Space) -> list[Any]:
    """The leaf that each entry belongs to."""
    return [leaf for leaf in leaf_spaces(space) for _ in range(math.prod(leaf.shape))]


def flat(space: Space, batch: Tree) -> np.ndarray:
    """As float64, with a row for each of the batch."""
    leaves = tree_paths(space_tree(space))
    return np.hstack([np.asarray(tree_at(batch, path), float).reshape(-1, math.prod(x.shape)) for path, x in leaves])


def nested(space: Space, rows: np.ndarray) -> Tree:
    """The inverse of `flat`."""
    leaves = leaf_spaces(space)
    parts = np.split(rows, np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1], 1)
    return tree_like(space_tree(space), [part.reshape(-1, *x.shape) for part, x in zip(parts, leaves, strict=True)])


def observation_names(preset: RunPreset, space: Space | None = None) -> list[str]:
    """A table's own, where the policy learned from one."""
    fields = preset.schema.observations if preset.schema else ()
    columns = [name for each in fields for name in _one_hot_names(each)]
    return _names("observation", preset.observation_space if space is None else space, columns)


def action_names(preset: RunPreset) -> list[str]:
    return _names("action", preset.action_space, [each.name for each in preset.schema.actions] if preset.schema else [])


def _one_hot_names(column: Field) -> list[str]:
    return [f"{column.name} is {label}" for label in column.labels] if column.labels else [column.name]


def _names(root: str, space: Space, columns: list[str]) -> list[str]:
    paths = entry_paths(space)
    if len(columns) == len(paths) and all(columns) and not isinstance(space_tree(space), dict):
        return columns
    return [path_name(root, path) for path in paths]
