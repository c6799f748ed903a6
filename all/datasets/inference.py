"""Infers spaces for data that states none."""

import math
from dataclasses import replace

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from all.core import InputError
from all.core.spaces import tree_space
from all.core.tree import Tree, tree_like, tree_paths
from all.datasets.log import Field, Labels, Log
from all.datasets.schema import encoded, entry_names
from all.datasets.validation import Column

MOST_CHOICES = 10_000
MOST_SET_POINTS = 32  # with more widely spaced integers than this, an action is continuous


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


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == values.round()).all())


def _action_space(column: Column) -> Space:
    low, high = _range(column)
    counts = high - low + 1
    if not _is_whole(column.numbers()) or counts.max() > MOST_CHOICES:
        return bounding_box(column)
    if counts.size == 1:
        return Discrete(int(counts.item()), start=int(low.item()))
    return MultiDiscrete(counts.astype(np.int64), start=low.astype(np.int64))


def infer_actions(log: Log, labels: Labels, amounts: bool) -> tuple[Log, Space]:
    """The log with any set points as indices, and its action space. With `amounts`, numbers are continuous."""
    whole = Column(log.actions, "actions", labels)
    if not isinstance(log.actions, np.ndarray) or log.actions.ndim > 2:
        is_box = amounts and isinstance(log.actions, np.ndarray)
        return log, bounding_box(whole) if is_box else infer_space(log.actions, "actions", labels)
    low, high = _range(whole)
    columns = list(log.actions.reshape(len(log.actions), -1).T)
    fields = list(log.fields[1] or [Field("")] * len(columns))
    free = [at for at, each in enumerate(fields) if not each.labels]
    is_continuous = amounts or not all(_is_whole(columns[at].astype(np.float32)) for at in free)
    points = {} if is_continuous else {at: _set_points(columns[at]) for at in free}
    if free and (is_continuous or any(len(each) > MOST_SET_POINTS for each in points.values())):
        box = bounding_box(whole)
        if len(free) == len(fields):
            return log, box
        bounds = zip(fields, box.low, box.high, strict=True)
        return log, Tuple([Discrete(len(each.labels)) if each.labels else Box(a, b, (1,)) for each, a, b in bounds])
    if any(points.values()):
        for at in filter(points.get, points):
            fields[at] = replace(fields[at], labels=points[at])
            columns[at] = encoded(fields[at], columns[at].round())
        log = replace(log, actions=np.column_stack(columns), fields=(log.fields[0], tuple(fields)))
    counts = [len(each.labels) or int(high[at] - low[at]) + 1 for at, each in enumerate(fields)]
    starts = [0 if each.labels else int(low[at]) for at, each in enumerate(fields)]
    return log, Discrete(counts[0], start=starts[0]) if len(counts) == 1 else MultiDiscrete(counts, start=starts)


def _set_points(values: np.ndarray) -> tuple[int, ...]:
    """The integers that occur, or none if they are so dense that every integer in their range is an action."""
    points = [int(point) for point in np.unique(values.astype(float).round())]
    span = points[-1] - points[0] + 1
    is_spaced = len(points) > 2 and math.gcd(*(point - points[0] for point in points)) > 1
    return tuple(points) if is_spaced or span > min(2 * len(points), MOST_CHOICES) else ()


def keep_variation(log: Log, can_shift: bool) -> Log:
    """Subtracts the minimum from a column that float32 cannot resolve: it rounds epoch seconds to 128."""
    values, fields = log.observations, log.fields[0]
    if not isinstance(values, np.ndarray) or values.ndim > 2 or values.dtype not in (np.float64, np.int64, np.int32):
        return log
    offsets = np.array([_offset(column) for column in values.reshape(len(values), -1).T])
    if not offsets.any() or not (can_shift or fields):
        return log
    names = entry_names(fields) if fields else [""] * len(offsets)
    if not can_shift:
        raise InputError(
            f"column {names[int((offsets != 0).argmax())]} varies too little for its magnitude to survive in "
            "float32, and its space is given; subtract a constant from it, or leave it out of observation in --columns"
        )
    fields = fields or (Field(""),) * len(offsets)
    starts = np.cumsum([0, *(each.width for each in fields[:-1])])
    fields = tuple(replace(each, offset=float(offsets[at])) for each, at in zip(fields, starts, strict=True))
    successors = None if log.successors is None else log.successors - offsets
    return replace(log, observations=values - offsets, successors=successors, fields=(fields, log.fields[1]))


def _offset(column: np.ndarray) -> float:
    some = column[:100_000].astype(float)  # enough to show it
    low, high = some.min(), some.max()
    size = max(abs(low), abs(high))
    if not size < np.finfo(np.float32).max or not 1e-12 * size < high - low < size / 2:
        return 0.0
    grain = float(np.spacing(np.float32(size)))
    steps = abs(np.diff(some))
    is_lost = (grain > 1 or grain > (high - low) / 1e4) and np.median(steps[steps > 0]) < grain
    return float(low) if is_lost else 0.0
