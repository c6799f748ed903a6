"""Text in an observation, hashed into a bag of words that a network can read."""

import functools
import itertools
import zlib
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import MultiBinary

from all.core.padding import replaced
from all.core.spaces import leaf_spaces

FLAGS = 128


def readable(space: Space) -> Space:
    """With `FLAGS` flags in place of each Text, or of any other space of strings."""
    if not any(map(_holds_text, leaf_spaces(space))):
        return space
    return replaced(space, lambda _, own: own, lambda _, leaf: MultiBinary(FLAGS) if _holds_text(leaf) else leaf)


def as_flags(texts: np.ndarray) -> np.ndarray:
    return np.array([_flags(str(text)) for text in texts.ravel()]).reshape(*texts.shape, FLAGS)


@functools.lru_cache(4_096)
def _flags(text: str) -> np.ndarray:
    """Each word, and each pair of neighbours, sets the flag that its CRC-32 names."""
    words, flags = text.casefold().split(), np.zeros(FLAGS, np.uint8)
    flags[[zlib.crc32(each.encode()) % FLAGS for each in (*words, *map(" ".join, itertools.pairwise(words)))]] = 1
    return flags


def _holds_text(leaf: Any) -> bool:
    return leaf.dtype is not None and leaf.dtype.kind == "U"
