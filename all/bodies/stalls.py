import zlib
from typing import Any

import numpy as np
import torch

from all.bodies.body import Body
from all.core import State, StateArray
from all.core.state import as_array
from all.core.tree import tree_leaves

REMEMBERED = 512  # observations, and so the longest loop that is noticed


class BreakStalls(Body):
    """Takes one action of its own after `patience` steps with no reward and no new observation, each action in turn.

    A greedy policy that sees the same things does the same things, so it would wait for ever: as in a game that goes on
    only when a button is pressed.
    """

    saved = ("_seen", "_idle", "_turns", "_time")

    def __init__(self, agent: Any, n_actions: int, patience: int = 30) -> None:
        self.n_actions, self.patience = n_actions, patience
        super().__init__(agent)

    def clear(self) -> None:
        self._seen: Any = None  # checksums of each environment's observations since its last reward
        self._idle: Any = 0
        self._turns: Any = 0
        self._time = 0

    def act(self, state: State, **options: Any) -> Any:
        states = state if isinstance(state, StateArray) else State.array([state])
        actions, stalled = self.agent.act(state, **options), self._stalled(states)
        if not stalled.any():
            return actions
        legal = as_array(states["action_mask"]) if "action_mask" in states else np.ones((len(states), self.n_actions))
        own = [np.flatnonzero(row)[turn % np.count_nonzero(row)] for row, turn in zip(legal, self._turns, strict=True)]
        chosen = [own[row] if stalled[row] else each for row, each in enumerate(actions if state.shape else [actions])]
        chosen = [each if each is None else torch.as_tensor(each) for each in chosen]  # a body inside may hold a row
        return chosen if isinstance(actions, list) else torch.stack(chosen).reshape(state.shape)

    def _stalled(self, states: StateArray) -> np.ndarray:
        checksums = [0] * len(states)
        for leaf in tree_leaves(states.observation):
            checksums = [zlib.crc32(row.tobytes(), each) for row, each in zip(as_array(leaf), checksums, strict=True)]
        if self._seen is None:
            self._seen = np.full((len(states), REMEMBERED), -1)
        done = as_array(states.done)
        self._seen[(as_array(states.reward) != 0) | done] = -1
        self._idle = (self._idle + 1) * (self._seen == np.array(checksums)[:, None]).any(1)
        self._seen[:, self._time % REMEMBERED] = np.where(done, -1, checksums)
        stalled = self._idle >= self.patience
        self._idle, self._turns, self._time = self._idle * ~stalled, (self._turns + stalled) * ~done, self._time + 1
        return stalled
