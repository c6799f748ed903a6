"""The immutable values that flow from environments, through bodies, into agents."""

from __future__ import annotations

import math
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from all.core.tree import Tree, tree_leaves, tree_map

Device = torch.device | str
STANDARD_FIELDS = ("observation", "reward", "done", "mask")
_SCALAR_TYPES: dict[str, Callable[[Any], Any]] = {"reward": float, "done": bool, "mask": float}


class State:
    """One observation, the reward that led to it, and whether the episode has ended.

    | The episode                 | `done` | `mask` |
    |-----------------------------|--------|--------|
    | Running                     | False  | 1      |
    | Terminated                  | True   | 0      |
    | Truncated (time limit)      | True   | 1      |
    | Life lost, the game goes on | False  | 0      |

    `x` is an observation or a mapping of fields, so a dictionary observation is `State({"observation": d})`.
    """

    __slots__ = ("_fields", "frames", "shape")
    _fields: dict[str, Any]
    shape: tuple[int, ...]
    frames: int  # how many consecutive frames the observation stacks; replay keeps only the newest

    def __init__(self, x: Any, device: Device | None = None, **fields: Any) -> None:
        fields = _gather_fields(x, fields, device)
        fields.setdefault("reward", 0.0)
        fields.setdefault("done", False)
        fields.setdefault("mask", not fields["done"])
        self._fill(_with_python_scalars(fields), (), 1)

    @staticmethod
    def wrap(fields: dict[str, Any], shape: tuple[int, ...], frames: int = 1) -> Any:
        """A state over complete, correctly shaped fields, with no checks or copies."""
        state = object.__new__(StateArray if shape else State)
        state._fill(fields, shape, frames)
        return state

    @staticmethod
    def from_gym(output: Any, device: Device = "cpu", dtype: Any = None) -> State:
        """Convert a bare observation, the pair from `reset`, or the five values from `step`."""
        info: Mapping[str, Any] = {}
        observation, reward, terminated, truncated = output, 0.0, False, False
        if isinstance(output, tuple) and output and isinstance(output[-1], Mapping):
            if len(output) == 2:
                observation, info = output
            elif len(output) == 5:
                observation, reward, terminated, truncated, info = output
            else:
                raise ValueError(f"Gymnasium's reset gives 2 values and its step 5, but these are {len(output)}")

        def copy(leaf: Any) -> Tensor:
            if isinstance(dtype, torch.dtype):
                return torch.tensor(np.array(leaf), dtype=dtype)
            return _as_tensor(leaf) if dtype is None else torch.from_numpy(np.array(leaf, dtype=dtype))

        standard = (tree_map(copy, observation), reward, terminated or truncated, not terminated)
        return State({**info, **dict(zip(STANDARD_FIELDS, standard, strict=True))}, device)

    @staticmethod
    def array(states: Sequence[State]) -> StateArray:
        """Stack states of one shape along a new first axis. A field that some lack becomes a list with `None`s."""
        if not states or any(state.shape != states[0].shape for state in states):
            raise ValueError(f"need one or more states of one shape, but got {[state.shape for state in states]}")
        keys = dict.fromkeys(key for state in states for key in state._fields)
        fields = {key: _stack([state.get(key) for state in states], states[0].device) for key in keys}
        return State.wrap(fields, (len(states), *states[0].shape), states[0].frames)

    @property
    def observation(self) -> Tree:
        return self._fields["observation"]

    @property
    def reward(self) -> Any:
        return self._fields["reward"]

    @property
    def done(self) -> Any:
        return self._fields["done"]

    @property
    def mask(self) -> Any:
        return self._fields["mask"]

    @property
    def device(self) -> torch.device:
        return tree_leaves(self.observation)[0].device

    def update(self, key: str, value: Any) -> Self:
        """A new state with one field set."""
        if key == "observation":
            return State.wrap({**self._fields, key: tree_map(_as_tensor, value)}, self.shape)
        if key in _SCALAR_TYPES:
            value = (
                _flag_or_float(key, value, self.shape, self.done.device) if self.shape else _SCALAR_TYPES[key](value)
            )
        return State.wrap({**self._fields, key: value}, self.shape, self.frames)

    def to(self, device: Device) -> Self:
        return State.wrap(_moved(self._fields, device), self.shape, self.frames)

    def apply(self, model: Callable[..., Tensor], *keys: str) -> Tensor:
        """Run `model` on the named fields as one flat batch, and zero its output where `mask` is 0."""
        return self.apply_mask(self.as_output(model(*[self.as_input(key) for key in keys])))

    def as_input(self, key: str) -> Tree:
        """A field with exactly one leading batch axis."""
        if len(self.shape) == 1:
            return self._fields[key]
        return tree_map(lambda leaf: self._reshaped(_as_tensor(leaf), (math.prod(self.shape),)), self._fields[key])

    def as_output(self, tensor: Tensor) -> Tensor:
        """The inverse of `as_input`, for what a model made of it."""
        return tensor if len(self.shape) == 1 else tensor.reshape((*self.shape, *tensor.shape[1:]))

    def apply_mask(self, tensor: Tensor) -> Tensor:
        if not self.shape:
            return tensor * self.mask
        return tensor * self.mask.reshape(self.shape + (1,) * (tensor.ndim - len(self.shape)))

    def flatten(self) -> StateArray:
        return self.view((math.prod(self.shape),))

    def view(self, shape: Sequence[int]) -> StateArray:
        if not self.shape:
            return State.array([self]).view(shape)
        new_shape = tuple(self.mask.reshape(tuple(shape)).shape)
        return self._rearranged(lambda leaf: self._reshaped(leaf, new_shape))

    def get(self, key: str, default: Any = None) -> Any:
        return self._fields.get(key, default)

    def keys(self) -> KeysView[str]:
        return self._fields.keys()

    def items(self) -> ItemsView[str, Any]:
        return self._fields.items()

    def __getitem__(self, key: Any) -> Any:
        return self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fields)

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("states are immutable; `update(key, value)` returns a new one")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("states are immutable")

    def __setitem__(self, key: str, value: Any) -> NoReturn:
        raise TypeError("states are immutable; `update(key, value)` returns a new one")

    def __reduce__(self) -> tuple[Any, ...]:
        return State.wrap, (self._fields, self.shape, self.frames)

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value!r}" for key, value in self._fields.items())
        return f"{type(self).__name__}(shape={self.shape}, {fields})"

    def _fill(self, fields: dict[str, Any], shape: tuple[int, ...], frames: int) -> None:
        _set_fields(self, fields)
        _set_shape(self, shape)
        _set_frames(self, frames)

    def _reshaped(self, leaf: Tensor, shape: tuple[int, ...]) -> Tensor:
        return leaf.reshape((*shape, *leaf.shape[len(self.shape) :]))

    def _rearranged(self, rearrange: Callable[[Tensor], Tensor]) -> Any:
        """Apply one change of the leading axes to every field. Lists follow their rows' numbers."""

        def follow(leaf: Any) -> Any:
            if isinstance(leaf, (Tensor, np.ndarray)):
                return rearrange(_as_tensor(leaf))
            if not isinstance(leaf, list):
                return leaf
            for _ in self.shape[1:]:
                leaf = [item for row in leaf for item in row]
            return _pick(leaf, rearrange(torch.arange(len(leaf), device=self.done.device).view(self.shape)).tolist())

        fields = tree_map(follow, self._fields)
        shape = tuple(fields["done"].shape)
        return State.wrap(fields if shape else _with_python_scalars(fields), shape, self.frames)


