"""What a run borrows from its process, and gives back: torch's global settings, and Python's."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from all.core.openmp import sharing_cores
from all.core.random import forked_random
from all.core.threads import torch_threads

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = {M_TRIM_THRESHOLD: 512 << 20, M_MMAP_THRESHOLD: 32 << 20}
# Rows that wait in a rollout outnumber Python's own 700 objects, so they would set off one collection after another,
# and now and then one through all that torch has imported.
OBJECTS_PER_COLLECTION = 10_000


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, so every update would fault its feature maps in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, KEPT_BYTES[option])


@contextmanager
def torch_for_run(threads: int | None, seed: int) -> Iterator[None]:
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    _keep_freed_memory()
    usual, *older = gc.get_threshold()
    gc.set_threshold(usual and max(usual, OBJECTS_PER_COLLECTION), *older)
    try:
        with torch_threads(threads), sharing_cores(), forked_random(seed):
            yield
    finally:
        torch.set_flush_denormal(False)
        gc.set_threshold(usual, *older)
