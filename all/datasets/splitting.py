"""Splits a dataset into training and held-out parts."""

from dataclasses import replace

import numpy as np

from all.core import InputError
from all.core.tree import tree_map
from all.datasets.dataset import Dataset
from all.datasets.steps import EXTRAS, positions

FEWEST_EPISODES, SEGMENTS = 25, 100


def hold_out(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """The training set, and a held-out `share` of the episodes. Every transition is in just one of the two.

    A log may be one long episode, so where episodes are few, segments of them are held out instead.
    """
    if dataset.transitions < 2:
        raise InputError("the dataset has one transition, so none can be held out; give --holdout 0")
    steps, ages = np.flatnonzero(~dataset.done), positions(dataset.lengths)
    length = dataset.transitions if dataset.episodes >= FEWEST_EPISODES else max(1, dataset.transitions // SEGMENTS)
    starts = ages % length == 0
    count = int(starts.sum())
    held = np.random.default_rng(seed).permutation(count) < min(max(1, round(share * count)), count - 1)
    is_held = held[np.cumsum(starts) - 1]
    resumes = (ages == 0) | np.append(True, is_held[:-1])
    return _taken(dataset, steps[~is_held], resumes[~is_held]), _taken(dataset, steps[is_held], starts[is_held])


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
