"""Sequence and Graph observations as tables of a fixed size, which memories can store and compiled code can read."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Graph, GraphInstance, Sequence, Tuple, flatten_space

from all.core.errors import InputError
from all.core.spaces import choices, leaf_spaces, lowest, require_supported, space_tree
from all.core.tree import Path, Tree, path_name, tree_at, tree_leaves, tree_like, tree_map, tree_paths

ITEMS, EDGES = "padded_items", "padded_edges"
MARKS = {ITEMS: 1, EDGES: 3}  # the numbers with which a row begins
USUAL_CAPACITY = 64  # where no run has measured it


class Unfit(ValueError):
    """A value that is no set of its space, or outgrows its table."""


class Padded(Dict):
    """A row of `ITEMS` is 1 and an item's numbers, with choices one-hot. A row of a Graph's `EDGES` is 1, the nodes
    that the edge leaves and reaches, and its own numbers. Rows that begin with 0 are padding.

    Padding repeats the first row, so that a column's range is that of the items.
    """

    def __init__(self, own: Sequence | Graph, items: int, edges: int = 0) -> None:
        self.own, self.capacity, self.edge_capacity = own, items, edges if isinstance(own, Graph) else 0
        if isinstance(own, Graph):
            self._items, self._edges = _Columns(own.node_space), _Columns(own.edge_space or Tuple([]))
            tables = {ITEMS: self._items.table(items, [1]), EDGES: self._edges.table(edges, [1, items - 1, items - 1])}
        else:
            self._items = _Columns(own.feature_space)
            tables = {ITEMS: self._items.table(items, [1])}
        super().__init__(list(tables.items()))

    def __repr__(self) -> str:
        return f"{self.own} of up to {self.capacity} items"

    def sizes(self, value: Any) -> tuple[int, int]:
        """The numbers of its items and edges."""
        return len(self._item_rows(value)), len(self._edge_rows(value)) if self.edge_capacity else 0

    def pad(self, value: Any) -> dict[str, np.ndarray]:
        items = self._item_rows(value)
        tables = {ITEMS: _table(items, self[ITEMS], "items", "--max-items")}
        if self.edge_capacity:
            edges = self._edge_rows(value)
            if len(edges) and not 0 <= edges[:, :2].min() <= edges[:, :2].max() < len(items):
                raise Unfit(f"has an edge to a node that is not among its {len(items)}")
            tables[EDGES] = _table(edges, self[EDGES], "edges", "--max-edges")
        return tables

    def unpad(self, tables: Mapping[str, np.ndarray]) -> Any:
        rows = tables[ITEMS][tables[ITEMS][:, 0] > 0, 1:]
        items = self._items.values(rows)
        if isinstance(self.own, Sequence):
            return items if self.own.stack else tuple(tree_map(lambda x, i=i: x[i], items) for i in range(len(rows)))
        edges = tables[EDGES][tables[EDGES][:, 0] > 0, 1:]
        features = None if self.own.edge_space is None else self._edges.values(edges[:, 2:])
        return GraphInstance(items, features, edges[:, :2].astype(np.int64))

    def _item_rows(self, value: Any) -> np.ndarray:
        try:
            if isinstance(self.own, Graph):
                return self._items.rows(value.nodes)
            return self._items.rows(value if self.own.stack else self._items.stacked(value))
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise Unfit(f"does not fit its space: expected {self.own}, got {value!r:.60}") from None

    def _edge_rows(self, value: Any) -> np.ndarray:
        if value.edge_links is None or not len(value.edge_links):
            return np.zeros((0, 2 + self._edges.width), np.float32)
        try:
            links = np.asarray(value.edge_links, np.float32).reshape(len(value.edge_links), 2)
            return np.concatenate([links, self._edges.rows(value.edges)], 1) if self._edges.width else links
        except (IndexError, KeyError, TypeError, ValueError):
            raise Unfit(f"needs a pair of nodes, and a value of {self.own.edge_space}, for each edge") from None  # type: ignore[union-attr]


class _Columns:
    """Between values of a space, stacked along a first axis, and rows of numbers."""

    def __init__(self, space: Space) -> None:
        require_supported(space, "an item of a set")
        self._tree, self._leaves = space_tree(space), list(tree_paths(space_tree(space)))
        self._flat: list[Any] = [flatten_space(leaf) for leaf in leaf_spaces(space)]
        self.width = sum(each.shape[0] for each in self._flat)

    def table(self, rows: int, marks: list[int]) -> Box:
        low = np.concatenate([np.zeros(len(marks)), *(each.low for each in self._flat)])
        high = np.concatenate([marks, *(each.high for each in self._flat)])
        is_precise = any(isinstance(x, Box) and not np.can_cast(x.dtype, np.float32) for _, x in self._leaves)
        dtype: Any = np.float64 if is_precise else np.float32
        return Box(np.tile(low, (rows, 1)).astype(dtype), np.tile(high, (rows, 1)).astype(dtype), dtype=dtype)

    def stacked(self, items: Any) -> Tree:
        if isinstance(items, (Mapping, str)):
            raise TypeError
        return tree_like(
            self._tree, [[tree_at(item, path) for item in items] if path else items for path, _ in self._leaves]
        )

    def rows(self, values: Tree) -> np.ndarray:
        parts = []
        for (path, leaf), flat in zip(self._leaves, self._flat, strict=True):
            part = np.asarray(tree_at(values, path))
            if part.dtype.kind not in "biuf" or (len(part) and part.shape[1:] != leaf.shape):
                raise ValueError
            part = part.reshape(len(part), math.prod(leaf.shape))
            if flat.shape[0] != part.shape[1] or hasattr(leaf, "start"):
                options = zip((part - lowest(leaf).ravel()).T, choices(leaf), strict=True)
                part = np.concatenate([column[:, None] == np.arange(count) for column, count in options], 1)
                if (part.sum(1) != len(choices(leaf))).any():
                    raise ValueError
            parts.append(part)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)

    def values(self, rows: np.ndarray) -> Tree:
        parts, leaves = _split(rows, [each.shape[0] for each in self._flat]), []
        for part, leaf in zip(parts, tree_leaves(self._tree), strict=True):
            if hasattr(leaf, "start"):
                part = np.stack([each.argmax(1) for each in _split(part, choices(leaf))], 1) + lowest(leaf).ravel()
            leaves.append(part.reshape(len(rows), *leaf.shape).astype(leaf.dtype))
        return tree_like(self._tree, leaves)


def _split(rows: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    return np.split(rows, np.cumsum(widths)[:-1], 1)


def _table(rows: np.ndarray, space: Any, what: str, flag: str) -> np.ndarray:
    count, capacity = len(rows), space.shape[0]
    if count > capacity:
        raise Unfit(f"has {count} {what}, and there is room for {capacity}; train with a larger {flag}")
    table = np.zeros(space.shape, np.result_type(rows, space.dtype))
    table[:count, 0], table[:count, 1:] = 1, rows
    table[count:, 1:] = rows[0] if count else empty_row(space)[1:]
    return table


def empty_row(table: Box) -> np.ndarray:
    """The padding of a set that has no first row."""
    return np.clip(0, table.low[0], table.high[0])


def marks_in(path: Path) -> int:
    """How many numbers begin each row of this leaf. It is 0 for one that is not a set's table."""
    return MARKS.get(path[-1], 0) if path else 0


