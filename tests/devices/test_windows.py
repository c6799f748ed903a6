"""What Windows does differently, imitated on any system."""

import gc
import io
import multiprocessing
import sys
import time
from pathlib import Path

import psutil
import pytest

from all import Run, load, train
from all.cli import main
from all.studies.sweeps.local import LocalLauncher
from all.studies.sweeps.plan import pairs

SMALL = {"steps": 40, "hidden": [4], "eval_episodes": 0, "replay_start_size": 30, "quiet": True}
WINDOWS = """
import multiprocessing, os, signal
from gymnasium.envs.classic_control import CartPoleEnv
from all.environments import stalls

def make():
    if multiprocessing.parent_process() and hasattr(signal, "pthread_kill"):
        del signal.pthread_kill
        stalls.BREAK_OFF = None
        os.kill = lambda *_: os._exit(1)
    return CartPoleEnv()
"""


def test_help_goes_through_a_cp1252_pipe(monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["train", "ppo", "CartPole-v1", "--help"]) == 0
    assert all(word in pipe.buffer.getvalue() for word in (b"--discount-factor", b"GAMMA", b"LAMDA"))


def test_stopping_a_sweep_saves_where_signals_cannot_be_sent(tmp_path, monkeypatch):
    (tmp_path / "windows.py").write_text(WINDOWS)
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "terminate", multiprocessing.process.BaseProcess.kill)
    settings = {"steps": 10**6, "checkpoint_every": 0, "eval_every": 0, "compile": "off"}
    (job,) = pairs("dqn", f"{tmp_path}/windows.py:make", tmp_path, None, None, settings)
    launcher = LocalLauncher(1)
    launcher.start([job])
    try:
        while not job.progress()[0]:
            assert launcher.alive()
            time.sleep(0.02)
    finally:
        launcher.close()
    assert Run(job.folder).summary["steps"] >= job.progress()[0]
    assert "stopped by SIGTERM" in job.log.read_text()


def test_a_file_that_a_reader_has_open_is_replaced_once_it_is_closed(tmp_path, monkeypatch):
    replace, refused = Path.replace, set()

    def replace_unless_open(new, old):
        if old not in refused:
            refused.add(old)
            error = PermissionError(13, "Access is denied")
            error.winerror = 5
            raise error
        return replace(new, old)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    assert train("dqn", "CartPole-v1", out=tmp_path, **SMALL).summary["finished"]
    assert tmp_path / "summary.json" in refused


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="this system does not list mapped files")
def test_no_file_stays_mapped_after_resuming_or_loading(tmp_path):
    def look(event=None):
        mapped.append([each.path for each in psutil.Process().memory_maps() if each.path.startswith(str(tmp_path))])

    settings, mapped = {**SMALL, "eval_episodes": 1, "eval_every": 35, "eval_max_steps": 5, "prioritized": True}, []
    run = train("dqn", "CartPole-v1", out=tmp_path, on_evaluation=lambda _: False, **settings)
    gc.disable()
    try:
        run.resume(on_evaluation=look, quiet=True)
        look(load(tmp_path))
    finally:
        gc.enable()
    assert mapped == [[], []]
