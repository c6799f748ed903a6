"""A set's items as tables with a row for each, so that what is added to the observation can join their own numbers."""

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.bodies.averages import NEVER_AVERAGED
from all.core.items import Items, Rows
from all.core.spaces import space_tree, tree_space
from all.core.tree import Path, Tree, tree_at, tree_like, tree_paths


class ItemTables:
    """A Box that holds `items` in a vector, or in its columns, becomes a table. Where it has other numbers too, it
    becomes a pair of that and those. All else stays as it is, and so does everything with no `items`."""

    def __init__(self, space: Space, items: Items | None) -> None:
        self.own_space, self.items, self._own = space, items, space_tree(space)
        leaves = dict(tree_paths(self._own))
        self.rows: dict[Path, Rows] = {
            path: rows
            for path, rows in (items.rows.items() if items else ())
            if isinstance(leaves[path], Box) and not (path and path[0] in NEVER_AVERAGED)
            if len(leaves[path].shape) == 1 or not rows.by_item
        }
        self.space = tree_space(
            tree_like(self._own, [_space(x, self.rows[at]) if at in self.rows else x for at, x in leaves.items()])
        )

    def __call__(self, observation: Tree) -> Tree:
        if not self.rows:
            return observation
        leaves = [_table(x, self.rows[at]) if at in self.rows else x for at, x in tree_paths(observation)]
        return tree_like(observation, leaves)

    def inverse(self, tables: Tree) -> Tree:
        if not self.rows:
            return tables

        def own(path: Path, leaf: Box) -> Tensor:
            part = tree_at(tables, path)
            return _flat(part, self.rows[path]).reshape(-1, *leaf.shape) if path in self.rows else part

        return tree_like(self._own, [own(*pair) for pair in tree_paths(self._own)])

    def place_of_amounts(self) -> tuple[Path, int] | None:
        """The first of these tables, and the number of each item's continuous actions, if those are all there are."""
        if not (self.items and self.rows and len(self.items.amounts) == 1 and self.items.amounts[0].each):
            return None
        path, rows = next(iter(self.rows.items()))
        return (*path, 0) if rows.before or rows.after else path, self.items.amounts[0].each


def _space(leaf: Box, rows: Rows) -> Tree:
    table, rest = Box(-np.inf, np.inf, (rows.count(leaf.low.size), rows.width)), rows.before + rows.after
    return (table, Box(-np.inf, np.inf, (rest,))) if rest else table


def _table(values: Tensor, rows: Rows) -> Tree:
    flat = values.float().flatten(1)
    end = flat.shape[1] - rows.after
    own = flat[:, rows.before : end]
    table = own.unflatten(1, (-1, rows.width)) if rows.by_item else own.unflatten(1, (rows.width, -1)).mT
    if not (rows.before or rows.after):
        return table.contiguous()
    return table.contiguous(), (flat[:, : rows.before] if rows.before else flat[:, end:]).contiguous()


def _flat(part: Tree, rows: Rows) -> Tensor:
    table, *rest = part if isinstance(part, tuple) else [part]
    own = (table if rows.by_item else table.mT).flatten(1)
    return torch.cat([*rest, own] if rows.before else [own, *rest], 1)