# The slots' own setters, which get round `__setattr__`.
_set_fields, _set_shape, _set_frames = (vars(State)[name].__set__ for name in ("_fields", "shape", "frames"))


class StateArray(State):
    """The fields of `State`, each with the leading axes `shape`. An integer index gives a `State`."""

    __slots__ = ()

    def __init__(self, x: Any, shape: Sequence[int], device: Device | None = None, **fields: Any) -> None:
        shape, fields = tuple(shape), _gather_fields(x, fields, device)
        leaves = tree_leaves(fields["observation"])
        for leaf in leaves:
            if leaf.shape[: len(shape)] != shape:
                raise ValueError(f"an observation of shape {tuple(leaf.shape)} does not start with {shape}")
        device = leaves[0].device
        fields["reward"] = _flag_or_float("reward", fields.get("reward", 0.0), shape, device)
        fields["done"] = _flag_or_float("done", fields.get("done", False), shape, device)
        fields["mask"] = _flag_or_float("mask", fields["mask"] if "mask" in fields else ~fields["done"], shape, device)
        self._fill(fields, shape, 1)

    @staticmethod
    def cat(arrays: Sequence[StateArray], axis: int = 0) -> StateArray:
        """Join arrays along one of their leading axes."""
        axis = range(len(arrays[0].shape))[axis]
        keys = dict.fromkeys(key for array in arrays for key in array._fields)
        fields: dict[str, Any] = {}
        for key in keys:
            parts = [array.get(key, np.full(array.shape, None).tolist()) for array in arrays]
            if any(isinstance(part, list) for part in parts):
                fields[key] = _join_lists([part if isinstance(part, list) else part.tolist() for part in parts], axis)
            else:
                fields[key] = tree_map(lambda *leaves: torch.cat([_as_tensor(leaf) for leaf in leaves], axis), *parts)
        return State.wrap(fields, tuple(fields["done"].shape), arrays[0].frames)

    def with_rows(self, which: Sequence[bool], other: StateArray) -> StateArray:
        """A flat array with the rows of `other` where `which` is true."""
        if not any(which):
            return self
        if all(which):
            return other
        return StateArray.cat([self, other])[torch.from_numpy(np.arange(len(self)) + len(self) * np.array(which, bool))]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._fields[key]
        return self._rearranged(lambda leaf: leaf[key])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


