"""Learning in a thread while a slow simulator steps. Actions are chosen first either way, so results are equal."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

TIMED_STEPS, STEPS_BETWEEN_TRIALS = 5, 500
SLOW_STEP = 1e-3  # seconds of waiting, below which handing over costs more than it gains
FIRST_UPDATES = 10  # compiling stays in the main thread


class Overlap:
    """Now and then it times some steps alone. It overlaps only those that wait, for a sleep, a socket or a program,
    and that leave torch's random stream, from which updates draw, alone."""

    def __init__(self, agent: Any) -> None:
        self._agent, self._pool = agent, ThreadPoolExecutor(1)
        self._calls, self._waits, self._draws, self._is_on = 0, [0.0] * TIMED_STEPS, False, False

    def advance(self, act: Callable[[], None], step: Callable[[], Any]) -> Any:
        phase, self._calls = self._calls % STEPS_BETWEEN_TRIALS, self._calls + 1
        if phase < TIMED_STEPS:
            act()
            return self._timed(step, phase)
        if not (self._is_on and self._agent.updates >= FIRST_UPDATES):
            act()
            return step()
        with self._agent.deferring() as learn:
            act()
            learning = self._pool.submit(_with_threads, torch.get_num_threads(), learn)
            try:
                return step()
            finally:
                learning.result()

    def _timed(self, step: Callable[[], Any], phase: int) -> Any:
        before, began = torch.get_rng_state(), time.perf_counter() - time.thread_time()
        state = step()
        self._waits[phase] = time.perf_counter() - time.thread_time() - began
        self._draws |= not torch.equal(before, torch.get_rng_state())
        self._is_on = sorted(self._waits)[1] > SLOW_STEP and not self._draws
        return state


def _with_threads(count: int, function: Callable[[], None]) -> None:
    """Each thread has these settings of its own, and results depend on them."""
    torch.set_flush_denormal(True)
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    function()
