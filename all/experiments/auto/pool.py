"""Legs side by side, each in a process of its own. Where one runs changes nothing in its result."""

import signal
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from all.core import Interrupted
from all.environments.workers import Worker
from all.experiments.auto.legs import Leg, Result, Trials

POLL_EVERY = 0.1  # seconds


class _Remote:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    def run(self, leg: Leg, seconds: float | None) -> Result | None:
        with suppress(Interrupted):
            return self._trials.run(leg, seconds)
        return None

    def close(self) -> None:
        """Each leg has closed what it opened."""


class Pool:
    def __init__(self, trials: Trials, size: int) -> None:
        self._trials, self.size = trials, size
        self._threads = ThreadPoolExecutor(size)  # that wait for the processes
        self._workers: list[Worker] = []
        self._running: dict[Future[Result | None], tuple[Leg, Worker]] = {}

    @property
    def running(self) -> list[Leg]:
        return [leg for leg, _ in self._running.values()]

    def submit(self, leg: Leg, seconds: float | None) -> None:
        busy = [worker for _, worker in self._running.values()]
        worker = next((each for each in self._workers if each not in busy), None)
        is_new = worker is None
        if worker is None:
            self._workers.append(worker := Worker(_Remote, self._trials))

        def run() -> Result | None:
            if is_new:
                worker.receive()
            worker.send("run", leg, seconds)
            return worker.receive()

        self._running[self._threads.submit(run)] = leg, worker

    def finished(self) -> list[tuple[Leg, Result | None]]:
        """It waits a moment for one, and raises what that raised."""
        done = wait(self._running, POLL_EVERY, FIRST_COMPLETED).done
        return [(self._running.pop(each)[0], each.result()) for each in done]

    def close(self, saves: bool = True) -> None:
        """Between its training and its scoring a leg takes no notice of a signal, so that is sent until it stops.

        There is then no room but the caller's own process.
        """
        while saves and (busy := [worker for future, (_, worker) in self._running.items() if not future.done()]):
            for worker in busy:
                worker.process.send_signal(signal.SIGTERM)
            wait(self._running, POLL_EVERY)
        for worker in self._workers:
            worker.process.kill()
        self._threads.shutdown()
        Worker.close_all(self._workers)
        self._workers, self._running, self.size = [], {}, 1
