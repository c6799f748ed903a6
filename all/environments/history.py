import operator
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from all.core import StateArray, Stateful
from all.core.saving import decode, encode
from all.core.tree import Tree, tree_leaves, tree_map
from all.environments.habits import Habits

MOST_WAITING, MOST_WAITING_BYTES = 64, 1 << 18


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
    unsaved = ("_waiting",)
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
        self._waiting: list[tuple[Tree, list[bool], StateArray]] = []  # writing many calls costs little more than one
        self._most_waiting = 1
        self._is_full = False  # nothing is worth keeping until the next seed

    @property
    def is_complete(self) -> bool:
        self._catch_up()
        return self._kept >= self.length - min(self.seeded_at)

    def append(self, actions: Tree, held: list[bool], before: StateArray) -> None:
        self.length, self.failed = self.length + 1, None
        if not self._is_full:
            self._waiting.append((actions, held, before))
            if len(self._waiting) >= self._most_waiting:
                self._catch_up()

    def seeded(self, indices: list[int]) -> None:
        for index in indices:
            self.seeded_at[index] = self.length
        self._is_full = False

    def changed(self, name: str, old: Any, new: Any) -> None:
        self.changes.append(Change(self.length, name, old, new))
        self.keeps_all = False  # there may be one in every episode

    def calls(self, first: int) -> Iterator[Call]:
        self._catch_up()
        for number in range(first, self.length):
            actions, held, sums = tree_map(operator.itemgetter(number - self.length + self._kept), self._columns)
            yield Call(number, actions, held.tolist(), sums)

    def state_dict(self) -> dict[str, Any]:
        self._catch_up()
        kept = tree_map(lambda column: column[: self._kept].copy(), self._columns) if self._kept else (None,) * 3
        own = dict(zip(("actions", "held", "checksums"), kept, strict=True))
        return super().state_dict() | encode(own | {"habits": self.habits._asdict(), "changes": self.changes})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._waiting = []
        self.habits, self.changes = Habits(**state["habits"]), [Change(*each) for each in decode(state["changes"])]
        actions, held, sums = (decode(state[name]) for name in ("actions", "held", "checksums"))
        self._columns, self._kept = (None, 0) if actions is None else ((actions, held, sums), len(held))

    def _catch_up(self) -> None:
        if self._waiting:
            (actions, held, states), self._waiting = zip(*self._waiting, strict=True), []
            sums = checksums(*states).reshape(len(states), -1) if self.habits.may_differ else ()
            self._write((tree_map(lambda *leaves: np.array(leaves), *actions), np.array(held), sums))
            size = sum(leaf.nbytes for leaf in tree_leaves((states[-1].observation, states[-1].reward)))
            self._most_waiting = min(MOST_WAITING, MOST_WAITING_BYTES // size)
        if not self.keeps_all:
            self._keep_last(self.length - min(self.seeded_at))
        if self._kept and sum(each[: self._kept].nbytes for each in tree_leaves(self._columns)) > self.most_bytes:
            self._make_room()

    def _write(self, calls: Tree) -> None:
        start, self._kept = self._kept, self._kept + len(calls[1])
        self._columns = self._columns or calls
        while self._kept > len(self._columns[1]):
            self._columns = tree_map(lambda column: np.concatenate([column, column]), self._columns)
        for column, rows in zip(tree_leaves(self._columns), tree_leaves(calls), strict=True):
            column[start : self._kept] = rows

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


def checksums(*states: StateArray) -> np.ndarray:
    """One for each row. Observations on a GPU are left out, since reading them would hold up every step."""
    fields = (tree_leaves((each.reward, each.observation, each.get("action_mask", ()))) for each in states)
    every: list[int] = []
    for _, alike in groupby(([leaf for leaf in leaves if leaf.is_cpu] for leaves in fields), len):
        rewards, *columns = (torch.cat(leaves).numpy() for leaves in zip(*alike, strict=True))
        sums = rewards.view(np.uint32).tolist()
        for column in columns:
            sums = list(map(zlib.crc32, np.ascontiguousarray(column.reshape(len(sums), -1)), sums))
        every += sums
    return np.array(every)
