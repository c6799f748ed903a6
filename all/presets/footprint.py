"""Refuses, before anything is allocated, a memory that cannot fit."""

import math

import psutil

from all.core import InputError
from all.core.devices import gpu_memory, is_planning
from all.core.spaces import leaf_spaces, tensor_dtype
from all.memory.rows import is_compressible
from all.presets.networks import Task

ROW_OVERHEAD = 64  # bytes of flags, rewards, positions and priorities
TYPICAL_COMPRESSION = 5


def require_room_for_replay(task: Task, transitions: int, compress: bool) -> None:
    row = ROW_OVERHEAD + _action_bytes(task)
    for leaf in leaf_spaces(task.observation_space):
        dtype, values = tensor_dtype(leaf), math.prod(leaf.shape) // task.frames
        row += values * dtype.itemsize // (TYPICAL_COMPRESSION if compress and is_compressible(dtype, values) else 1)
    _require(row * transitions, f"a replay of {transitions:,} transitions", "--replay-buffer-size")


def fits_on_gpu(task: Task, transitions: int) -> bool:
    """Whether uncompressed replay takes under a third of our share of the GPU, which leaves room to grow and learn."""
    frame = _observation_bytes(task) // task.frames
    return 3 * frame * transitions < gpu_memory(task.device)


def require_room_for_rows(task: Task, rows: int, what: str, flags: str) -> None:
    """For whole observations, of which three copies exist while a rollout is shuffled or a batch becomes floats."""
    row = _observation_bytes(task) + _action_bytes(task) + ROW_OVERHEAD
    _require(3 * rows * row, f"{what} of {rows:,} rows", flags)


def _observation_bytes(task: Task) -> int:
    return sum(math.prod(leaf.shape) * tensor_dtype(leaf).itemsize for leaf in leaf_spaces(task.observation_space))


def _action_bytes(task: Task) -> int:
    return sum(8 * math.prod(leaf.shape) for leaf in leaf_spaces(task.action_space))


def _require(needed: int, what: str, flags: str) -> None:
    total = psutil.virtual_memory().total
    if needed > total and not is_planning():
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB, but this machine has {total / 1e9:,.1f} GB; lower {flags}"
        )
