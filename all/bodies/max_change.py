"""A limit on how far each continuous action moves in a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.core import InputError
from all.core.spaces import centre_and_half_width, space_tree
from all.core.tree import Tree, tree_leaves, tree_like, tree_map

ROUNDING = 2.0**-22  # of a value: a move is this much shorter, so that float32's sum never carries it past the limit
# Shown its very last action, a policy learns to cancel its own exploration noise with the next. Without the noise, that
# feedback swings it to and fro at the limit. So it is shown a running average, in which the last action has this share.
LATEST_SHARE = 0.2


class ChangeLimit:
    """The limit, as functions of tensors that remember nothing.

    A row of `last` holds the last continuous actions, a 1, and the running average of those before them. A row of
    zeros starts an episode, whose first action is free, since nothing says where the actuator stands.
    """

    def __init__(self, changes: Sequence[float], action_space: Space) -> None:
        self._actions = space_tree(action_space)
        boxes = [leaf for leaf in tree_leaves(self._actions) if isinstance(leaf, Box)]
        if not boxes:
            raise InputError(f"--max-change limits continuous actions, and these are {action_space}")
        low, high = (
            np.concatenate([getattr(box, end).ravel() for box in boxes], dtype="f4") for end in ("low", "high")
        )
        self.size, is_whole = len(low), np.concatenate([np.full(box.low.size, box.dtype.kind != "f") for box in boxes])
        if len(changes) not in (1, self.size):
            raise InputError(
                f"--max-change needs one number, or one for each of the {self.size} continuous actions, "
                f"not {len(changes)}"
            )
        self.changes = np.where(is_whole, np.floor(changes), changes)
        if not self.changes.all():
            raise InputError("--max-change must be at least 1 for an action of whole numbers, or that could never move")
        self._changes = torch.tensor(self.changes, dtype=torch.float32)
        self._low, self._high = torch.from_numpy(low), torch.from_numpy(high)
        self._centre, half_width = centre_and_half_width(Box(low, high))
        self._half_width = half_width.clamp(min=1e-8)

    def start(self, rows: int) -> Tensor:
        return torch.zeros(rows, 2 * self.size + 1)

    def average(self, last: Tensor) -> Tensor:
        """What the agent is shown of its actions, from -1 to 1 within the bounds."""
        return (self._average(last) - self._centre) / self._half_width * self._has_acted(last)

    def limited(self, actions: Tree, last: Tensor) -> Tree:
        """Each continuous action as near to the one asked for as its bounds and the limit allow."""
        before = last[:, : self.size]
        values = self._continuous(actions).maximum(self._low).minimum(self._high)
        reach = (self._changes - ROUNDING * (before.abs() + self._changes)).clamp(min=0)
        values = torch.where(self._has_acted(last) > 0, values.maximum(before - reach).minimum(before + reach), values)
        leaves, used = [], 0
        for space, leaf in self._paired(actions):
            if isinstance(space, Box):
                leaf = values[:, used : used + space.low.size].reshape(-1, *space.shape)
                leaf, used = leaf if space.dtype.kind == "f" else leaf.round(), used + space.low.size
            leaves.append(leaf)
        return tree_like(self._actions, leaves)

    def after(self, actions: Tree, last: Tensor) -> Tensor:
        """`last`, once these have been taken."""
        values = self._continuous(actions)
        earlier = torch.where(self._has_acted(last) > 0, self._average(last), values)
        return torch.cat([values, torch.ones_like(values[:, :1]), earlier], 1)

    def in_log(self, actions: Tree, done: np.ndarray) -> Tensor:
        """For each row of logged episodes, as much of `last` as `limited` reads."""
        after = self.after(tree_map(torch.tensor, actions), self.start(len(done)))
        return torch.cat([self.start(1), after.masked_fill(torch.tensor(done)[:, None], 0)[:-1]])

    def _has_acted(self, last: Tensor) -> Tensor:
        return last[:, self.size : self.size + 1]

    def _average(self, last: Tensor) -> Tensor:
        return LATEST_SHARE * last[:, : self.size] + (1 - LATEST_SHARE) * last[:, self.size + 1 :]

    def _continuous(self, actions: Tree) -> Tensor:
        boxes = [leaf.reshape(-1, space.low.size) for space, leaf in self._paired(actions) if isinstance(space, Box)]
        return torch.cat(boxes, 1).float()

    def _paired(self, actions: Tree) -> list[list[Any]]:
        return tree_leaves(tree_map(lambda space, leaf: [space, torch.as_tensor(leaf)], self._actions, actions))
