"""Sharing cores with other programs. Torch's threads spin while they wait for each other, which is fastest on free
cores. On busy ones they spin away the turn that the awaited thread needs, and two runs slow each other a hundredfold.

GNU OpenMP all but stops spinning while it has more threads than there are cores. So a run whose cores are busy keeps
a team of idle threads. The work is divided as before, and results are the same to the bit.
"""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread, get_native_id

import torch

PERIOD = 0.25  # seconds
BUSY, FREE = 0.25, 0.1  # shares of the time that the run's thread is ready, but has no core


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Does nothing with one thread, or outside Linux, where torch has another OpenMP."""
    statistics = Path(f"/proc/self/task/{get_native_id()}/schedstat")
    if not (torch.get_num_threads() > 1 and torch.backends.openmp.is_available() and statistics.exists()):
        yield
        return
    done = Event()
    watcher = Thread(target=_watch, args=(statistics, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(statistics: Path, done: Event) -> None:
    def kept_waiting() -> float:
        before, began = int(statistics.read_text().split()[1]), time.monotonic_ns()
        done.wait(PERIOD)
        return (int(statistics.read_text().split()[1]) - before) / (time.monotonic_ns() - began)

    def keep_a_team_until_free() -> None:
        _start_idle_team()
        while not done.is_set() and kept_waiting() > FREE:
            pass

    while not done.is_set():
        if kept_waiting() > BUSY:
            keeper = Thread(target=keep_a_team_until_free, daemon=True)
            keeper.start()
            keeper.join()


def _start_idle_team() -> None:
    """One OpenMP thread for each core. They sleep until the calling thread ends."""
    loaded = ctypes.CDLL(torch._C.__file__)  # its symbols include those of the OpenMP that torch uses
    loaded.GOMP_parallel(loaded.free, None, (os.cpu_count() or 1) + 1, 0)  # free(NULL) does nothing
