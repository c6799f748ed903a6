"""Learning in a thread while a slow simulator steps. Actions are chosen first either way, so results are equal."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from types import FrameType

import torch

from all.agents import ReplayAgent
from all.core import State

TIMED_STEPS, STEPS_BETWEEN_TRIALS = 5, 500
SLOW_STEP = 1e-3  # seconds of waiting, below which handing over costs more than it gains
FIRST_UPDATES = 10  # compiling stays in the main thread
Step = Callable[[Callable[[], None] | None], State]  # it calls its argument just before the simulators


class Overlap:
    """Now and then it times some steps alone, and overlaps only where they mostly wait: for a sleep, a socket or a
    program.

    Updates draw from torch's generator, which all threads share, and any step may draw from it or seed it too. So a
    simulator's first call of torch waits for the updates, which puts the two in the order that they have alone.
    """

    def __init__(self, agent: ReplayAgent) -> None:
        self._agent, self._pool = agent, ThreadPoolExecutor(1)
        self._calls, self._are_slow = 0, [False] * TIMED_STEPS

    def advance(self, act: Callable[[], None], step: Step) -> State:
        phase, self._calls = self._calls % STEPS_BETWEEN_TRIALS, self._calls + 1
        if phase < TIMED_STEPS:
            act()
            return self._timed(step, phase)
        if self._are_slow.count(False) > 1 or self._agent.updates < FIRST_UPDATES or sys.getprofile():
            act()
            return step(None)
        learning: list[Future[None]] = []

        def begin_learning() -> None:
            learning.append(self._pool.submit(_with_threads, torch.get_num_threads(), learn))
            sys.setprofile(partial(_wait_before_torch, learning))

        with self._agent.deferring() as learn:
            act()
            try:
                return step(begin_learning)
            finally:
                sys.setprofile(None)
                for each in learning:
                    each.result()

    def _timed(self, step: Step, phase: int) -> State:
        began, worked = time.perf_counter(), time.thread_time()
        state = step(None)
        worked = time.thread_time() - worked
        self._are_slow[phase] = time.perf_counter() - began - worked > max(SLOW_STEP, worked)
        return state


def _wait_before_torch(learning: list[Future[None]], frame: FrameType, event: str, function: object) -> None:
    """A profile hook, since torch's own hooks miss seeding."""
    if event == "call":
        module = frame.f_globals.get("__name__")
    elif event == "c_call":
        module = function.__module__ or type(getattr(function, "__self__", None)).__module__
    else:
        return
    if str(module).partition(".")[0] == "torch":
        sys.setprofile(None)
        wait(learning)


def _with_threads(count: int, function: Callable[[], None]) -> None:
    """Each thread has these settings of its own, and results depend on them."""
    torch.set_flush_denormal(True)
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    function()
