"""Which parts of an observation hold a row for each item, and how the actions relate to the items."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, MultiBinary

from all.core.padding import EDGES, ITEMS
from all.core.spaces import choices, leaf_spaces, space_tree
from all.core.tree import Path, path_name, tree_paths

MOST_EXTRA_ACTIONS = 4  # beside those that pick an item, such as "wait"
FEWEST_ITEMS = 5  # with no table to match, fewer actions than this are unlikely to be about items


class Rows(NamedTuple):
    """Each frame of a leaf has `width` numbers for each item, between `before` and `after` others. They lie
    `by_item`, or else in blocks that have one number of every item."""

    width: int
    by_item: bool = True
    before: int = 0
    after: int = 0

    def count(self, size: int) -> int:
        return (size - self.before - self.after) // self.width

    def spread(self, values: np.ndarray, reduce: Callable[..., np.ndarray], size: int) -> np.ndarray:
        """`size` flat values, in which each item has what `reduce` makes of all the items' flat `values`."""
        first, own, last = np.split(values, [self.before, len(values) - self.after])
        if self.by_item:
            own = np.tile(reduce(own.reshape(-1, self.width), axis=0), self.count(size))
        else:
            own = np.repeat(reduce(own.reshape(self.width, -1), axis=1), self.count(size))
        return np.concatenate([first, own, last])


class Outputs(NamedTuple):
    """A stretch of a network's outputs: `each` for every item, and `others` that belong to none."""

    each: int
    others: int = 0


@dataclass(frozen=True)
class Items:
    """`choices` are the outputs for discrete actions, and `amounts` those for continuous ones, in `ActionLayout`'s
    order. `roles` has an entry for each leaf of the action: for a leaf that picks, the dimensions that do."""

    count: int
    rows: dict[Path, Rows]
    choices: tuple[Outputs, ...]
    amounts: tuple[Outputs, ...]
    roles: tuple[Literal["each"] | tuple[int, ...], ...]

    @property
    def is_acted_on(self) -> bool:
        return any(self.roles)

    @property
    def may_pick_first(self) -> bool:
        """Whether the one choice, though the set can be longer, could be among its first items, as in a queue."""
        is_one_choice = len(self.choices) == 1 and not (self.amounts or self.is_acted_on)
        return bool(self.padded) and is_one_choice and self.choices[0].others >= FEWEST_ITEMS

    @property
    def padded(self) -> Path | None:
        return next(filter(is_padded, self.rows), None)

    def __str__(self) -> str:
        """How the spaces were read, so that a user can tell if that is wrong."""
        names = (path_name("observation", path[:-1] if is_padded(path) else path) for path in self.rows)
        extra = " or of another action" * any(map(all, self.choices))
        ways = {"one for each item" if role == "each" else f"a pick of one item{extra}" for role in self.roles if role}
        actions = ", and ".join(sorted(ways)) or "for the set as a whole"
        actions += ", or a pick among its first items" * self.may_pick_first
        count = f"up to {self.count}" if self.padded else self.count
        return f"One network is shared by {count} items in {', '.join(names)}. Actions: {actions}."


def has_items(observation_space: Space, action_space: Space) -> bool:
    """Whether `--encoder set` could serve: there is a table of rows, or vectors with numbers for each action."""
    items = find_items(observation_space, action_space)
    if items is None:
        return False
    leaves = dict(tree_paths(space_tree(observation_space)))
    tables = [leaves[path] for path in items.rows if len(leaves[path].shape) == 2]
    if not tables:
        return items.count >= FEWEST_ITEMS
    return items.is_acted_on or any(leaf.dtype != np.uint8 for leaf in tables)  # or they are images


def is_acted_on(action_space: Space, count: int) -> bool:
    """Whether the actions would be taken to relate to so many items."""
    return any(_relate(action_space, count)[2])


def is_padded(path: Path) -> bool:
    return path[-1:] == (ITEMS,)