def as_array(value: Any) -> np.ndarray:
    """A tensor from any device, or anything that NumPy takes, with no copy where none is needed."""
    if not isinstance(value, Tensor):
        return np.asarray(value)
    try:
        return value.numpy()
    except (RuntimeError, TypeError):  # it has a gradient, or is on a GPU
        return value.numpy(force=True)


def _gather_fields(x: Any, overrides: dict[str, Any], device: Device | None) -> dict[str, Any]:
    fields = {**(dict(x.items()) if isinstance(x, (Mapping, State)) else {"observation": x}), **overrides}
    if fields.get("observation") is None:
        raise ValueError("a state needs an observation; for a dictionary observation d, pass {'observation': d}")
    fields["observation"] = tree_map(_as_tensor, fields["observation"])
    return fields if device is None else _moved(fields, device)


def _as_tensor(value: Any) -> Tensor:
    """Tensors pass; anything else is copied, and float64 becomes the float32 that networks take."""
    if isinstance(value, Tensor):
        return value
    tensor = torch.from_numpy(np.array(value))
    return tensor.float() if tensor.dtype == torch.float64 else tensor


def _moved(fields: dict[str, Any], device: Device) -> dict[str, Any]:
    return tree_map(lambda leaf: leaf.to(device) if isinstance(leaf, Tensor) else leaf, fields)


def _with_python_scalars(fields: dict[str, Any]) -> dict[str, Any]:
    return {**fields, **{key: convert(fields[key]) for key, convert in _SCALAR_TYPES.items()}}


def _flag_or_float(key: str, value: Any, shape: tuple[int, ...], device: Device) -> Tensor:
    dtype = torch.bool if key == "done" else torch.float32
    if isinstance(value, (bool, int, float)):
        return torch.full(shape, value, dtype=dtype, device=device)
    tensor = _as_tensor(value).to(device, dtype)
    if tensor.shape != shape:
        raise ValueError(f"{key} has shape {tuple(tensor.shape)}, but the states have shape {shape}")
    return tensor


def _stack(values: list[Any], device: Device) -> Any:
    """One tensor, or tree of them, where the values allow it, and otherwise the list itself."""
    if all(isinstance(value, (bool, int, float, np.number, np.bool_)) for value in values):
        return _as_tensor(values).to(device)
    shapes = [tree_map(lambda leaf: leaf.shape if isinstance(leaf, Tensor) else None, value) for value in values]
    if all(shape == shapes[0] for shape in shapes) and None not in tree_leaves(shapes[0]):
        return tree_map(lambda *leaves: torch.stack(leaves), *values)
    return values


def _pick(items: list[Any], numbers: Any) -> Any:
    if not isinstance(numbers, list):
        return items[numbers]
    is_flat = not (numbers and isinstance(numbers[0], list))
    return list(map(items.__getitem__ if is_flat else partial(_pick, items), numbers))


def _join_lists(lists: Sequence[list[Any]], axis: int) -> list[Any]:
    if axis == 0:
        return list(chain.from_iterable(lists))
    return [_join_lists(rows, axis - 1) for rows in zip(*lists, strict=True)]


def info_values(states: State, key: str) -> Any:
    """One for each row, or `None` if no row has it. A dot goes one level in."""
    first, *path = [key] if key in states else key.split(".")
    column = states.get(first)
    if column is None or not path:
        return column
    for name in path:
        column = [value.get(name) if isinstance(value, Mapping) else None for value in column]
    return column if any(value is not None for value in column) else None
