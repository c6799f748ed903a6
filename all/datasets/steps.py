"""Flat arrays with an entry for each step, as D4RL and tables have them: where do the episodes end?"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from all.core import InputError
from all.core.tree import Tree, tree_map, tree_paths
from all.datasets.log import Labels, Log
from all.datasets.names import REQUIRED
from all.datasets.ordering import arrange
from all.datasets.validation import Column

NESTED = ("observations", "next_observations", "actions", "infos")
FLAGS = ("terminals", "timeouts", "dones")
EXTRAS = ("action_mask", "lives")


def split_steps(
    arrays: Mapping[str, Tree], labels: Labels, max_episode_steps: int | None = None, interleaved: bool | None = None
) -> Log:
    """`arrays` has the keywords of `Dataset.from_arrays`."""
    given = {
        role: _as_arrays(values, role, labels)
        for role, values in arrays.items()
        if values is not None or role in REQUIRED
    }
    steps = _common_length(given, labels)
    last = np.arange(steps) == steps - 1
    if "episodes" in given:
        ids, ended = _ids(given["episodes"], labels), np.logical_or(*flags(given, labels, steps))
        arranged = arrange(ids, ended, labels, interleaved, is_chained="next_observations" in given)
        last, order = arranged.last, arranged.order
        if order is not None:
            given, labels = tree_map(lambda values: values[order], given), replace(labels, rows=order)
    return as_episodes(given, last, labels, max_episode_steps)


def flags(given: Mapping[str, Tree], labels: Labels, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Which steps are terminated, and which truncated."""
    terminals, timeouts, dones = (
        Column(given[role], role, labels).flags() if role in given else np.zeros(steps, bool) for role in FLAGS
    )
    if "terminals" in given:
        return terminals, timeouts | dones
    return dones & ~timeouts, timeouts


def as_episodes(
    given: Mapping[str, Tree],
    last: np.ndarray,
    labels: Labels,
    max_episode_steps: int | None,
    idle: np.ndarray | None = None,
) -> Log:
    """Of steps that are in order. `last` has the ends that the flags and successors need not show, and `idle` the rows
    that are only an episode's last observation."""
    terminals, timeouts = flags(given, labels, len(last))
    last = last | terminals | timeouts
    if "next_observations" in given:
        last[:-1] |= _jumps(given["observations"], given["next_observations"], labels)
    elif max_episode_steps and not given.keys() & {"timeouts", "episodes"}:
        is_at_limit = (positions(_lengths(last)) + 1) % max_episode_steps == 0
        last |= is_at_limit if idle is None else is_at_limit & ~np.append(idle[1:], False)
    lengths, terminated = _lengths(last), terminals[last]
    if given.keys() & FLAGS == {"dones"}:
        _require_no_time_limit(lengths[terminated], labels.column("dones"))
    return Log(
        given["observations"],
        given["actions"],
        given["rewards"],
        lengths,
        terminated,
        successors=given.get("next_observations"),
        extras={name: given[name] for name in EXTRAS if name in given},
        labels=labels,
        infos=dict(given.get("infos", {})),
        idle=None if idle is None else idle[last],
    )


def _require_no_time_limit(lengths: np.ndarray, name: str) -> None:
    longest = lengths.max(initial=0)
    if longest >= 10 and (count := (lengths == longest).sum()) >= 3:
        raise InputError(
            f"column {name} ends {count:,} episodes after exactly {longest:,} steps, as a time limit would. In "
            f'--columns, give truncated = "{name}" for a time limit, or terminated = "{name}" for a terminal state'
        )


def positions(lengths: np.ndarray) -> np.ndarray:
    """Each row's index within its own episode."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _lengths(last: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(last), prepend=-1)


def _as_arrays(values: Tree, role: str, labels: Labels) -> Tree:
    try:
        is_nested = role in NESTED and not (isinstance(values, tuple) and all(map(np.isscalar, values)))
        return tree_map(np.asarray, values) if is_nested else np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {labels.column(role)} differ in shape") from None


def _common_length(given: dict[str, Tree], labels: Labels) -> int:
    shapes = [(labels.column(role, path), leaf.shape) for role in given for path, leaf in tree_paths(given[role])]
    first, expected = shapes[0]
    for name, shape in shapes:
        if not shape or 0 in shape:
            raise InputError(f"{name} is empty" if shape else f"{name} must be an array with a row for each step")
        if shape[0] != expected[0]:
            raise InputError(f"arrays of unequal length: {first} has {expected[0]:,} rows, but {name} has {shape[0]:,}")
    return expected[0]


def _ids(values: np.ndarray, labels: Labels) -> np.ndarray:
    """A number for each id. Several in a row are one key."""
    values = values.astype(str) if values.dtype == object else values
    Column(values, "episodes", labels).refuse(values != values, "is not an episode's id")
    return np.unique(values, return_inverse=True, axis=0 if values.size > len(values) else None)[1].reshape(-1)


def _jumps(observations: Tree, successors: Tree, labels: Labels) -> np.ndarray:
    """Where the next row does not start from this row's successor, so that an episode ended unmarked."""
    before, after = dict(tree_paths(observations)), dict(tree_paths(successors))
    if {path: leaf.shape for path, leaf in before.items()} != {path: leaf.shape for path, leaf in after.items()}:
        raise InputError(f"{labels.column('next_observations')} must have the shape of {labels.column('observations')}")
    jumps = []
    for path, leaf in before.items():
        starts = Column(leaf, "observations", labels, path).numbers()[1:]
        ends = Column(after[path], "next_observations", labels, path).numbers()[:-1]
        jumps.append((starts != ends).any(axis=tuple(range(1, leaf.ndim))))
    return np.any(jumps, axis=0)
