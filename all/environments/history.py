import operator
from typing import Any

import numpy as np

from all.core import Stateful
from all.core.saving import decode, encode
from all.core.tree import Tree, tree_leaves, tree_map


class ActionHistory(Stateful):
    """Each environment's latest seed, and the actions taken since: enough to play it back to where it stands.

    Simulators such as MuJoCo, Box2D and ALE cannot be pickled, but all of them repeat themselves from a seed.
    """

    saved = ("seeds", "seeded_at", "length")

    def __init__(self, n_envs: int, limit: int = 200_000) -> None:
        self.limit = limit
        self.seeds: list[int | None] = [None] * n_envs
        self.seeded_at = [0] * n_envs  # the value of `length` when each was seeded
        self.length = 0
        # The latest calls' actions, and who was held in each. As many small arrays, they would pin freed frames in the
        # heap, and a run on images would grow by gigabytes.
        self._columns: Tree = None
        self._kept = 0

    @property
    def is_complete(self) -> bool:
        return None not in self.seeds and self._kept >= self.length - min(self.seeded_at)

    def append(self, actions: Tree, held: list[bool]) -> None:
        if self._columns is None:
            self._columns = tree_map(lambda leaf: np.array([leaf]), (actions, held))
        if self._kept == len(self._columns[1]):
            self._columns = tree_map(lambda column: np.concatenate([column, column]), self._columns)
        tree_map(self._write, self._columns[0], actions)
        self._write(self._columns[1], held)
        self.length, self._kept = self.length + 1, self._kept + 1
        if self._kept > self.limit:  # an episode may never end
            self._keep_last(self.limit // 2)

    def take_back(self) -> None:
        """Forget the last call, which failed."""
        self.length, self._kept = self.length - 1, self._kept - 1

    def seeded(self, seeds: dict[int, int | None]) -> None:
        for index, seed in seeds.items():
            self.seeds[index], self.seeded_at[index] = seed, self.length
        self._keep_last(self.length - min(self.seeded_at))

    def calls(self) -> list[tuple[int, Tree, list[bool]]]:
        """Each kept call's number, actions and held environments."""
        rows = [tree_map(operator.itemgetter(row), self._columns) for row in range(self._kept)]
        return [(self.length - self._kept + row, actions, held.tolist()) for row, (actions, held) in enumerate(rows)]

    def state_dict(self) -> dict[str, Any]:
        kept = tree_map(lambda column: column[: self._kept].copy(), self._columns) if self._kept else (None, None)
        return {**super().state_dict(), "actions": encode(kept[0]), "held": encode(kept[1])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        actions, held = decode(state["actions"]), decode(state["held"])
        self._columns, self._kept = (None, 0) if actions is None else ((actions, held), len(held))

    def _write(self, column: np.ndarray, row: Any) -> None:
        column[self._kept] = row

    def _keep_last(self, count: int) -> None:
        if count < self._kept:
            for column in tree_leaves(self._columns):
                column[:count] = column[self._kept - count : self._kept]
            self._kept = count
