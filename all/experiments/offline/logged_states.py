"""A dataset's episodes as a policy would have seen them, and what it would have done there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.bodies.max_change import ChangeLimit
from all.core import StateArray
from all.core.tree import Tree, tree_leaves, tree_map
from all.datasets import Dataset
from all.datasets.memory_limit import require_room
from all.datasets.steps import positions

ROWS_AT_ONCE, VALUES_AT_ONCE = 1_024, 1 << 22


class LoggedStates:
    """Any rows of the dataset, as the frame stack would have shown them."""

    def __init__(self, rows: dict[str, Tree], dataset: Dataset, frames: int) -> None:
        self._rows, self._frames, self._lengths = rows, frames, dataset.lengths
        self._ages = positions(dataset.lengths + 1)
        self.firsts = np.flatnonzero(self._ages == 0)

    def parts(self, at: np.ndarray) -> list[np.ndarray]:
        values = self._frames * sum(leaf[0].size for leaf in tree_leaves(self._rows["observation"]))
        return np.array_split(at, math.ceil(len(at) / min(ROWS_AT_ONCE, math.ceil(VALUES_AT_ONCE / values))))

    def at(self, at: np.ndarray) -> StateArray:
        def stacked(column: np.ndarray) -> Tensor:
            if self._frames == 1:
                return torch.from_numpy(column[at])
            earlier = at[:, None] - np.minimum(np.arange(self._frames)[::-1], self._ages[at, None])
            return torch.from_numpy(column[earlier].reshape(len(at), -1, *column.shape[2:]))

        rows = self._rows
        masks = {"action_mask": torch.from_numpy(rows["action_mask"][at])} if "action_mask" in rows else {}
        return StateArray({"observation": tree_map(stacked, rows["observation"]), **masks}, (len(at),))

    def replay(
        self, policy: Any, encode: Callable[[Tree], Tensor], limit: ChangeLimit | None = None
    ) -> tuple[Tensor, np.ndarray | None]:
        """The policy's encoded action in each row; and, if it is recurrent, its flattened hidden state before each."""
        count, last = len(self._ages), limit.in_log(self._rows["actions"], self._rows["done"]) if limit else None

        def taken(at: np.ndarray, states: StateArray) -> Tensor:
            asked = policy.act(states)
            return encode(limit.limited(asked, last[at]) if limit and last is not None else asked)

        if not getattr(policy, "core_states", None):
            return torch.cat([taken(part, self.at(part)) for part in self.parts(np.arange(count))]), None
        actions: Any = None
        for episodes in self.parts(np.argsort(-self._lengths)):  # those of like length go together
            core_states, lengths = policy.core_states, self._lengths[episodes]
            core_states.hidden = {}
            for time in range(lengths[0] + 1):
                going = int((lengths >= time).sum())
                core_states.hidden = tree_map(lambda leaf, going=going: leaf[:going], core_states.hidden)
                at = self.firsts[episodes[:going]] + time
                states = self.at(at)
                before, chosen = core_states.before(states.observation), taken(at, states)
                # The log's action is the one that led to the next row, whatever the policy chose.
                logged = tree_map(lambda column, at=at: torch.from_numpy(column[at]), self._rows["actions"])
                core_states.advance(logged, states.done)
                read = tree_leaves({name: before[name] for name in core_states.after})
                memory = torch.cat([leaf.flatten(1).float() for leaf in read], 1)
                if actions is None:
                    require_room([((count, memory.shape[1]), np.dtype(np.float32))])
                    actions, memories = (x.new_zeros(count, *x.shape[1:]) for x in (chosen, memory))
                actions[at], memories[at] = chosen, memory
        return actions, memories.numpy()
