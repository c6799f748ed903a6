"""What is known of each column of an observation, for another number of items. Each row gets what the rows shared."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from all.core.items import Items, Rows
from all.core.offsets import Offsets, by_column_name
from all.core.spaces import space_tree
from all.core.tree import Path, tree_paths
from all.policies.trained_range import Ends


def offsets_in(space: Space, items: Items, earlier: Offsets) -> dict[str, Any] | None:
    named: dict[str, Any] = {}
    for path, leaf in tree_paths(space_tree(space)):
        if path in earlier.by_path:
            named |= by_column_name(path, leaf, _stretched(earlier.by_path[path], np.min, items, path, leaf))
    return named or None


def range_in(space: Space, items: Items, earlier: Ends | None) -> Ends | None:
    leaves = list(tree_paths(space_tree(space)))
    if not earlier or len(earlier) != len(leaves):
        return None
    return [
        pair and [_stretched(*each, items, path, leaf).tolist() for each in zip(pair, (np.min, np.max), strict=True)]
        for (path, leaf), pair in zip(leaves, earlier, strict=True)
    ]


def _stretched(values: Any, reduce: Callable[..., np.ndarray], items: Items, path: Path, leaf: Any) -> np.ndarray:
    values, size = np.ravel(values), math.prod(leaf.shape)
    rows = items.rows.get(path, Rows(math.prod(leaf.shape[1:])))
    return values if len(values) == size else rows.spread(values, reduce, size)
