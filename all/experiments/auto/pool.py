"""Legs side by side, each in a process of its own. Where one runs changes nothing in its result."""

import pickle
import signal
import sys
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import gymnasium

from all.core import InputError, Interrupted, RunError
from all.core.random import forked_random
from all.environments.settings import EnvironmentSettings
from all.environments.workers import Worker, pickled
from all.experiments.auto.legs import Leg, Result, Trials
from all.policies.snapshot import pickle_by_value

POLL_EVERY = 0.1  # seconds


class _Remote:
    def __init__(self, payload: bytes) -> None:
        self._trials, specs = pickle.loads(payload)
        gymnasium.registry.update(specs)

    def try_simulator(self, settings: EnvironmentSettings) -> None:
        assert self._trials.request.source
        with forked_random(0), closing(self._trials.request.source.build(replace(settings, n_envs=1))) as environment:
            environment.reset(0)

    def run(self, leg: Leg, seconds: float | None) -> Result | None:
        with suppress(Interrupted):
            return self._trials.run(leg, seconds)
        return None

    def close(self) -> None:
        """Each leg has closed what it opened."""


class Pool:
    """`size` is 1 if legs can only run in the caller's own process."""

    def __init__(self, trials: Trials, settings: EnvironmentSettings, size: int) -> None:
        self._trials, self._settings, self.size = trials, settings, size
        self._payload = b""
        self._threads = ThreadPoolExecutor(size)  # that wait for the processes
        self._workers: list[Worker] = []
        self._running: dict[Future[Result | None], tuple[Leg, Worker]] = {}

    @property
    def running(self) -> list[Leg]:
        return [leg for leg, _ in self._running.values()]

    def open(self) -> bool:
        """Gives whether the simulator can leave this process. It goes as it is here, with what the user's program has
        set in its modules and registered with Gymnasium."""
        if self.size > 1 and not self._workers:
            try:
                with ExitStack() as registrations:
                    for module in list(sys.modules.values()):
                        pickle_by_value(module, registrations)
                    self._payload = pickled((self._trials, dict(gymnasium.registry)))
                self._workers.append(first := Worker(_Remote, self._payload))
                first.receive()
                first.send("try_simulator", self._settings)
                first.receive()
            except (pickle.PicklingError, TypeError, ValueError, InputError, RunError):
                self.close()
        return self.size > 1

    def submit(self, leg: Leg, seconds: float | None) -> None:
        busy = [worker for _, worker in self._running.values()]
        worker = next((each for each in self._workers if each not in busy), None)
        is_new = worker is None
        if worker is None:
            self._workers.append(worker := Worker(_Remote, self._payload))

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

    def close(self) -> None:
        """Between its training and its scoring a leg takes no notice of a signal, so that is sent until it stops."""
        while busy := [worker for future, (_, worker) in self._running.items() if not future.done()]:
            for worker in busy:
                worker.process.send_signal(signal.SIGTERM)
            wait(self._running, POLL_EVERY)
        for worker in self._workers:
            worker.process.kill()
        self._threads.shutdown()
        Worker.close_all(self._workers)
        self._workers, self._running, self.size = [], {}, 1
