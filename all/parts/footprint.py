"""Refuses, before anything is allocated, what cannot fit in memory."""

import itertools
import math
from collections.abc import Sequence

from gymnasium import Space

from all.core import InputError
from all.core.devices import gpu_memory, is_planning
from all.core.machine import usable_memory
from all.core.spaces import all_choices, leaf_spaces, tensor_dtype
from all.memory.rows import is_compressible
from all.parts.task import Task

ROW_OVERHEAD = 64  # bytes of flags, rewards, positions and priorities
TYPICAL_COMPRESSION = 5


def require_room_for_replay(task: Task, transitions: int, compress: bool, hidden_bytes: int) -> None:
    row = hidden_bytes + ROW_OVERHEAD + _action_bytes(task)
    for leaf in leaf_spaces(task.observation_space):
        dtype, values = tensor_dtype(leaf), math.prod(leaf.shape) // task.frames
        row += values * dtype.itemsize // (TYPICAL_COMPRESSION if compress and is_compressible(dtype, values) else 1)
    _require(row * transitions, f"a replay buffer of {transitions:,} transitions", "--replay-buffer-size")


def require_room_for_networks(task: Task, hidden: Sequence[int]) -> None:
    """A lower bound: one network's weights, gradients and two moments. One-hot codes and choices each need a row."""
    codes, choices = (sum(all_choices(space)) for space in (task.observation_space, task.action_space))
    weights = sum(a * b for a, b in itertools.pairwise([max(codes, 1), *hidden, max(choices, 1)]))
    what = f"a network with {codes:,} one-hot inputs, layers of {list(hidden)} and {choices:,} discrete actions"
    _require(16 * weights, what, "--hidden, or split a large Discrete into a MultiDiscrete")


def fits_on_gpu(task: Task, transitions: int) -> bool:
    """Whether uncompressed replay takes under a third of our share of the GPU, which leaves room to grow and learn."""
    frame = observation_bytes(task.observation_space) // task.frames
    return 3 * frame * transitions < gpu_memory(task.device)


def require_room_for_rows(task: Task, rows: int, what: str, flags: str) -> None:
    """For whole observations, of which three copies exist while a rollout is shuffled or a batch becomes floats."""
    row = observation_bytes(task.observation_space) + _action_bytes(task) + ROW_OVERHEAD
    _require(3 * rows * row, f"{what} of {rows:,} observations", flags)


def observation_bytes(space: Space) -> int:
    return sum(math.prod(leaf.shape) * tensor_dtype(leaf).itemsize for leaf in leaf_spaces(space))


def _action_bytes(task: Task) -> int:
    return sum(8 * math.prod(leaf.shape) for leaf in leaf_spaces(task.action_space))


def _require(needed: int, what: str, flags: str) -> None:
    total, owner = usable_memory()
    if needed > total and not is_planning():
        raise InputError(f"{what} needs about {needed / 1e9:,.1f} GB, but {owner} {total / 1e9:,.1f} GB; lower {flags}")
