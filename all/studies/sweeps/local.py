"""Jobs as processes on this machine."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

import torch

from all.core.threads import usable_cores
from all.studies.sweeps.job import Job


class LocalLauncher:
    """`capacity` jobs at a time share the cores evenly, and take turns over the GPUs."""

    poll_every = 0.1

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._threads = max(1, usable_cores() // capacity)
        self._slots: dict[int, tuple[Job, Any]] = {}
        # A fork server imports torch once for all jobs.
        can_fork = "forkserver" in multiprocessing.get_all_start_methods()
        self._context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
        if can_fork:
            self._context.set_forkserver_preload([__name__, "torch.utils.tensorboard"])

    def start(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            slot = next(slot for slot in range(self.capacity) if slot not in self._slots)
            process = self._context.Process(target=_work, args=(job, self._threads, slot))
            process.start()
            self._slots[slot] = job, process

    def alive(self) -> set[Job]:
        self._slots = {slot: pair for slot, pair in self._slots.items() if pair[1].is_alive()}
        return {job for job, _ in self._slots.values()}

    def stop(self, job: Job) -> None:
        for own, process in self._slots.values():
            if own == job:
                process.terminate()

    def close(self) -> None:
        """Each job saves before it ends."""
        for _, process in self._slots.values():
            process.terminate()
        for _, process in self._slots.values():
            process.join()


def _work(job: Job, threads: int, slot: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the run takes it over, there is nothing to save
    threading.Thread(target=_stop_with_sweep, daemon=True).start()
    torch.set_num_threads(threads)
    if torch.cuda.device_count() > 1:
        torch.cuda.set_device(slot % torch.cuda.device_count())
    sys.exit(job.train())


def _stop_with_sweep() -> None:
    """Even if the sweep is killed, its jobs save and end, and so free their folders for its repeat."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
