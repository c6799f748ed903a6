"""Jobs as processes on this machine."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from all.core.devices import GpuSlot, use_gpu_slot
from all.core.threads import usable_cores
from all.studies.sweeps.job import Job


class _Worker(NamedTuple):
    """Closing `pipe` tells the process to save and end. `terminate` would kill it outright on Windows."""

    job: Job
    process: Any
    pipe: Any


class LocalLauncher:
    """`capacity` jobs at a time share the CPU cores evenly, and take turns over the GPUs."""

    poll_every = 0.1  # seconds

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._threads = max(1, usable_cores() // capacity)
        self._slots: dict[int, _Worker] = {}
        # A fork server imports torch once for all jobs.
        can_fork = "forkserver" in multiprocessing.get_all_start_methods()
        self._context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
        if can_fork:
            self._context.set_forkserver_preload([__name__, "torch.utils.tensorboard"])

    def start(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            slot = next(slot for slot in range(self.capacity) if slot not in self._slots)
            gpu_slot = GpuSlot(slot, self.capacity, takes_turns=":" not in str(job.settings.get("device")))
            reader, pipe = self._context.Pipe(duplex=False)
            process = self._context.Process(target=_work, args=(job, self._threads, gpu_slot, reader))
            process.start()
            reader.close()
            self._slots[slot] = _Worker(job, process, pipe)

    def alive(self) -> set[Job]:
        self._slots = {slot: worker for slot, worker in self._slots.items() if worker.process.is_alive()}
        return {worker.job for worker in self._slots.values()}

    def stop(self, job: Job) -> None:
        for worker in self._slots.values():
            if worker.job == job:
                worker.pipe.close()

    def close(self) -> None:
        """Each job saves before it ends."""
        for worker in self._slots.values():
            worker.pipe.close()
        for worker in self._slots.values():
            worker.process.join()


def _work(job: Job, threads: int, gpu_slot: GpuSlot, reader: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the run takes it over, there is nothing to save
    threading.Thread(target=_stop_when_closed, args=(reader,), daemon=True).start()
    torch.set_num_threads(threads)
    use_gpu_slot(gpu_slot)
    sys.exit(job.train())


def _stop_when_closed(reader: Any) -> None:
    """The pipe also closes if the sweep is killed. So even then its jobs save and unlock their folders."""
    with suppress(EOFError, OSError):
        reader.recv()
    if hasattr(signal, "pthread_kill"):  # which also wakes the main thread from a system call
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)
