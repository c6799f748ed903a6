"""Sweeps and ranks that are stopped from outside."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from all import Run
from all.storage.checkpoint import Checkpoint

pytestmark = pytest.mark.skipif(os.name != "posix", reason="POSIX signals")


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.02)


def results(folder):
    return {
        file.parent.relative_to(folder): (file.read_bytes(), [row["return"] for row in Run(file.parent).episodes])
        for file in Path(folder).glob("*/*/*/policy.safetensors")
        if file.with_name("summary.json").exists() and Run(file.parent).summary["finished"]  # a kill may come between
    }


def test_a_sweep_killed_halfway_and_repeated_equals_one_never_stopped(command):
    line = "sweep dqn,a2c CartPole-v1,Acrobot-v1 --seeds 0-1 --steps 300 --hidden 8 --replay-start-size 100 --n-envs 2"
    line += " --checkpoint-every 100 --eval-every 0 --jobs 2 --out "
    process = subprocess.Popen([sys.executable, "-m", "all", *(line + "killed").split()], start_new_session=True)
    wait_for(lambda: len(list(Path("killed").glob("*/*/*/summary.json"))) >= 3, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert len(results("killed")) < 8
    assert command(line + "killed")[0] == command(line + "whole")[0] == 0
    assert len(results("whole")) == 8
    assert results("killed") == results("whole")


def test_a_job_of_submitit_that_is_preempted_is_requeued_and_ends_the_same(command):
    line = "sweep dqn CartPole-v1 --steps 2500 --hidden 8 --eval-every 0 --out "
    process = subprocess.Popen([sys.executable, "-m", "all", *f"{line}preempted --slurm cluster=local".split()])
    episodes = Path("preempted/dqn/CartPole-v1/seed-0/episodes.csv")
    wait_for(lambda: episodes.exists() and episodes.read_text().count("\n") > 5, process)
    (task,) = (
        child
        for child in psutil.Process(process.pid).children(recursive=True)
        if "submitit.core._submit" in child.cmdline()
    )
    task.send_signal(signal.SIGUSR2)
    assert process.wait() == 0
    assert "Resuming at step" in episodes.parent.with_suffix(".log").read_text()
    assert command(line + "whole")[0] == 0
    assert results("preempted") == results("whole") != {}


RANKS = """
from all import train
from tests.tasks import DelayTask

if __name__ == "__main__":
    quick = {"threads": 1, "eval_every": 0, "quiet": True, "compile": "off"}
    train("ppo", DelayTask, steps=3_000, n_steps=16, out="ppo", eval_episodes=20, **quick)
    quick |= {"steps": 300, "hidden": [8], "replay_start_size": 100, "norm": "batch", "reward_scaler": "standard"}
    quick["checkpoint_every"] = 160
    train("rainbow", "CartPole-v1", out="whole", **quick)
    stopped = train("rainbow", "CartPole-v1", out="resumed", on_checkpoint=lambda _: False, **quick)
    assert not stopped.summary["finished"]
    stopped.resume(quiet=True)
"""


def test_two_ranks_learn_one_policy_and_resume_exactly(command):
    Path("ranks.py").write_text(RANKS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} ranks.py"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, *torchrun.split()], env=environment, check=True)

    assert Run("ppo").summary["evaluation"]["mean"] == 1.5  # chance earns 0.9
    assert {episode["env"] for episode in Run("ppo").episodes} == set(range(16))
    for run, parts in {"ppo": ["policy", "v"], "whole": ["q"]}.items():
        state = Checkpoint(Path(run, "checkpoint")).load()
        first, second = state, state["ranks"][1]
        assert first["environment"]["seed"] != second["environment"]["seed"]
        first, second = first["agent"], second["agent"]
        assert first["reward_scaler"] == second["reward_scaler"]
        for part in parts:
            torch.testing.assert_close(first[part]["model"], second[part]["model"], rtol=0, atol=0)
    assert Path("resumed/policy.safetensors").read_bytes() == Path("whole/policy.safetensors").read_bytes()
    assert "torchrun --nproc-per-node 2" in command("resume whole --steps 900")[2]
