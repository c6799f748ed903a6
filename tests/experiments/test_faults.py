"""Simulators that fail, hang or never end, and stops that come from outside."""

import os
import shlex
import signal
import subprocess
import sys
import time
from subprocess import STDOUT

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Discrete

from all import Run, load, train
from all.core import InputError, RunError
from tests.experiments.runs import outcome, start
from tests.tasks import Counting, Faulty

posix = pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
CAUSES = {
    "raises": "ZeroDivisionError: the pump stalled",
    "exits": "SystemExit",
    "nan": "observation is not finite",
    "huge": r"observation holds 1e\+30",
    "huge reward": r"reward holds 1e\+37",
    "dies": "worker process .* died",
}


def assert_a_fault_loses_nothing(folder, name, fault, workers):
    switch = folder / "broken"
    settings = {"n_envs": 1, "env_kwargs": {"fault": fault, "after": 60, "switch": str(switch)}}
    settings |= {"eval_every": 999} if workers else {}
    whole = start(folder / "whole", name, Faulty, **settings)
    switch.touch()
    with pytest.raises(RunError, match=rf"at step 60.*{CAUSES[fault]}.*Step 60 is saved"):
        start(folder / "run", name, Faulty, env_workers=workers, **settings)
    assert load(folder / "run").predict([1.0])[0] in (0, 1)
    switch.unlink()
    assert outcome(Run(folder / "run").resume(quiet=True))[:3] == outcome(whole)[:3]


@pytest.mark.parametrize(
    ("name", "fault"), [*(("dqn", fault) for fault in CAUSES if fault != "dies"), ("ppo", "raises"), ("ppo", "nan")]
)
def test_a_fault_saves_the_last_good_step_and_the_run_goes_on_exactly(name, fault, tmp_path):
    assert_a_fault_loses_nothing(tmp_path, name, fault, 0)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        pytest.param(name, fault, marks=() if (name, fault) == ("dqn", "exits") else pytest.mark.slow)
        for name in ("dqn", "ppo")
        for fault in CAUSES
    ],
)
def test_so_does_a_fault_in_a_worker(name, fault, tmp_path):
    assert_a_fault_loses_nothing(tmp_path, name, fault, 1)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_simulator_that_cannot_be_played_back_loses_only_its_episode(name, tmp_path):
    (switch := tmp_path / "broken").touch()
    with pytest.raises(RunError, match="Step 60 is saved"):
        options = {"fault": "nan", "after": 60, "switch": str(switch)}
        start(tmp_path / "run", name, Faulty, n_envs=1, env_kwargs=options, replay_actions="off")
    switch.unlink()
    run = Run(tmp_path / "run").resume(quiet=True)
    assert run.summary["finished"]
    assert {(row["return"], row["length"]) for row in run.episodes} == {(7, 7)}


SIMULATOR = """
import os, pathlib, time
import gymnasium, numpy as np

class Plant(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, fault):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "float32"), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 50:
            pathlib.Path("reached").touch()
            if self.fault == "key":
                {}["x"]
            if self.fault == "sleeps":
                time.sleep(999)
            if self.fault == "spins":
                sum(range(10**15))
        if self.fault == "prints":
            print("step", self.steps, flush=True)
        return np.zeros(1, "float32"), 1.0, self.steps % 7 == 0, False, {}
"""
LINE = 'train {} sim.py:Plant --out run --steps 100000000 --compile off --n-envs 1 --env-kwargs \'{{"fault": "{}"}}\''


def launched(folder, name, fault, *flags):
    """Once the simulator has reached its 50th step, with the processes that it has started by then."""
    (folder / "sim.py").write_text(SIMULATOR)
    line = [sys.executable, "-m", "all", *shlex.split(LINE.format(name, fault)), *flags]
    with (folder / "messages").open("w") as messages:
        process = subprocess.Popen(
            line, cwd=folder, stdout=subprocess.PIPE, stderr=STDOUT if fault == "prints" else messages
        )
    while not (folder / "reached").exists():
        assert process.poll() is None, (folder / "messages").read_text()
        time.sleep(0.02)
    return process, psutil.Process(process.pid).children(recursive=True)


def ended(process, children):
    try:
        process.wait(60)
        psutil.wait_procs(children, timeout=0.5)
        deadline = time.monotonic() + 30
        while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
            assert time.monotonic() < deadline, "a child is left"
            time.sleep(0.05)
    finally:
        process.kill()
        process.stdout.close()
    return process.returncode


def slow_but(*quick):
    return [
        pytest.param(name, workers, marks=() if (name, workers) in quick else pytest.mark.slow)
        for name in ("dqn", "ppo")
        for workers in "01"
    ]


@posix
@pytest.mark.parametrize(("name", "workers"), slow_but(("ppo", "1")))
def test_a_stop_breaks_off_a_step_that_never_returns(name, workers, tmp_path):
    process, children = launched(tmp_path, name, "sleeps", "--env-workers", workers)
    process.terminate()
    assert ended(process, children) == 128 + signal.SIGTERM
    assert 'sim.py", line 21' in (tmp_path / "messages").read_text()
    assert Run(tmp_path / "run").summary["steps"] == 50


@posix
@pytest.mark.slow
@pytest.mark.parametrize("workers", "01")
def test_so_does_max_time(workers, tmp_path):
    assert ended(*launched(tmp_path, "dqn", "sleeps", "--env-workers", workers, "--max-time", "12")) == 1
    assert Run(tmp_path / "run").summary["steps"] == 50


