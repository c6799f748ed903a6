"""Reinforcement learning. Write `from all import train, load`: `import all` would shadow the builtin."""

from importlib import import_module
from typing import Any

from all.installation import require_sole_owner

require_sole_owner()

_HOMES = {
    "Rule": "all.experiments",
    "Run": "all.experiments",
    "State": "all.core",
    "StateArray": "all.core",
    "build": "all.experiments",
    "check": "all.experiments",
    "load": "all.experiments",
    "train": "all.experiments",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # Lazy, so that `all --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'all' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
