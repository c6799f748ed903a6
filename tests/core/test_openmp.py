import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch

from all.experiments.process import torch_for_run

pytestmark = pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux's scheduler statistics")


@contextmanager
def a_rival_on_this_threads_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    rival = subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"])
    try:
        yield
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, cores)


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def comes_true(condition, pause):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        pause()
    return condition()


def test_a_run_on_busy_cores_has_more_openmp_threads_than_cores_until_it_is_free_and_sums_the_same():
    values = torch.randn(1 << 20, generator=torch.Generator().manual_seed(0))
    with torch_for_run(2, seed=0):
        free, before = values.sum(), threads()
        with a_rival_on_this_threads_core():
            assert comes_true(lambda: len(threads() - before) > os.cpu_count(), pause=lambda: None)
            assert torch.equal(values.sum(), free)
        assert comes_true(lambda: not threads() - before, pause=lambda: time.sleep(0.05))


def test_a_run_with_one_thread_starts_no_other():
    before = threads()
    with torch_for_run(1, seed=0):
        assert not threads() - before