def mark_places(space: Space) -> np.ndarray:
    """For each entry of a flat observation, the place of the mark that says whether its row is padding; or else -1."""
    places = np.zeros(0, int)
    for path, leaf in tree_paths(space_tree(space)):
        own = np.arange(math.prod(leaf.shape))
        places = np.append(places, len(places) + own - own % leaf.shape[1] if marks_in(path) else np.full_like(own, -1))
    return places


def with_padding(space: Space, items: tuple[int, ...] = (), edges: tuple[int, ...] = ()) -> Space:
    """With tables for each Sequence and Graph. There is a capacity for each, in order, or one for all."""
    paths = [path for path, _ in sets_in(space)]
    for flag, given in (("--max-items", items), ("--max-edges", edges)):
        if len(given) not in (0, 1, len(paths)):
            raise InputError(f"{flag} needs one number, or one for each of the observation's {len(paths)} sets")

    def padded(path: Path, part: Any) -> Space:
        capacities = [each[paths.index(path) % len(each)] if each else USUAL_CAPACITY for each in (items, edges)]
        return Padded(part.own if isinstance(part, Padded) else part, *capacities)

    return replaced(space, padded) if paths else space


def sets_in(space: Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, (Padded, Sequence, Graph)):
        yield path, space
    elif isinstance(space, (Dict, Tuple)):
        for key, child in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from sets_in(child, (*path, key))


