"""Spaces for data that comes with none."""

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from all.core import InputError
from all.core.spaces import tree_space
from all.core.tree import Tree, tree_like, tree_paths
from all.datasets.checks import Column
from all.datasets.log import Labels

MOST_CHOICES = 10_000


def infer_space(values: Tree, role: str, labels: Labels) -> Space:
    infer = _action_space if role == "actions" else _observation_space
    return tree_space(tree_like(values, [infer(Column(leaf, role, labels, path)) for path, leaf in tree_paths(values)]))


def _observation_space(column: Column) -> Space:
    shape = column.values.shape[1:] or (1,)
    return Box(0, 255, shape, np.uint8) if column.values.dtype == np.uint8 else Box(-np.inf, np.inf, shape)


def bounding_box(column: Column) -> Box:
    low, high = _range(column)
    margin = low == high  # policies divide by the width
    return Box((low - margin).astype(np.float32), (high + margin).astype(np.float32))


def _range(column: Column) -> tuple[np.ndarray, np.ndarray]:
    values = column.numbers().reshape(-1, *column.values.shape[1:] or (1,))
    return values.min(0).astype(float), values.max(0).astype(float)


def _action_space(column: Column) -> Space:
    values = column.numbers()
    if values.dtype.kind == "f" and (values != values.round()).any():
        return bounding_box(column)
    low, high = _range(column)
    counts = high - low + 1
    if counts.max() > MOST_CHOICES:
        raise InputError(
            f"column {column.name} holds whole numbers from {low.min():.0f} to {high.max():.0f}, too many to be "
            "choices; give action_low and action_high in --columns"
        )
    if counts.size == 1:
        return Discrete(int(counts.item()), start=int(low.item()))
    return MultiDiscrete(counts.astype(np.int64), start=low.astype(np.int64))
