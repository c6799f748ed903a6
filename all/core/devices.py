"""Which device a name means in this process, how much of it is ours, and what a run on it needs."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from all.core.errors import InputError, choose

GPU_BYTES_FOR_A_JOB = 4 << 30  # each process has a CUDA context and libraries' workspaces, besides its networks


class GpuSlot(NamedTuple):
    """This process's place among those that use this machine's GPUs together. They take turns over them, unless they
    all name one."""

    place: int = 0
    among: int = 1
    takes_turns: bool = True


_slot = GpuSlot()
_is_planning = ContextVar("is_planning", default=False)


def use_gpu_slot(slot: GpuSlot) -> None:
    global _slot
    _slot = slot


@contextmanager
def planning_for_other_machines() -> Iterator[None]:
    """Inside, runs are only described, and nothing is refused because this machine lacks it."""
    token = _is_planning.set(True)
    try:
        yield
    finally:
        _is_planning.reset(token)


def is_planning() -> bool:
    return _is_planning.get()


def best_device() -> str:
    """For large networks."""
    return "cuda" if not is_planning() and usable_gpus() else "cpu"


def require_device(name: str) -> torch.device:
    """A GPU comes with its index, so that nothing depends on torch's current device."""
    kind, _, index = name.partition(":")
    counts = device_counts()
    kind = choose("--device", kind, counts)
    if not (index or "0").isdecimal() or (int(index or 0) >= counts[kind] and not is_planning()):
        raise InputError(f"--device {name} is not available on this machine; --device cpu is")
    if kind != "cuda" or is_planning():
        return torch.device("cpu" if is_planning() else kind)
    usable = usable_gpus()
    if not usable or (index and int(index) not in usable):
        gpu = torch.cuda.get_device_name(int(index or 0))
        raise InputError(f"torch {torch.__version__} has no kernels for the {gpu}; install another, or --device cpu")
    if index:
        return torch.device("cuda", int(index))
    if _slot.among == 1 and torch.cuda.current_device() in usable:
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cuda", usable[_slot.place % len(usable)])


def device_counts() -> dict[str, int]:
    return {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}


def usable_gpus() -> list[int]:
    """Those that this build of torch has kernels for. Running one to see would take memory on every GPU."""
    return [index for index in range(torch.cuda.device_count()) if torch.cuda.is_available() and _has_kernels(index)]


def gpu_memory(device: torch.device) -> int:
    """This process's share, in bytes."""
    if device.type != "cuda":
        return 0
    gpus = len(usable_gpus()) if _slot.takes_turns and _slot.among > 1 else 1
    return torch.cuda.get_device_properties(device).total_memory // len(range(_slot.place % gpus, _slot.among, gpus))


def jobs_that_fit(name: str) -> int:
    """How many runs with `--device name` the GPUs have room for."""
    gpus = [require_device(name).index] if ":" in name else usable_gpus()
    smallest = min(torch.cuda.get_device_properties(index).total_memory for index in gpus)
    return len(gpus) * max(1, round(smallest / GPU_BYTES_FOR_A_JOB))


@contextmanager
def running_on(name: object) -> Iterator[None]:
    """Inside, a GPU is torch's current one, and kernels give the same bits each time. Enter it before seeding."""
    device = require_device(str(name))
    with ExitStack() as stack:
        if device.type == "cuda":
            torch.cuda.init()  # until then, its generator can be neither read nor restored
            stack.enter_context(torch.cuda.device(device))
        if device.type != "cpu":
            stack.enter_context(_deterministic_kernels())
        yield


@contextmanager
def _deterministic_kernels() -> Iterator[None]:
    """Where a user's layer has no such kernel, torch says so and goes on."""
    cudnn, memory = torch.backends.cudnn, torch.utils.deterministic
    before: Any = torch.get_deterministic_debug_mode(), cudnn.benchmark, memory.fill_uninitialized_memory  # type: ignore[attr-defined]

    def put(mode: int, benchmark: bool, fill: bool) -> None:
        torch.set_deterministic_debug_mode(mode)
        cudnn.benchmark, memory.fill_uninitialized_memory = benchmark, fill  # type: ignore[attr-defined]

    put(max(before[0], 1), False, False)  # timing kernels would choose others each time, and filling is slow
    try:
        yield
    finally:
        put(*before)


def _has_kernels(index: int) -> bool:
    """Machine code runs on later GPUs of its own major version, and PTX, listed as `compute`, on all later ones."""
    built = [found.groups() for name in torch.cuda.get_arch_list() if (found := re.match(r"(sm|compute)_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(index)
    return not built or any(  # ROCm's names are of another kind
        int(version) <= 10 * major + minor and (kind == "compute" or int(version) // 10 == major)
        for kind, version in built
    )
