import os
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch


def usable_cores() -> int:
    """Those that this process may run on, which under Slurm or `taskset` are fewer than the machine's."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """`None` keeps the present number."""
    before = torch.get_num_threads()
    if count not in (None, before):
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if torch.get_num_threads() != before:
            torch.set_num_threads(before)
