"""Refuses, before it is loaded, a file that would not fit in memory."""

import math
from collections.abc import Iterable

import numpy as np

from all.core import InputError
from all.core.machine import usable_memory

COPIES = 2  # the file's arrays, and the rows that are made from them
INDEX_BYTES = 48  # for each row, while it is being placed


def require_room(arrays: Iterable[tuple[tuple[int, ...], np.dtype]]) -> None:
    """Refuse arrays of these shapes and types if they cannot be made into a dataset."""
    size = rows = 0
    for shape, dtype in arrays:
        size += math.prod(shape) * (1 if dtype == np.uint8 else max(dtype.itemsize, 4))  # all but pixels get wider
        rows = max([rows, *shape[:1]])
    needed, (available, bound) = COPIES * size + INDEX_BYTES * rows, usable_memory()
    if needed > available:
        raise InputError(
            f"loading it takes about {needed / 1e9:,.1f} GB of memory, but {bound} {available / 1e9:,.1f} GB; "
            "use fewer episodes"
        )
