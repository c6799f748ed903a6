"""How much memory this process may take."""

import contextlib
import sys
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_memory() -> tuple[int, str]:
    """The tightest bound, in bytes, and the words that go before it in a message."""
    bounds = [(psutil.virtual_memory().total, "this machine has")]
    if sys.platform == "linux":
        import resource

        used = psutil.Process().memory_info()
        for kind, taken, option in ((resource.RLIMIT_AS, used.vms, "-v"), (resource.RLIMIT_DATA, used.data, "-d")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                bounds.append((max(0, limit - taken), f"ulimit {option} leaves"))
        bounds += [(limit, "this container or job is limited to") for limit in _control_group_limits()]
    return min(bounds)


def _control_group_limits() -> list[int]:
    """Containers and Slurm set them, on the process's own group or on any above it."""
    limits = []
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # not visible from here, or "max"
                    limits.append(int((CGROUPS / controllers / folder / name).read_text()))
    return limits