@posix
def test_native_code_that_never_returns_is_killed_and_shown(tmp_path):
    process, children = launched(tmp_path, "dqn", "spins", "--checkpoint-every", "20")
    process.terminate()
    assert ended(process, children) == -signal.SIGKILL
    assert 'sim.py", line 23' in (tmp_path / "messages").read_text()
    assert Run(tmp_path / "run").summary["steps"] == 40


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals on pipes")
@pytest.mark.parametrize("fault", ["spins", pytest.param("sleeps", marks=pytest.mark.slow)])
def test_a_hung_worker_ends_with_its_killed_parent(fault, tmp_path):
    process, children = launched(tmp_path, "dqn", fault, "--env-workers", "1")
    process.kill()
    assert len(children) == 2  # the worker and the watchdog
    assert ended(process, children) == -signal.SIGKILL


@posix
@pytest.mark.parametrize(("name", "workers"), [each for each in slow_but(("dqn", "0")) if each.values[1] == "0"])
def test_a_reader_that_leaves_saves_and_stops_the_run(name, workers, tmp_path):
    process, children = launched(tmp_path, name, "prints")
    process.stdout.close()
    assert ended(process, children) == 128 + signal.SIGPIPE
    assert Run(tmp_path / "run").summary["steps"] >= 49


@posix
@pytest.mark.slow
@pytest.mark.parametrize(("name", "workers"), slow_but())
def test_so_does_a_closed_terminal(name, workers, tmp_path):
    process, children = launched(tmp_path, name, "none", "--env-workers", workers)
    process.send_signal(signal.SIGHUP)
    assert ended(process, children) == 128 + signal.SIGHUP
    assert Run(tmp_path / "run").summary["steps"] >= 50


@pytest.mark.parametrize(("name", "workers"), slow_but(("ppo", "0")))
def test_an_error_shows_the_users_own_frames(name, workers, command, tmp_path):
    (tmp_path / "sim.py").write_text(SIMULATOR)
    status, _, messages = command(LINE.format(name, "key") + f" --env-workers {workers}")
    assert status == 1
    assert 'sim.py", line 19, in step' in messages
    assert "KeyError: 'x'" in messages
    assert "training.py" not in messages


def test_so_does_an_error_in_a_network(command, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n def forward(self, x):\n  return {}['x']\n"
        "def make(space):\n return Net()"
    )
    status, _, messages = command("train dqn CartPole-v1 --model net.py:make")
    assert status in (1, 2)
    assert 'net.py", line 4, in forward' in messages


class Endless(Counting):
    calls = 0

    def __init__(self, pause=0.0):
        super().__init__(length=np.inf)
        self.pause = pause

    def step(self, action):
        Endless.calls += 1
        time.sleep(self.pause)
        return np.ones(1, "float32"), 0.25, False, False, {}


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_an_endless_task_is_evaluated_cheaply_and_scored_per_step(name, tmp_path):
    Endless.calls = 0
    summary = train(name, Endless, out=tmp_path, steps=512, quiet=True).summary
    assert Endless.calls <= 1.25 * summary["steps"]
    assert summary["reward_per_step"] == summary["evaluation"]["reward_per_step"] == 0.25


def test_every_sitting_makes_progress_however_long_an_evaluation_is(tmp_path):
    settings = {"env_kwargs": {"pause": 0.001}, "eval_every": 20, "eval_episodes": 1, "eval_max_steps": 10**6}
    settings |= {"steps": 10**6, "compile": "off", "resume": True, "max_time": 0.3, "quiet": True}
    reached = [train("dqn", Endless, out=tmp_path, **settings).summary["steps"] for _ in range(4)]
    assert reached == sorted(set(reached))


def test_a_mask_that_a_method_gives_is_honoured(tmp_path):
    class Masked(Counting):
        def action_masks(self):
            return np.arange(4) == self.count[0] % 4

        def step(self, action):
            assert self.action_masks()[action]
            return super().step(action)

    for name in ("dqn", "ppo"):
        run = start(tmp_path / name, name, lambda: gymnasium.Wrapper(Masked(9, action_space=Discrete(4))))
        with pytest.raises(InputError, match="pass action_mask="):
            load(run.path).predict([1.0])


def test_bounds_that_stand_for_none_are_named(tmp_path):
    largest = np.finfo("float32").max
    with pytest.raises(InputError, match="needs finite action bounds of a real size"):
        train("sac", lambda: Counting(action_space=Box(-largest, largest, (1,))), out=tmp_path)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize("role", ["action_space", "observation_space"])
def test_a_billion_choices_are_refused_before_allocating(name, role, tmp_path):
    def make():
        env = Counting()
        setattr(env, role, Discrete(10**9))
        return env

    with pytest.raises(InputError, match="1,000,000,000"):
        train(name, make, out=tmp_path)


@posix
def test_replay_must_fit_under_the_address_space_limit(monkeypatch, tmp_path):
    monkeypatch.setattr("resource.getrlimit", lambda kind: (psutil.Process().memory_info().vms + 2**28, -1))
    with pytest.raises(InputError, match="--replay-buffer-size"):
        train("dqn", "CartPole-v1", out=tmp_path, steps=10**8, replay_buffer_size=3 * 10**7, max_time=0.1)
