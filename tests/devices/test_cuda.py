"""On a real GPU. `make test-gpu` runs these, with the other tests that have `cuda` in their names."""

import gc
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from all import Run, load, train
from all.approximation.capture import Captured, Compiler
from tests.helpers import needs_gpu

pytestmark = needs_gpu
LAST = f"cuda:{torch.cuda.device_count() - 1}"  # where there are several, not the current one
SHORT = {"steps": 400, "checkpoint_every": 200, "eval_episodes": 1, "eval_max_steps": 20, "quiet": True}
REPLAY = {"replay_start_size": 100, "replay_buffer_size": 1_000}


def test_ppo_learns_in_graphs_on_the_last_gpu(tmp_path, caplog):
    run = train("ppo", "CartPole-v1", steps=30_000, device=LAST, compile="on", out=tmp_path, quiet=True)
    assert "eagerly" not in caplog.text
    assert run.evaluate(device=LAST).mean >= 300
    assert [load(tmp_path, device=each).predict([0.0, 0, 0.1, 1])[0] for each in (LAST, "cpu")] == [1, 1]


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("rainbow", "Pong", REPLAY),
        ("sac", "Pendulum-v1", REPLAY),
        ("fqf", "CartPole-v1", REPLAY),
        ("ppo", "CartPole-v1", {"core": "lstm", "n_envs": 2, "n_steps": 32}),
    ],
)
def test_a_resumed_run_ends_with_the_same_bits(agent, env, settings, tmp_path, caplog):
    settings = {**SHORT, **settings, "device": LAST, "compile": "on"}
    whole = train(agent, env, out=tmp_path / "whole", **settings)
    resumed = train(agent, env, out=tmp_path / "resumed", on_checkpoint=lambda _: False, **settings)
    assert not resumed.summary["finished"]
    resumed.resume(quiet=True)
    assert "eagerly" not in caplog.text
    assert (resumed.path / "policy.safetensors").read_bytes() == (whole.path / "policy.safetensors").read_bytes()


def test_a_constant_made_inside_a_function_outlives_the_trace():
    captured = Captured(lambda x: x * torch.tensor([2.0, 3.0], device=x.device), Compiler(True))
    ones = torch.ones(2, device=LAST)
    captured(ones)
    gc.collect()
    litter = [torch.full((2,), 9.0, device=LAST) for _ in range(10_000)]  # takes any memory that was freed
    assert (captured.is_compiled, captured(ones).tolist(), litter[0].tolist()) == (True, [2, 3], [9, 9])


def test_after_a_failed_recording_eager_code_works():
    def function(x):
        return torch.linalg.inv(x + 0 * torch.rand_like(x))  # it waits for the GPU, to see if it should raise

    captured, stream = Captured(function, Compiler(True)), torch.cuda.current_stream(LAST)
    assert captured(2 * torch.eye(2, device=LAST)).tolist() == [[0.5, 0], [0, 0.5]]
    assert (captured.is_compiled, torch.cuda.current_stream(LAST)) == (False, stream)


def test_a_sweep_shares_the_gpus(command):
    assert command("sweep a2c CartPole-v1 --seeds 0-2 --steps 400 --device cuda --eval-episodes 1 --out s")[0] == 0
    assert [Run(folder).summary["finished"] for folder in Path("s").glob("*/*/seed-?")] == [True] * 3


def test_two_ranks_train_on_one_gpu_or_on_two(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    line += " -m all train a2c CartPole-v1 --steps 2000 --device cuda --out"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, *line.split(), tmp_path], env=environment, check=True, timeout=300)
    assert Run(tmp_path).summary["finished"]
