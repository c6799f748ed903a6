"""Sweeps on machines with GPUs, and from a login node that has none."""

import json
import multiprocessing
from pathlib import Path
from types import SimpleNamespace

import pytest

from all.core.devices import GpuSlot, gpu_memory, require_device, use_gpu_slot
from all.studies.sweeps import sweep

SMALL = "--steps 8 --hidden 4 --eval-episodes 0"


@pytest.mark.parametrize(
    ("flags", "shares"),
    [
        ("--device cuda", [(0, 4), (1, 4), (0, 4), (1, 4)]),
        ("--device cuda --jobs 3", [(0, 4), (1, 8), (0, 4)]),
        ("--device cuda:1", [(1, 4), (1, 4)]),
        ("--device cpu", [(None, 0)] * 6),
    ],
)
def test_jobs_divide_the_gpus_and_their_memory(flags, shares, gpus, command, monkeypatch):
    """Each share is a GPU's index, and gigabytes of it. The machine has 16 cores, and the jobs never end."""
    gpu_slots = []

    def process(target, args):
        gpu_slots.extend(each for each in args if isinstance(each, GpuSlot))
        return SimpleNamespace(start=lambda: None, join=lambda: None, is_alive=lambda: True)

    context = SimpleNamespace(Process=process, Pipe=multiprocessing.Pipe, set_forkserver_preload=lambda names: None)
    monkeypatch.setattr(multiprocessing, "get_context", lambda method: context)
    monkeypatch.setattr(sweep, "usable_cores", lambda: 16)
    assert command(f"sweep dqn CartPole-v1 --seeds 0-5 --out s --max-time 0.1 {SMALL} {flags}")[0] == 0
    found = []
    for gpu_slot in gpu_slots:
        use_gpu_slot(gpu_slot)
        device = require_device(flags.split()[1])
        found.append((device.index, gpu_memory(device) >> 30))
    assert found == shares


@pytest.mark.parametrize(
    ("recorded", "flags"),
    [
        ({"precision": "bfloat16"}, ""),
        ({"device": "cuda:99"}, "--device cuda:99"),
        ({"replay_buffer_size": 10**13}, f"--replay-buffer-size {10**13}"),
    ],
)
def test_a_login_node_repeats_a_sweep_that_it_could_not_run(recorded, flags, command):
    assert command(f"train dqn CartPole-v1 --out s/dqn/CartPole-v1/seed-0 {SMALL}")[0] == 0
    file = Path("s/dqn/CartPole-v1/seed-0/config.json")
    record = json.loads(file.read_text())
    file.write_text(json.dumps({**record, "settings": record["settings"] | recorded}))
    line = f"sweep dqn CartPole-v1 --out s {SMALL} {flags}"
    status, table, _ = command(f"{line} --slurm cluster=local")
    assert (status, table.splitlines()[-1:]) == (0, ["1 done"])
    assert command(line)[0] == (2 if flags else 0)  # without Slurm, this machine's limits do count