def replaced(
    space: Space,
    of_set: Callable[[Path, Any], Space],
    of_leaf: Callable[[Path, Any], Space] = lambda path, leaf: leaf,
    path: Path = (),
) -> Space:
    if isinstance(space, (Padded, Sequence, Graph)):
        return of_set(path, space)
    if isinstance(space, Dict):
        return Dict([(key, replaced(child, of_set, of_leaf, (*path, key))) for key, child in space.items()])
    if isinstance(space, Tuple):
        return Tuple([replaced(child, of_set, of_leaf, (*path, key)) for key, child in enumerate(space)])
    return of_leaf(path, space)


class Padding:
    """Between an environment's observations and those with tables for sets. Tables pass as they are.

    A batch holds a set for each observation, in a tuple or a list, as Gymnasium's vector environments give it.
    """

    def __init__(self, space: Space) -> None:
        self.sets: list[tuple[Path, Padded]] = [pair for pair in sets_in(space) if isinstance(pair[1], Padded)]

    def pad(self, observation: Any, may_be_batch: bool = False) -> Any:
        for path, space, value in self._raw_sets(observation):
            sets = _each(space, value) if may_be_batch else [value]
            try:
                tables = [*map(space.pad, sets)]
            except Unfit as error:
                raise Unfit(f"{path_name('observation', path)} {error}") from None
            padded = tree_map(lambda *each: np.stack(each), *tables) if sets is value else tables[0]
            observation = _with(observation, path, padded)
        return observation

    def unpad(self, observation: Any) -> Any:
        for path, space in self.sets:
            observation = _with(observation, path, space.unpad(tree_at(observation, path)))
        return observation

    def sizes(self, observation: Any) -> dict[Path, tuple[int, int]]:
        """The most items and edges in each set of an observation or a batch. What does not fit is left out."""
        found = {}
        for path, space, value in self._raw_sets(observation):
            try:
                items, edges = zip(*map(space.sizes, _each(space, value)), strict=True)
            except Unfit:
                continue
            found[path] = max(items), max(edges)
        return found

    def is_batch(self, observation: Any) -> bool:
        return any(_each(space, value) is value for _, space, value in self._raw_sets(observation))

    def _raw_sets(self, observation: Any) -> Iterator[tuple[Path, Padded, Any]]:
        for path, space in self.sets:
            try:
                value = tree_at(observation, path)
            except (KeyError, IndexError, TypeError):
                continue
            if not (isinstance(value, Mapping) and ITEMS in value):
                yield path, space, value


def _each(space: Padded, value: Any) -> Any:
    """The sets of a batch, or else the one that `value` is."""
    try:
        space.sizes(value)
    except Unfit:
        if (type(value) in (tuple, list) or (isinstance(value, np.ndarray) and value.ndim)) and len(value):
            return value
    return [value]


def _with(tree: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    inner = _with(tree[path[0]], path[1:], value)
    return {**tree, path[0]: inner} if isinstance(tree, Mapping) else (*tree[: path[0]], inner, *tree[path[0] + 1 :])
