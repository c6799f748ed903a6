"""Gymnasium spaces as trees of the four kinds that agents understand."""

from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Sequence, Tuple

from all.core.errors import InputError
from all.core.tree import Tree, path_name, tree_leaves, tree_map, tree_paths

LEAF_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
NO_BOUND = 1e30  # people write float32's largest number for none


def space_tree(space: Space) -> Tree:
    """`space` with Dict and Tuple as plain dictionaries and tuples, laid out as its values are."""
    if isinstance(space, Dict):
        return {key: space_tree(child) for key, child in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(space_tree(child) for child in space.spaces)
    return space


def tree_space(tree: Tree) -> Space:
    if isinstance(tree, dict):
        return Dict(OrderedDict((key, tree_space(child)) for key, child in tree.items()))
    if isinstance(tree, tuple):
        return Tuple([tree_space(child) for child in tree])
    return tree


def leaf_spaces(space: Space) -> list[Any]:
    return tree_leaves(space_tree(space))


def require_supported(space: Space, role: str) -> None:
    for path, leaf in tree_paths(space_tree(space)):
        if not isinstance(leaf, LEAF_SPACES):
            is_set = role == "observation" and isinstance(leaf, (Sequence, Graph))
            advice = "Only a factory of single environments may give sets" if is_set else "A --wrapper can convert it"
            raise InputError(
                f"{path_name(role, path)} is a {type(leaf).__name__} space; expected Box, Discrete, MultiDiscrete or "
                f"MultiBinary, or a Dict or Tuple of them. {advice}"
            )


def tensor_dtype(leaf: Any) -> np.dtype:
    """The type in which states hold values of a leaf space. Pixels stay bytes."""
    if leaf.dtype.kind == "f":
        return np.dtype(np.float32)
    is_byte = isinstance(leaf, (Box, MultiBinary)) and (leaf.dtype in (np.uint8, bool) or isinstance(leaf, MultiBinary))
    return np.dtype(np.uint8 if is_byte else np.int64)


def choices(leaf: Any) -> list[int]:
    """The number of options in each dimension of a discrete leaf space. It is empty for a Box."""
    if isinstance(leaf, Discrete):
        return [int(leaf.n)]
    if isinstance(leaf, MultiDiscrete):
        return leaf.nvec.flatten().tolist()
    return [2] * int(np.prod(leaf.shape)) if isinstance(leaf, MultiBinary) else []


def all_choices(space: Space) -> list[int]:
    """`choices` of every leaf. An action mask has one entry for each choice, in this order."""
    return [count for leaf in leaf_spaces(space) for count in choices(leaf)]


def lowest(leaf: Any) -> np.ndarray:
    """The first value of each discrete dimension."""
    return np.full(leaf.shape, getattr(leaf, "start", 0), np.int64)


def centre_and_half_width(box: Box) -> tuple[torch.Tensor, torch.Tensor]:
    """The middle of each dimension's range, and half that range. An unbounded dimension gives 0 and 1."""
    bounded = _is_bounded(box)
    low, high = np.where(bounded, box.low, -1.0), np.where(bounded, box.high, 1.0)
    return torch.tensor((high + low) / 2, dtype=torch.float32), torch.tensor((high - low) / 2, dtype=torch.float32)


def finite_ends(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The bounds. A missing one is 1 beyond 0, or beyond the other bound where that excludes 0."""
    low = np.where(box.low > -NO_BOUND, box.low, np.minimum(box.high, 0) - 1)
    return low, np.where(box.high < NO_BOUND, box.high, np.maximum(box.low, 0) + 1)


def _is_bounded(box: Box) -> np.ndarray:
    return np.isfinite(box.low) & np.isfinite(box.high) & (box.high.astype(float) - box.low.astype(float) < NO_BOUND)


def require_bounded(box: Box, user: str) -> None:
    if not _is_bounded(box).all():
        raise InputError(
            f"{user} needs finite action bounds of a real size, but low is {box.low} and high is {box.high}; "
            "ppo does not"
        )


def stacked_space(space: Space, frames: int) -> Space:
    """The space of `frames` observations joined along their first axis, as `FrameStack` joins them."""

    def repeat(values: Any) -> np.ndarray:
        return np.concatenate([np.atleast_1d(values)] * frames)

    def stack(leaf: Any) -> Space:
        if isinstance(leaf, Box):
            return Box(repeat(leaf.low), repeat(leaf.high), dtype=leaf.dtype)
        if isinstance(leaf, MultiBinary):
            return MultiBinary(repeat(np.zeros(leaf.shape)).shape)
        return MultiDiscrete(repeat(np.reshape(choices(leaf), leaf.shape)), start=repeat(lowest(leaf)))

    return space if frames == 1 else tree_space(tree_map(stack, space_tree(space)))


def space_to_json(space: Any) -> dict[str, Any]:
    if own := getattr(space, "own", None):  # a padded set, whose room is a setting
        if isinstance(own, Sequence):
            return {"kind": "Sequence", "items": space_to_json(own.feature_space), "stack": own.stack}
        edges = None if own.edge_space is None else space_to_json(own.edge_space)
        return {"kind": "Graph", "items": space_to_json(own.node_space), "edges": edges}
    if isinstance(space, Dict):
        return {"kind": "Dict", "spaces": [[key, space_to_json(child)] for key, child in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "spaces": [space_to_json(child) for child in space.spaces]}
    described = {"shape": [int(size) for size in space.shape], "dtype": str(space.dtype)}
    if isinstance(space, Box):
        return {"kind": "Box", **described, "low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
    if isinstance(space, MultiBinary):
        return {"kind": "MultiBinary", **described, "n": np.asarray(space.n).tolist()}
    kind = "Discrete" if isinstance(space, Discrete) else "MultiDiscrete"
    return {"kind": kind, **described, "choices": choices(space), "start": lowest(space).flatten().tolist()}


def space_from_json(data: dict[str, Any]) -> Space:
    if data["kind"] in ("Sequence", "Graph"):
        items, edges = space_from_json(data["items"]), data.get("edges") and space_from_json(data["edges"])
        return Graph(items, edges) if "edges" in data else Sequence(items, stack=data["stack"])
    if data["kind"] == "Dict":
        return tree_space({key: space_from_json(child) for key, child in data["spaces"]})
    if data["kind"] == "Tuple":
        return Tuple([space_from_json(child) for child in data["spaces"]])
    shape, dtype = tuple(data["shape"]), data["dtype"]
    if data["kind"] == "Box":
        low, high = (np.resize(np.array(data[end], object).astype(dtype), shape) for end in ("low", "high"))
        return Box(low, high, shape, dtype)
    if data["kind"] == "MultiBinary":
        return MultiBinary(data["n"])
    if data["kind"] == "Discrete":
        return Discrete(data["choices"][0], start=data["start"][0], dtype=dtype)
    return MultiDiscrete(np.reshape(data["choices"], shape), dtype, start=np.reshape(data["start"], shape))


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """A single value where all are equal. Infinities are text, since JSON has none."""
    values = bound.flatten()
    values = values[:1] if (values == values[:1]).all() else values
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]


def as_chosen(space: Any, actions: np.ndarray) -> np.ndarray:
    """From the environment's own values. Agents give floats for any Box, and number discrete actions from 0."""
    is_box = isinstance(space, Box)
    return np.asarray(actions, np.float32) if is_box else np.asarray(actions.astype(np.int64) - lowest(space))
