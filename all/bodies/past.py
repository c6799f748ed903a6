"""What `--averages` and `--max-change` remember of an episode, and show beside the observation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.bodies.averages import SPANS, Averages
from all.bodies.body import Body
from all.bodies.item_tables import ItemTables
from all.bodies.max_change import ChangeLimit
from all.core import InputError, State, StateArray
from all.core.spaces import space_tree, tree_space
from all.core.tree import Path, Tree, tree_leaves, tree_like, tree_map, tree_paths

Memory = dict[str, Tensor]  # a row for each environment. Zeros, or nothing at all, start an episode
LAST = "last"  # the limit's part of it
REMEMBERED = 17 * SPANS[-1]  # steps, beyond which a value's share is lost in float32's rounding


class Past:
    """Functions of tensors that remember nothing themselves, so that training, `predict`, logs and exports share them.

    A 2-D Box gains columns in its rows, as do `tables` of items. The other columns go at a vector's end, under a key,
    or else in a pair.
    """

    def __init__(self, tables: ItemTables, averages: Averages | None, limit: ChangeLimit | None) -> None:
        self.own_space, self.limit, self._averages, self._tables = tables.own_space, limit, averages, tables
        self._own = own = space_tree(tables.space)
        self._key, flag = ("averages", "--averages") if averages else ("last_action", "--max-change")
        if isinstance(own, dict) and self._key in own:
            raise InputError(f"{flag} adds {self._key!r} to the observation, which has that key; rename it")
        self._is_vector = isinstance(own, Box) and len(own.shape) == 1 and own.dtype.kind == "f"
        place, width = tables.place_of_amounts() or (None, limit.size if limit else 0)
        self._widths = averages.widths if averages else {place: width}

    @property
    def observation_space(self) -> Space:
        """That of what `shown` gives."""
        own = _with_leaves(self._own, self._widths, _widened)
        if not (width := self._widths.get(None)):
            return tree_space(own)
        if self._is_vector:
            return _widened(own, width)
        added = Box(-np.inf, np.inf, (width,))
        return tree_space({**own, self._key: added} if isinstance(own, dict) else (own, added))

    @property
    def flat_path(self) -> Path | None:
        """Of the leaf that holds the other columns alone, if one does."""
        if self._is_vector or not self._widths.get(None):
            return None
        return (self._key,) if isinstance(self._own, dict) else (1,)

    def start(self, n: int) -> Memory:
        memory = {LAST: self.limit.start(n)} if self.limit else {}
        return memory | self._averages.start(n) if self._averages else memory

    def shown(self, observation: Tree, memory: Memory) -> tuple[Tree, Memory]:
        """What the agent sees, and the memory with this observation in it."""
        memory = memory or self.start(tree_leaves(observation)[0].shape[0])
        observation = self._tables(observation)
        if self._averages:
            columns, memory = self._averages.observe(observation, memory)
        elif self.limit:
            ((place, width),), average = self._widths.items(), self.limit.average(memory[LAST])
            columns = {place: [average if place is None else average.unflatten(1, (-1, width))]}
        flat = columns.pop(None, None)
        if columns:
            observation = _with_leaves(observation, columns, lambda leaf, added: torch.cat([leaf.float(), *added], -1))
        if flat is None:
            return observation, memory
        if self._is_vector:
            return torch.cat([observation, *flat], 1), memory
        added = torch.cat(flat, 1)
        return {**observation, self._key: added} if isinstance(self._own, dict) else (observation, added), memory

    def taken(self, actions: Tree, memory: Memory) -> tuple[Tree, Memory]:
        """The actions within any limit, and the memory with those in it."""
        if self.limit:
            actions = self.limit.limited(actions, memory[LAST])
        return actions, self._after(actions, memory)

    def own_part(self, states: StateArray) -> StateArray:
        """With the observation that `shown` was given."""
        shown = states.observation
        if width := self._widths.get(None):
            if self._is_vector:
                shown = shown[:, :-width]
            else:
                shown = {key: shown[key] for key in self._own} if isinstance(self._own, dict) else shown[0]
        shown = _with_leaves(shown, self._widths, lambda leaf, width: leaf[..., :-width])
        return states.update("observation", self._tables.inverse(shown))

    def in_log(self, observations: Tree, actions: Tree, done: np.ndarray) -> Tree:
        """What is shown in each row of logged episodes, whose actions were taken as they are.

        Stretches of the log are played side by side, each from early enough to remember all that counts.
        """
        count, length = len(done), min(len(done), REMEMBERED)
        firsts, ends, memory, steps = np.arange(0, count, length), torch.tensor(done), Memory(), []
        for time in range(-length if count > length else 0, length):
            at = (firsts + time).clip(0, count - 1)
            seen, chosen = tree_map(lambda column, at=at: torch.from_numpy(column[at]), (observations, actions))
            shown, memory = self.shown(seen, memory)
            memory = _cleared(self._after(chosen, memory), ends[at] | torch.from_numpy(firsts + time < 0))
            if time >= 0:
                steps.append(shown)
        return tree_map(lambda *rows: torch.stack(rows, 1).flatten(0, 1)[:count].numpy(), *steps)

    def _after(self, actions: Tree, memory: Memory) -> Memory:
        if self.limit:
            memory = memory | {LAST: self.limit.after(actions, memory[LAST])}
        return memory | {"action": self._averages.flat(actions)} if self._averages else memory


class ShowPast(Body):
    """Shows the agent the `past`, and holds its actions within any limit.

    The agent still chooses among all actions, and the limit is to it a part of the plant. So whatever acts in its
    place, such as a teacher or a random start, is held too.
    """

    def __init__(self, agent: Any, past: Past) -> None:
        self.past = past
        super().__init__(agent)

    def clear(self) -> None:
        self.remembered: Memory = {}

    def act(self, state: State, **options: Any) -> Any:
        if not isinstance(state, StateArray):
            return tree_map(lambda leaf: leaf[0], self.act(State.array([state]), **options))
        shown, memory = self.past.shown(state.observation, self.remembered)
        actions = self.agent.act(state.update("observation", shown), **options)
        if isinstance(actions, list):
            actions, memory = self._taken_by_some(actions, memory)
        else:
            actions, memory = self.past.taken(actions, memory)
        self.remembered = _cleared(memory, state.done) if True in state.done.tolist() else memory
        return actions

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), **self.remembered}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.remembered = {key: value for key, value in state.items() if isinstance(value, Tensor)}

    def _taken_by_some(self, actions: list[Tree], memory: Memory) -> tuple[list[Tree], Memory]:
        """A body inside holds the environments whose action is `None`. Their observations will come again."""
        after = {key: self.remembered.get(key, torch.zeros_like(value)).clone() for key, value in memory.items()}
        for row, action in enumerate(actions):
            if action is not None:
                own = {key: value[row : row + 1] for key, value in memory.items()}
                batch, own = self.past.taken(tree_map(lambda leaf: leaf[None], action), own)
                actions[row] = tree_map(lambda leaf: leaf[0], batch)
                for key, value in own.items():
                    after[key][row] = value[0]
        return actions, after


def _cleared(memory: Memory, done: Tensor) -> Memory:
    return {key: value.masked_fill(done.view(-1, *[1] * (value.ndim - 1)), 0) for key, value in memory.items()}


def _with_leaves(tree: Tree, by_path: Mapping[Any, Any], change: Any) -> Tree:
    return tree_like(
        tree, [change(leaf, by_path[path]) if path in by_path else leaf for path, leaf in tree_paths(tree)]
    )


def _widened(box: Box, width: int) -> Box:
    added = np.full((*box.shape[:-1], width), np.inf)
    dtype: Any = box.dtype if box.dtype.kind == "f" else np.float32
    low, high = (np.concatenate(ends, -1).astype(dtype) for ends in ((box.low, -added), (box.high, added)))
    return Box(low, high, dtype=dtype)
