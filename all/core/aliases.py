"""A tensor that a user's parts hold under several names is saved under each, and must come back as one."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from all.core.imports import is_users
from all.core.saving import find


@contextmanager
def keeping_aliases(root: Any) -> Iterator[None]:
    """Around a restore. Names that shared a tensor before it do so again, unless their values have parted."""
    places: dict[int, list[tuple[bool, dict[str, Any], str]]] = defaultdict(list)
    for part in find(root, object):
        own = getattr(part, "__dict__", {})
        for holder, may_move in ((own, is_users(type(part))), (own.get("_buffers", {}), False)):
            for name, value in holder.items():
                if isinstance(value, Tensor):
                    places[id(value)].append((may_move, holder, name))
    yield
    for shared in places.values():
        (_, holder, name), *others = sorted(shared, key=lambda place: place[0])
        for may_move, other, other_name in others:
            if may_move and _are_equal(holder.get(name), other.get(other_name)):
                other[other_name] = holder[name]


def _are_equal(one: object, other: object) -> bool:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return False
    return (one.dtype, one.device) == (other.dtype, other.device) and one.equal(other)
