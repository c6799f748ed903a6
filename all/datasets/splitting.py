"""Parts of a dataset that are independent of each other: whole episodes, or long stretches of the only one."""

import math
from dataclasses import replace

import numpy as np

from all.core import InputError
from all.core.tree import Tree, tree_leaves, tree_map
from all.datasets.dataset import Dataset
from all.datasets.steps import EXTRAS, positions

MOST_STRETCHES, MOST_COLUMNS = 30, 64


def hold_out(dataset: Dataset, share: float, seed: int) -> np.ndarray:
    """Whether each transition is held out: a random `share` of the episodes, or the end of the only one."""
    if dataset.transitions < 2:
        raise InputError("the dataset has one transition, so none can be held out; give --holdout 0")
    count = dataset.episodes if dataset.episodes > 1 else dataset.transitions
    held = min(max(1, round(share * count)), count - 1)
    if dataset.episodes == 1:
        return np.arange(count) >= count - held
    return np.repeat(np.random.default_rng(seed).permutation(count) < held, dataset.lengths)


def subset(dataset: Dataset, wanted: np.ndarray) -> Dataset:
    """The `wanted` transitions. An episode is truncated where some are missing."""
    starts = (positions(dataset.lengths) == 0) | np.append(True, ~wanted[:-1])
    return _taken(dataset, np.flatnonzero(~dataset.done)[wanted], starts[wanted])


def independent_episodes(dataset: Dataset, wanted: np.ndarray) -> Dataset:
    """The `subset`, in episodes that can be counted as independent samples.

    A dataset's only episode is cut into stretches so long that one says little of the next: the method of batch means.
    """
    part = subset(dataset, wanted)
    if dataset.episodes > 1:
        return part
    shortest = max(2 * _correlation_time(standardized(dataset.observations)), part.transitions / MOST_STRETCHES)
    counts = np.maximum(part.lengths // shortest, 1)
    length = np.repeat(np.ceil(part.lengths / counts), part.lengths)
    return _taken(part, np.flatnonzero(~part.done), positions(part.lengths) % length == 0)


def standardized(observations: Tree) -> np.ndarray:
    """As a matrix whose columns have mean 0 and deviation 1 or 0. Of a wide leaf, such as an image, it has a sample."""
    random, parts = np.random.default_rng(0), []
    for leaf in tree_leaves(observations):
        table = leaf.reshape(len(leaf), -1)
        parts.append(table[:, random.permutation(table.shape[1])[:MOST_COLUMNS]])
    matrix = np.concatenate(parts, 1, dtype=float)
    deviations = matrix.std(0)
    return (matrix - matrix.mean(0)) / np.where(deviations > 0, deviations, 1)


def _correlation_time(series: np.ndarray) -> int:
    """The lag by which every standardized column's autocorrelation has fallen below 1/e."""
    rows, lags = len(series), []
    for column in series.T:
        correlations = np.fft.irfft(np.abs(np.fft.rfft(column, 2 * rows)) ** 2)[:rows] / rows
        lags.append(int(np.argmax(correlations < 1 / math.e)))
    return max(1, *lags)


def _taken(dataset: Dataset, steps: np.ndarray, starts: np.ndarray) -> Dataset:
    """The transitions from these rows, with a new episode at each of `starts`."""
    ends = np.flatnonzero(np.append(starts[1:], True))
    rows = np.insert(steps, ends + 1, steps[ends] + 1)
    done = np.insert(np.zeros(len(steps), bool), ends + 1, True)
    columns = {name: getattr(dataset, name) for name in ("observations", "actions", "rewards", "mask", "extras")}
    columns = tree_map(lambda values: values[rows], columns)
    for results in (columns["rewards"], *(each for key, each in columns["extras"].items() if key not in EXTRAS)):
        results[np.append(True, done[:-1])] = 0
    return replace(dataset, done=done, **columns)