def find_items(
    observation_space: Space,
    action_space: Space,
    frames: int = 1,
    only_padded: bool = False,
    left_out: Path | None = None,
) -> Items | None:
    """The items that the actions relate to, or else a padded set, or else the rows of the longest table."""
    leaves = {
        path: leaf
        for path, leaf in tree_paths(space_tree(observation_space))
        if len(leaf.shape) in (1, 2) and path[-1:] != (EDGES,) and path[:1] != ("action_mask",) and _is_alike(leaf)
        if path != left_out
    }
    shapes = {path: (leaf.shape[0] // frames, *leaf.shape[1:]) for path, leaf in leaves.items()}
    padded = [shape[0] for path, shape in shapes.items() if is_padded(path)]
    tables = [] if only_padded else sorted((shape for shape in shapes.values() if len(shape) == 2), reverse=True)
    counts = [*padded, *(shape[0] for shape in tables)]
    # A long table's few columns are its items' numbers, whatever the number of actions.
    others = [] if only_padded else [shape[-1] for shape in shapes.values() if shape[-1] >= min(shape[0], FEWEST_ITEMS)]
    if not (counts or only_padded):
        others += [size for leaf in leaf_spaces(action_space) for size in (*leaf.shape[:1], *choices(leaf))]

    def with_count(count: int) -> Items:
        rows: dict[Path, Rows] = {}
        for path, shape in sorted(shapes.items(), key=lambda pair: not is_padded(pair[0])):
            if is_padded(path) and rows:
                continue  # two sets of one capacity have different items
            if shape[0] == count:
                rows[path] = Rows(math.prod(shape[1:]))
            elif shape[-1] == count and not is_padded(path):
                rows[path] = Rows(shape[0], by_item=False)
        for path, shape in shapes.items() if not (rows or counts) else ():
            if shape[0] > count and isinstance(leaves[path], Box):
                rows[path] = _rows_in_vector(leaves[path], shape[0], count)
        return Items(count, rows, *_relate(action_space, count))

    found = [with_count(count) for count in (*counts, *others) if count > 1 or count in padded]
    acted_on = [items for items in found if items.rows and items.is_acted_on]
    if acted_on or not (found and counts):
        return next(iter(acted_on), None)
    items = found[0]
    rows = {path: own for path, own in items.rows.items() if is_padded(path)} or items.rows
    return Items(items.count, rows, items.choices, items.amounts, items.roles)


def _is_alike(leaf: Any) -> bool:
    return isinstance(leaf, (Box, MultiBinary)) or (leaf.nvec == leaf.nvec.flat[0]).all()


def _rows_in_vector(leaf: Box, size: int, count: int) -> Rows:
    """The first reading in which all items have the same bounds."""
    width, rest = divmod(size, count)
    readings = [Rows(width, by_item, before, rest - before) for before in (0, rest) for by_item in (False, True)]

    def fits(rows: Rows) -> bool:
        ends = np.stack([leaf.low, leaf.high])[:, rows.before : size - rows.after]
        ends = ends.reshape(2, count, width) if rows.by_item else ends.reshape(2, width, count).swapaxes(1, 2)
        return bool((ends == ends[:, :1]).all())

    return next(filter(fits, readings), readings[0])


def _relate(action_space: Space, count: int) -> tuple[Any, Any, Any]:
    discrete, continuous, roles = [], [], list[Any]()
    for leaf in leaf_spaces(action_space):
        sizes, is_each = choices(leaf), leaf.shape[:1] == (count,)
        if not sizes:
            size = math.prod(leaf.shape)
            continuous.append(Outputs(size // count) if is_each else Outputs(0, size))
            roles.append("each" if is_each else ())
        elif is_each and sizes == sizes[: len(sizes) // count] * count:
            discrete.append(Outputs(sum(sizes) // count))
            roles.append("each")
        else:
            picks = [at for at, size in enumerate(sizes) if 0 <= size - count <= min(MOST_EXTRA_ACTIONS, count - 1)]
            discrete += [Outputs(1, size - count) if at in picks else Outputs(0, size) for at, size in enumerate(sizes)]
            roles.append(tuple(picks))
    return tuple(discrete), tuple(continuous), tuple(roles)
