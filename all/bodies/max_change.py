"""A limit on how far each continuous action moves in a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.bodies.body import Body
from all.core import InputError, State, StateArray
from all.core.spaces import centre_and_half_width, space_tree, tree_space
from all.core.tree import Tree, tree_leaves, tree_like, tree_map

LAST_ACTION = "last_action"
ROUNDING = 2.0**-22  # of a value: a move is this much shorter, so that float32's sum never carries it past the limit
# Shown its very last action, a policy learns to cancel its own exploration noise with the next. Without the noise, that
# feedback swings it to and fro at the limit. So it is shown a running average, in which the last action has this share.
LATEST_SHARE = 0.2
REMEMBERED = 72  # steps, beyond which an action's share is lost in float32's rounding


class ChangeLimit:
    """The limit, as functions of tensors that remember nothing.

    A row of `last` holds the last continuous actions, a 1, and the running average of those before them. A row of
    zeros starts an episode, whose first action is free, since nothing says where the actuator stands.
    """

    def __init__(self, changes: Sequence[float], observation_space: Space, action_space: Space) -> None:
        self.own_space = observation_space
        self._observations, self._actions = space_tree(observation_space), space_tree(action_space)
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
        if isinstance(self._observations, dict) and LAST_ACTION in self._observations:
            raise InputError(f"--max-change adds {LAST_ACTION!r} to the observation, which has that key; rename it")
        self._changes = torch.tensor(self.changes, dtype=torch.float32)
        self._low, self._high = torch.from_numpy(low), torch.from_numpy(high)
        self._centre, half_width = centre_and_half_width(Box(low, high))
        self._half_width = half_width.clamp(min=1e-8)
        low, high = (((end - self._centre) / self._half_width).numpy() for end in (self._low, self._high))
        self._shown_space = Box(low, high)
        own = self._observations
        self._is_vector = isinstance(own, Box) and len(own.shape) == 1 and own.dtype.kind == "f"

    @property
    def observation_space(self) -> Space:
        """That of what `shown` gives."""
        own, last = self._observations, self._shown_space
        if self._is_vector:
            return Box(np.append(own.low, last.low), np.append(own.high, last.high), dtype=own.dtype)
        return tree_space({**own, LAST_ACTION: last} if isinstance(own, dict) else (own, last))

    def start(self, rows: int) -> Tensor:
        return torch.zeros(rows, 2 * self.size + 1)

    def shown(self, observation: Tree, last: Tensor) -> Tree:
        """With the average, from -1 to 1 within the bounds: at a vector's end, under a key, or else in a pair."""
        scaled = (self._average(last) - self._centre) / self._half_width * self._has_acted(last)
        if self._is_vector:
            return torch.cat([observation, scaled], 1)
        return {**observation, LAST_ACTION: scaled} if isinstance(self._observations, dict) else (observation, scaled)

    def own_part(self, states: StateArray) -> StateArray:
        """With the observation that `shown` was given."""
        shown, keys = states.observation, self._observations
        if self._is_vector:
            return states.update("observation", shown[:, : -self.size])
        return states.update("observation", {key: shown[key] for key in keys} if isinstance(keys, dict) else shown[0])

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
        """`last` for each row of logged episodes. Each pass makes all rows remember one more step."""
        actions, ends, last = tree_map(torch.tensor, actions), torch.tensor(done)[:, None], self.start(len(done))
        for _ in range(REMEMBERED):
            last = torch.cat([self.start(1), self.after(actions, last).masked_fill(ends, 0)[:-1]])
        return last

    def _has_acted(self, last: Tensor) -> Tensor:
        return last[:, self.size : self.size + 1]

    def _average(self, last: Tensor) -> Tensor:
        return LATEST_SHARE * last[:, : self.size] + (1 - LATEST_SHARE) * last[:, self.size + 1 :]

    def _continuous(self, actions: Tree) -> Tensor:
        boxes = [leaf.reshape(-1, space.low.size) for space, leaf in self._paired(actions) if isinstance(space, Box)]
        return torch.cat(boxes, 1).float()

    def _paired(self, actions: Tree) -> list[list[Any]]:
        return tree_leaves(tree_map(lambda space, leaf: [space, torch.as_tensor(leaf)], self._actions, actions))


class LimitChanges(Body):
    """Shows the agent its latest actions, and holds its next one within the `limit` of the last.

    The agent still chooses among all actions, and the limit is to it a part of the plant. So whatever acts in its
    place, such as a teacher or a random start, is held too.
    """

    saved = ("last",)

    def __init__(self, agent: Any, limit: ChangeLimit) -> None:
        self.limit = limit
        super().__init__(agent)

    def clear(self) -> None:
        self.last: Tensor | None = None

    def act(self, state: State, **options: Any) -> Any:
        if not isinstance(state, StateArray):
            return tree_map(lambda leaf: leaf[0], self.act(State.array([state]), **options))
        limit = self.limit
        last = limit.start(len(state)) if self.last is None else self.last
        actions = self.agent.act(state.update("observation", limit.shown(state.observation, last)), **options)
        if isinstance(actions, list):  # a body inside holds the environments whose action is `None`
            after = last.clone()
            for row, action in enumerate(actions):
                if action is not None:
                    own = last[row : row + 1]
                    batch = limit.limited(tree_map(lambda leaf: leaf[None], action), own)
                    actions[row], after[row] = tree_map(lambda leaf: leaf[0], batch), limit.after(batch, own)[0]
        else:
            actions = limit.limited(actions, last)
            after = limit.after(actions, last)
        self.last = after.masked_fill(state.done[:, None], 0)
        return actions
