"""Whether only the library's own code can reach an agent, which allows some short cuts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from all.core.imports import is_users
from all.core.saving import find

_sealed = ContextVar("sealed", default=False)
is_sealed = _sealed.get


@contextmanager
def sealed() -> Iterator[None]:
    """Inside, nothing of a user's changes an agent's parts, writes into a row or keeps a batch."""
    token = _sealed.set(True)
    try:
        yield
    finally:
        _sealed.reset(token)


def has_users_parts(root: Any) -> bool:
    return any(is_users(type(part)) and not isinstance(part, np.random.Generator) for part in find(root, object))
