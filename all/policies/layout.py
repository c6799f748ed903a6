"""Any action as two flat vectors: the index chosen in each discrete dimension, and the continuous values."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.core import State
from all.core.spaces import all_choices, finite_ends, space_tree
from all.core.tree import Tree, tree_leaves, tree_like, tree_map
from all.policies.selectors import masked


class ActionLayout:
    """Agents number discrete actions from 0; the environment adds a space's `start`."""

    def __init__(self, space: Space) -> None:
        self._tree = space_tree(space)
        self._leaves = tree_leaves(self._tree)
        self.choices = all_choices(space)
        boxes = [leaf for leaf in self._leaves if isinstance(leaf, Box)]
        low, high = (
            np.concatenate([np.zeros(0), *(getattr(box, end).flatten() for box in boxes)]).astype(np.float32)
            for end in ("low", "high")
        )
        self.box = Box(low, high)  # all continuous values
        self.size = len(low)

    def join(self, indices: Tensor | None, values: Tensor | None) -> Tree:
        """From (..., controls) and (..., size) to an action."""
        flat: dict[bool, Any] = {False: indices, True: values}
        used, leaves = {False: 0, True: 0}, []
        for leaf in self._leaves:
            is_box, size = isinstance(leaf, Box), math.prod(leaf.shape)
            part = flat[is_box][..., used[is_box] : used[is_box] + size]
            leaves.append(part.reshape((*part.shape[:-1], *leaf.shape)))
            used[is_box] += size
        return tree_like(self._tree, leaves)

    def split(self, actions: Tree) -> tuple[Any, Any]:
        """The inverse of `join`."""
        indices: list[Tensor] = []
        values: list[Tensor] = []

        def collect(leaf: Space, part: Tensor) -> None:
            flat = part.reshape(*part.shape[: part.ndim - len(leaf.shape or ())], -1)
            if isinstance(leaf, Box):
                values.append(flat)
            else:
                indices.append(flat)

        tree_map(collect, self._tree, actions)
        return torch.cat(indices, -1) if indices else None, torch.cat(values, -1) if values else None

    def random(self, n: int, mask: Tensor | None = None, noise: Tensor | None = None) -> Tree:
        """`n` uniformly drawn legal actions. `noise` is `HeldNoise`'s."""
        indices = values = None
        if self.choices:
            scores = masked(torch.rand(n, sum(self.choices)) if noise is None else noise[:, : sum(self.choices)], mask)
            indices = torch.stack([control.argmax(-1) for control in scores.split(self.choices, -1)], -1)
        if self.size:
            low, high = map(torch.from_numpy, finite_ends(self.box))
            values = torch.lerp(low, high, torch.rand(n, self.size) if noise is None else noise[:, -self.size :])
        return self.join(indices, values)

    def sometimes_random(self, actions: Tree, chance: float, states: State) -> Tree:
        coins = torch.rand(len(states)) < chance
        random = self.random(len(states), states.to("cpu").get("action_mask"))
        return tree_map(lambda a, b: b.where(coins.view(-1, *[1] * (a.ndim - 1)), a), actions, random)
