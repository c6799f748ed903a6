"""A watchdog process, which ends a run that is asked to stop while its simulator hangs.

A thread would not do: Python runs no handler and no other thread while native code holds the interpreter. This file
runs as a script, and imports neither torch nor the rest of this library.
"""

import contextlib
import json
import mmap
import os
import select
import signal
import sys
import time

AFTER_A_SIGNAL, AFTER_THE_DEADLINE = 3.0, 5.0  # seconds for which a call may go on


def watch(run: int, memory: int, deadline: float, stops: list[int], break_off: int, show_stack: int | None) -> None:
    """Standard input gets the number of each signal that process `run` gets. It is killed only with `show_stack`."""
    for number in stops:
        signal.signal(number, signal.SIG_IGN)  # a scheduler signals every process of a job
    clock = memoryview(mmap.mmap(memory, 0)).cast("d")
    stopped, stuck, stuck_since = float("inf"), 0.0, 0.0
    while os.getppid() == run:
        if select.select([0], [], [], 0.25)[0]:
            if not (numbers := os.read(0, 64)):
                return
            if set(numbers) & set(stops):
                stopped = min(stopped, time.monotonic())
        began, slowest, now = clock[0], clock[1], time.monotonic()
        due = min(max(began, stopped) + AFTER_A_SIGNAL, max(began, deadline) + max(AFTER_THE_DEADLINE, 2 * slowest))
        if not began or now < due:
            continue
        if began != stuck:
            stuck, stuck_since = began, now
            os.kill(run, break_off)
        elif show_stack and now - stuck_since > max(AFTER_A_SIGNAL, 2 * slowest):
            _kill(run, show_stack)


def _kill(run: int, show_stack: int) -> None:
    import psutil

    os.kill(run, show_stack)
    time.sleep(0.3)
    with contextlib.suppress(OSError):
        os.write(2, b"all: error: the simulator does not answer, so this ends now. The last checkpoint is kept\n")
    process = psutil.Process(run)
    for each in [process, *process.children(recursive=True)]:
        if each.pid != os.getpid():
            with contextlib.suppress(psutil.Error):
                each.kill()
    sys.exit()


if __name__ == "__main__":
    watch(*json.loads(sys.argv[1]))
