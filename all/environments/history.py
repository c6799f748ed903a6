import operator
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from all.core import StateArray, Stateful
from all.core.saving import decode, encode
from all.core.tree import Tree, tree_leaves, tree_map
from all.environments.habits import Habits


class Call(NamedTuple):
    number: int
    actions: Tree
    held: list[bool]
    checksums: np.ndarray | tuple[()]  # of the rows that the actions were chosen for, if the simulator `may_differ`


class Change(NamedTuple):
    """An attribute that was set in the simulators before the call `call`."""

    call: int
    name: str
    old: Any
    new: Any


class ActionHistory(Stateful):
    """The calls since each environment's latest seed: enough to play it back to where it stands.

    Simulators such as MuJoCo, Box2D and ALE cannot be pickled, but all of them repeat themselves from a seed.
    """

    saved = ("seeded_at", "length", "keeps_all", "failed", "_is_full")
    most_bytes = 64 << 20

    def __init__(self, n_envs: int, habits: Habits) -> None:
        self.habits = habits
        self.seeded_at = [0] * n_envs  # the value of `length` when each was seeded
        self.length = 0
        self.keeps_all = bool(habits.carries_over)  # and not only the calls since the seeds
        self.failed: tuple[Tree, list[bool]] | None = None  # a call after the last, which the simulator did not survive
        self.changes: list[Change] = []
        # Actions, who was held, and checksums. As many small arrays, they would pin freed frames in the heap, and a run
        # on images would grow by gigabytes.
        self._columns: Tree = None
        self._kept = 0
        self._is_full = False  # nothing is worth keeping until the next seed

    @property
    def is_complete(self) -> bool:
        return self._kept >= self.length - min(self.seeded_at)

    def append(self, actions: Tree, held: list[bool], before: StateArray) -> None:
        self.length, self.failed = self.length + 1, None
        if self._is_full:
            return
        sums = checksums(before) if self.habits.may_differ else ()
        if self._columns is None:
            self._columns = tree_map(lambda leaf: np.array([leaf]), (actions, held, sums))
        if self._kept == len(self._columns[1]):
            self._columns = tree_map(lambda column: np.concatenate([column, column]), self._columns)
        tree_map(self._write, self._columns[0], actions)
        self._write(self._columns[1], held)
        if sums:
            self._write(self._columns[2], sums)
        self._kept += 1
        if (
            self._kept % 64 == 0
            and sum(each[: self._kept].nbytes for each in tree_leaves(self._columns)) > self.most_bytes
        ):
            self._make_room()

    def seeded(self, indices: list[int]) -> None:
        for index in indices:
            self.seeded_at[index] = self.length
        self._is_full = False
        if not self.keeps_all:
            self._keep_last(self.length - min(self.seeded_at))

    def changed(self, name: str, old: Any, new: Any) -> None:
        self.changes.append(Change(self.length, name, old, new))
        self.keeps_all = False  # there may be one in every episode

    def calls(self, first: int) -> Iterator[Call]:
        for number in range(first, self.length):
            actions, held, sums = tree_map(operator.itemgetter(number - self.length + self._kept), self._columns)
            yield Call(number, actions, held.tolist(), sums)

    def state_dict(self) -> dict[str, Any]:
        kept = tree_map(lambda column: column[: self._kept].copy(), self._columns) if self._kept else (None,) * 3
        own = dict(zip(("actions", "held", "checksums"), kept, strict=True))
        return super().state_dict() | encode(own | {"habits": self.habits._asdict(), "changes": self.changes})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.habits, self.changes = Habits(**state["habits"]), [Change(*each) for each in decode(state["changes"])]
        actions, held, sums = (decode(state[name]) for name in ("actions", "held", "checksums"))
        self._columns, self._kept = (None, 0) if actions is None else ((actions, held, sums), len(held))

    def _write(self, column: np.ndarray, row: Any) -> None:
        column[self._kept] = row

    def _make_room(self) -> None:
        if self.keeps_all:
            self.keeps_all = False
            self._keep_last(self.length - min(self.seeded_at))
        else:
            self._columns, self._kept, self._is_full = None, 0, True

    def _keep_last(self, count: int) -> None:
        if count < self._kept:
            for column in tree_leaves(self._columns):
                column[:count] = column[self._kept - count : self._kept]
            self._kept = count
            self.changes = [change for change in self.changes if change.call >= self.length - count]


def checksums(state: StateArray) -> list[int]:
    """One for each row. Observations on a GPU are left out, since reading them would hold up every step."""
    sums = state.reward.numpy().view(np.uint32).tolist()
    for leaf in tree_leaves((state.observation, state.get("action_mask", ()))):
        if leaf.is_cpu:
            sums = list(map(zlib.crc32, np.ascontiguousarray(leaf.numpy().reshape(len(sums), -1)), sums))
    return sums
