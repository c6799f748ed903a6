"""The one way in which anything that affects the next step is saved and restored."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from all.core.imports import is_users
from all.core.state import State

T = TypeVar("T")

# Marks, in a state dict, a part that never changes under its name, so that checkpoints write it once.
CONSTANT = "__constant__"
_ENCODED = {
    "__state__",
    "__bytes__",
    "__set__",
    "__deque__",
    "__array__",
    "__part__",
}  # what is no dictionary once decoded

_log = logging.getLogger("all")


class _Unbuilt(ValueError):
    """A part's class is not stored, so it can only be filled, and not made."""


class Stateful:
    """Gives an object `state_dict` and `load_state_dict`, over tensors and plain values.

    NumPy generators and attributes with a `state_dict` (the "parts") are saved automatically. Declare the rest
    (counters, arrays, tensors, states, and lists or dictionaries of them) in `saved`, which adds to the base classes'.
    What is declared is stored without a leading underscore. As in torch, a state dict shares memory with the object.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    unsaved: ClassVar[tuple[str, ...]] = ()  # what is built again from settings, or stored in some other way

    def state_dict(self) -> dict[str, Any]:
        return {key: encode(getattr(self, name)) for key, name in saved_names(self).items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, name in saved_names(self).items():
            setattr(self, name, restore(getattr(self, name), state[key]))


class SavesItsData:
    """Needs no `saved` list: besides its parts, every attribute that is plain data is saved, so that users' own classes
    resume as they are. Name in `unsaved` any that should not be."""

    saved: ClassVar[tuple[str, ...]] = ()
    unsaved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        values = {key: getattr(self, name) for key, name in saved_names(self, plain_too=True).items()}
        return {key: _marked(x) if is_users(type(self)) else encode(x) for key, x in values.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Every key, since an attribute may first be set while acting.
        names = {key: f"_{key}" if f"_{key}" in declared(self) else key for key in state}
        for key, name in (names | saved_names(self)).items():
            if name not in declared(self, "unsaved"):
                setattr(self, name, restore_as_built(vars(self).get(name), state[key], f"{type(self).__name__}.{name}"))


def declared(owner: Any, which: str = "saved") -> set[str]:
    return {name for kind in type(owner).__mro__ for name in vars(kind).get(which, ())}


def saved_names(owner: Any, plain_too: bool = False) -> dict[str, str]:
    """From each key of a state dict to its attribute."""
    named, left_out, own = declared(owner), declared(owner, "unsaved"), vars(owner)
    return {
        name[1:] if name in named and name.startswith("_") and name[1:] not in own else name: name
        for name, value in own.items()
        if name not in left_out
        and (name in named or parts_in(value) or (plain_too and (_is_plain_or_parts(value) or is_record(value))))
    }


def find(root: Any, kind: type[T]) -> list[T]:
    """Every part of `root` that is a `kind`, once each, layers of networks included."""
    return list({id(part): part for part in _parts(root) if isinstance(part, kind)}.values())


def constant(name: str, value: Any) -> dict[str, Any]:
    return {CONSTANT: name, "value": value}


def is_plain(value: Any) -> bool:
    """Whether `value` is data that can be saved, and holds no part."""
    if isinstance(value, (dict, list, tuple, deque, set)):
        return all(map(is_plain, value.items() if isinstance(value, dict) else value))
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, (Tensor, State, bool, int, float, str, bytes))


def is_record(value: Any) -> bool:
    """Whether `value` is a small helper, such as a tally or a running mean, that has only plain attributes."""
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    if is_frozen or callable(value) or isinstance(value, (Space, Enum)) or type(value).__module__.startswith("all."):
        return False
    return not is_plain(value) and bool(fields := getattr(value, "__dict__", None)) and is_plain(fields)


def encode(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if _saves_itself(value):
        return value.state_dict()
    if isinstance(value, State):
        # An environment may put any object in `info`. That is no reason to lose a run.
        fields = {key: field for key, field in value.items() if is_plain(field)}
        return {"__state__": encode(fields), "shape": value.shape, "frames": value.frames}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"__array__": torch.from_numpy(np.require(value, requirements=["C", "W"]))}
    if isinstance(value, np.generic):
        return {"__array__": torch.from_numpy(np.array([value])), "scalar": True}
    if isinstance(value, dict):
        if not all(map(_suits_json, value)):
            return {"__items__": [(encode(key), _encoded_item(item, value)) for key, item in value.items()]}
        return {key: _encoded_item(item, value) for key, item in value.items()}
    if isinstance(value, bytes):
        return {"__bytes__": value.hex()}
    if isinstance(value, set):
        return {"__set__": encode(list(value))}
    if isinstance(value, deque):
        return {"__deque__": encode(list(value)), "maxlen": value.maxlen}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_encoded_item(item, value) for item in value)
    if value is None or isinstance(value, (Tensor, bool, int, float, str)):
        return value
    if is_record(value):
        return {"__record__": encode(vars(value))}
    raise TypeError(f"cannot save a {type(value).__name__}: use tensors, arrays, states and plain values")


def restore(current: Any, saved: Any) -> Any:
    """`saved` as a live value. Parts are filled in place, since other parts and captured graphs hold on to them."""
    if _saves_itself(current) and isinstance(saved, dict):
        saved = saved.get("__part__", saved)
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
    elif _saves_itself(current):
        current.load_state_dict(saved)
    elif isinstance(current, Tensor) and current.requires_grad:
        current.detach().copy_(saved)
    elif isinstance(current, Tensor) and isinstance(saved, Tensor):
        return saved.to(current.device, copy=True)  # not in place: a state may hold the same tensor
    elif isinstance(saved, dict) and "__record__" in saved:
        if current is not None:  # its class is not stored, so one that `build` did not make starts anew
            vars(current).update(decode(saved["__record__"]))
    elif isinstance(current, dict) and _is_dictionary(saved):
        return _restored_dictionary(current, saved)
    elif isinstance(current, (list, tuple)) and isinstance(saved, (list, tuple)):
        return _restored_sequence(current, saved)
    else:
        return decode(saved)
    return current


def restore_as_built(current: Any, saved: Any, name: str) -> Any:
    """For a user's container, whose parts may have come later. The run matters more than they do."""
    try:
        return restore(current, saved)
    except _Unbuilt:
        _log.warning("Going on without the parts that %s gained after it was built. Build them at the start.", name)
        return current


