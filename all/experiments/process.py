"""What a run borrows from its process, and gives back: signal handlers and torch's global settings."""

import ctypes
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from all.core.random import forked_random
from all.core.threads import torch_threads
from all.environments.workers import STOP_SIGNALS

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = {M_TRIM_THRESHOLD: 512 << 20, M_MMAP_THRESHOLD: 32 << 20}


class StopSignals:
    """While entered, a stop signal only sets `received`, so that the run saves between steps. A second INT raises."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: Any) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, so every update would fault its feature maps in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, KEPT_BYTES[option])


@contextmanager
def torch_for_run(threads: int | None, seed: int) -> Iterator[None]:
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    _keep_freed_memory()
    try:
        with torch_threads(threads), forked_random(seed):
            yield
    finally:
        torch.set_flush_denormal(False)
