"""Running averages of observations and actions: the terms of a PID controller, a Smith predictor and a forecast."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary
from torch import Tensor

from all.core.items import Items
from all.core.padding import EDGES
from all.core.spaces import centre_and_half_width, choices, leaf_spaces, lowest, space_tree
from all.core.tree import Path, Tree, tree_at, tree_leaves, tree_map, tree_paths

SPANS = (1, 4, 16, 64)  # steps. The newest value has a share of 1 / span
# A mask says what is legal now, and hindsight replaces goals.
NEVER_AVERAGED = ("action_mask", "achieved_goal", "desired_goal")


class _Numbers:
    """A leaf's values as floats of shape (batch, 1, width), or (batch, rows, 1, width). Choices are one-hot."""

    def __init__(self, space: Any, rows: int | None, is_action: bool) -> None:
        leading = (rows, 1) if rows else (1,)
        self.width = math.prod(space.shape) // (rows or 1)
        self._shape, self._options, self._range = (-1, *leading, self.width), None, None
        if isinstance(space, Box) and is_action:
            centre, half_width = centre_and_half_width(space)
            ends = (*map(torch.tensor, (space.low, space.high)), centre, half_width.clamp(min=1e-8))
            self._range = [each.float().reshape(self._shape[1:]) for each in ends]
        elif isinstance(space, Discrete) and rows:
            self.width, self._shape = 1, (-1, 1, 1, 1)
            self._options = torch.zeros(1, dtype=torch.int64), torch.arange(rows).float().view(-1, 1, 1)
        elif not isinstance(space, (Box, MultiBinary)):
            firsts = lowest(space).ravel() * (not is_action)  # agents number their choices from 0
            pairs = [(at, firsts[at] + k) for at, n in enumerate(choices(space)[: self.width]) for k in range(n)]
            places, values = zip(*pairs, strict=True)
            self.width, self._options = len(pairs), (torch.tensor(places), torch.tensor(values).float())

    def __call__(self, values: Tensor) -> Tensor:
        values = values.float().reshape(self._shape)
        if self._range:
            low, high, centre, half_width = self._range
            return (values.maximum(low).minimum(high) - centre) / half_width
        return (values.index_select(-1, self._options[0]) == self._options[1]).float() if self._options else values


@dataclass
class _Group:
    """What is averaged side by side: the rows of one 2-D Box, or all else."""

    name: str
    rows: int | None = None
    seen: dict[Path, _Numbers] = field(default_factory=dict)
    done: dict[tuple[int, int], _Numbers] = field(default_factory=dict)  # by their stretch of the flat action

    @property
    def action_width(self) -> int:
        return _width(self.done) + 1 if self.done else 0


class Averages:
    """For each span, how far the observation is from its earlier average, and the average action.

    An observation's average is the plain mean of the episode until that is as long as the span, so it starts without
    bias. An action's starts in the middle of its range, or with no choice made. Beside it is the average of a 1
    for each step, which says how much of that start is left. `hidden` keys are left out.

    A memory holds the last `action`, flat; the `count` of observations; and the averages of all before that action.
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hidden: Collection[str] = (),
        last_action: bool = True,
        items: Items | None = None,
    ) -> None:
        groups: dict[Path | None, _Group] = {None: _Group("flat")}
        tables: dict[int, Path] = {}  # the first with each number of rows
        for path, leaf in tree_paths(space_tree(observation_space)):
            is_grid = isinstance(leaf, Box) and len(leaf.shape) > 1
            is_image = is_grid and (len(leaf.shape) > 2 or leaf.dtype == np.uint8)
            if not (is_image or path[-1:] == (EDGES,) or (path and path[0] in (*hidden, *NEVER_AVERAGED))):
                if is_grid:
                    groups[path] = _Group(f"rows {len(groups)}", leaf.shape[0])
                    tables.setdefault(leaf.shape[0], path)
                group = groups[path if is_grid else None]
                group.seen[path] = _Numbers(leaf, group.rows, is_action=False)
        self._actions, self._size = space_tree(action_space), 0
        for index, leaf in enumerate(leaf_spaces(action_space)):
            is_for_whole_set = items and not items.roles[index]  # also at a number of items that equals its size
            group, first = groups[None if is_for_whole_set else tables.get(_rows_served(leaf))], self._size
            self._size += math.prod(leaf.shape)
            group.done[first, self._size] = _Numbers(leaf, group.rows, is_action=True)
        self._groups = {place: group for place, group in groups.items() if group.seen or group.done}
        self._shares = 1 / torch.tensor(SPANS, dtype=torch.float32)[:, None]
        self._action_shares = self._shares if last_action else self._shares[1:].clone()
        # The columns that each 2-D Box gains, by its path; and under `None`, the number of the others.
        self.widths = {
            place: len(SPANS) * _width(group.seen) + len(self._action_shares) * group.action_width
            for place, group in self._groups.items()
        }

    def start(self, n: int) -> dict[str, Tensor]:
        memory = {"action": torch.zeros(n, self._size), "count": torch.zeros(n, 1, 1)}
        for group in self._groups.values():
            leading = (n, group.rows) if group.rows else (n,)
            if group.seen:
                memory[f"{group.name} observations"] = torch.zeros(*leading, len(SPANS), _width(group.seen))
            if group.done:
                memory[f"{group.name} actions"] = torch.zeros(*leading, len(self._action_shares), group.action_width)
        return memory

    def observe(
        self, observation: Tree, memory: Mapping[str, Tensor]
    ) -> tuple[dict[Path | None, list[Tensor]], dict[str, Tensor]]:
        """The new columns, by their place; and the next memory."""
        count, columns = memory["count"], {}
        after = {**memory, "count": (count + 1).clamp(max=SPANS[-1])}
        factors = after["count"].reciprocal().maximum(self._shares), count.sign()
        for place, group in self._groups.items():
            shares, has_past = (each[:, None] for each in factors) if group.rows else factors
            own = columns[place] = list[Tensor]()
            if group.seen:
                key = f"{group.name} observations"
                gaps = _joined([read(tree_at(observation, path)) for path, read in group.seen.items()]) - memory[key]
                after[key] = memory[key].addcmul(gaps, shares)
                own.append((gaps * has_past).flatten(-2))
            if group.done:
                key, action = f"{group.name} actions", memory["action"]
                parts = [read(action[:, a:b]) for (a, b), read in group.done.items()]
                gaps = torch.cat([*parts, torch.ones_like(parts[0][..., :1])], -1) * has_past - memory[key]
                after[key] = memory[key].addcmul(gaps, self._action_shares)
                own.append(after[key].flatten(-2))
        return columns, after

    def flat(self, actions: Tree) -> Tensor:
        """As a memory holds them."""
        leaves = tree_map(
            lambda space, x: torch.as_tensor(x).reshape(-1, math.prod(space.shape)), self._actions, actions
        )
        return torch.cat([leaf.float() for leaf in tree_leaves(leaves)], 1)


def _rows_served(action: Any) -> int:
    """The number of rows of which this action picks one, or for which it has like entries."""
    if isinstance(action, Discrete):
        return int(action.n)
    is_alike = isinstance(action, (Box, MultiBinary)) or (action.nvec == action.nvec[0]).all()
    return action.shape[0] if action.shape and is_alike else 0


def _width(parts: Mapping[Any, _Numbers]) -> int:
    return sum(each.width for each in parts.values())


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