def decode(saved: Any) -> Any:
    if isinstance(saved, Tensor):
        return saved.clone()
    if isinstance(saved, dict):
        if "__part__" in saved:
            raise _Unbuilt("a part was saved where none is built")
        if "__state__" in saved:
            return State.wrap(decode(saved["__state__"]), tuple(saved["shape"]), saved["frames"])
        if "__bytes__" in saved:
            return bytes.fromhex(saved["__bytes__"])
        if "__items__" in saved:
            return dict(decode(saved["__items__"]))
        if "__set__" in saved:
            return set(decode(saved["__set__"]))
        if "__deque__" in saved:
            return deque(decode(saved["__deque__"]), saved["maxlen"])
        if "__array__" in saved:
            array = saved["__array__"].numpy().copy()
            return array[0] if saved.get("scalar") else array
        return {key: decode(item) for key, item in saved.items()}
    if isinstance(saved, (list, tuple)):
        return type(saved)(decode(item) for item in saved)
    return saved


def _marked(value: Any) -> Any:
    """A user's container of parts may be built empty, and must not then be filled with their states."""
    saved = encode(value)
    if type(value) not in (dict, list) or not parts_in(value) or "__items__" in saved:
        return saved
    if isinstance(saved, dict):
        return {key: {"__part__": each} for key, each in saved.items()}
    return [{"__part__": each} for each in saved]


def _encoded_item(item: Any, container: Any) -> Any:
    """Among plain values, a part is marked, or its state could be taken for one of them."""
    return {"__part__": encode(item)} if _saves_itself(item) and not parts_in(container) else encode(item)


def _suits_json(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_suits_json, key))
    return isinstance(key, str) or not isinstance(key, (bytes, np.generic))


def _is_plain_or_parts(value: Any) -> bool:
    if isinstance(value, dict):
        return is_plain(list(value)) and _is_plain_or_parts(list(value.values()))
    if isinstance(value, (list, tuple)):
        return all(map(_is_plain_or_parts, value))
    return _saves_itself(value) or is_plain(value)


def _restored_dictionary(current: dict[Any, Any], saved: dict[Any, Any]) -> dict[Any, Any]:
    """A `Counter` or a `defaultdict` stays one, and so do those inside it."""
    saved = {decode(key): item for key, item in saved["__items__"]} if "__items__" in saved else saved
    if parts_in(current):
        for key, part in current.items():
            restore(part, saved[key])
        if len(saved) > len(current):
            raise _Unbuilt(f"parts were saved under {list(saved)}, but are built under {list(current)}")
        return current
    # A factory shows what kind of container an item is. Any other might draw random numbers.
    make = getattr(current, "default_factory", None) or (lambda: None)
    items = {
        key: restore(
            current.get(key, make() if key not in current and isinstance(item, (dict, list, tuple)) else None), item
        )
        for key, item in saved.items()
    }
    if type(current) is dict:
        return items
    current.clear()
    current.update(items)
    return current


def _restored_sequence(current: Sequence[Any], saved: Sequence[Any]) -> Any:
    if parts := parts_in(current):
        for index, part in enumerate(parts):
            restore(part, saved[index])
        if len(saved) > len(parts):
            raise _Unbuilt(f"{len(saved)} parts were saved in a list that is built with {len(parts)}")
        return current
    if len(saved) != len(current):
        return decode(saved)
    items = map(restore, current, saved)
    return type(current)(*items) if hasattr(current, "_fields") else type(saved)(items)  # type: ignore[call-arg]


def _is_dictionary(saved: Any) -> bool:
    return isinstance(saved, dict) and not saved.keys() & _ENCODED


def _saves_itself(value: Any) -> bool:
    return isinstance(value, np.random.Generator) or hasattr(type(value), "load_state_dict")


def parts_in(value: Any) -> list[Any]:
    """`value` if it is a part, or the items of a container that holds only parts."""
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else [value]
    return list(items) if all(map(_saves_itself, items)) else []


def _parts(root: Any) -> Iterator[Any]:
    if isinstance(root, nn.Module):
        yield from root.modules()
        return
    yield root
    if hasattr(type(root), "saved"):
        for child in vars(root).values():
            for part in parts_in(child):
                yield from _parts(part)
