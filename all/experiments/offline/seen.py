"""The logged transitions that a policy was trained or chosen on. It may know their luck, so they cannot judge it."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from all.core.tree import tree_leaves
from all.datasets import Dataset
from all.storage.files import read_tree, write_tree

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Seen(TypedDict):
    """A hash for some transitions of a log, of the `window` transitions that start there."""

    window: int
    hashes: Tensor


def remember(dataset: Dataset, used: np.ndarray | None = None) -> list[Seen]:
    """Of the `used` transitions, or of all. Each has the shortest window that would not recur by chance elsewhere.

    Where no hash comes just twice, one that comes once will hardly come again (Good–Turing). So an idle stretch
    lengthens only its own windows.
    """
    window, hashes, found = 1, _transition_hashes(dataset), list[Seen]()
    is_left = np.ones(len(hashes), bool) if used is None else used.copy()
    while is_left.any():
        _, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        is_known = is_left & (((counts[places] == 1) & (2 not in counts)) | (window >= len(hashes)))
        if is_known.any():
            found.append({"window": window, "hashes": torch.from_numpy(hashes[is_known].view(np.int64))})
        window, hashes, is_left = 2 * window, _doubled(hashes, window), is_left & ~is_known
    return found


def read_seen(path: Path) -> list[Seen]:
    return read_tree(path)["logs"] if path.exists() else []


def write_seen(path: Path, logs: list[Seen]) -> None:
    if logs:
        write_tree(path, {"logs": logs})


def unseen(dataset: Dataset, logs: Sequence[Seen]) -> np.ndarray:
    """Whether each transition is new to the policy, as is all of its episode unless that is the only one."""
    is_seen = np.zeros(dataset.transitions, bool)
    if not logs:
        return ~is_seen
    window, hashes = 1, _transition_hashes(dataset)
    for log in sorted(logs, key=lambda each: each["window"]):
        while window < log["window"]:
            window, hashes = 2 * window, _doubled(hashes, window)
        is_seen |= np.isin(hashes.view(np.int64), log["hashes"].numpy())
    if dataset.episodes == 1:
        return ~is_seen
    return ~np.repeat(np.logical_or.reduceat(is_seen, np.cumsum(dataset.lengths) - dataset.lengths), dataset.lengths)


def _transition_hashes(dataset: Dataset) -> np.ndarray:
    """Of each observation and its reward. Only three digits count, so that a log saved again with fewer is known."""
    hashes = np.zeros(len(dataset.done), np.uint64)
    for leaf in (*tree_leaves(dataset.observations), np.roll(dataset.rewards, -1)):
        if leaf.dtype.kind == "f":
            leaf = (leaf.astype(np.float32).view(np.uint32) + 0x1000) >> 13
        rows = np.ascontiguousarray(leaf.reshape(len(leaf), -1))
        hashes = hashes * _MIX + np.fromiter(map(zlib.crc32, rows), np.uint64)
    return hashes[~dataset.done]


def _doubled(hashes: np.ndarray, window: int) -> np.ndarray:
    following = np.append(hashes, np.zeros(window, np.uint64))[window:]
    return (hashes ^ (hashes >> np.uint64(29))) * _MIX + following
