"""What a run borrows from its process, and gives back: signal handlers and torch's global settings."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from all.core.random import forked_random
from all.environments.workers import STOP_SIGNALS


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


@contextmanager
def torch_for_run(threads: int | None, seed: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    try:
        with forked_random(seed):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
