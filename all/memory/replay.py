"""Replay that stores each frame once, and builds stacks and n-step returns when it is sampled."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from all.core import State, Stateful
from all.core.random import new_generator
from all.core.state import Device, as_array
from all.core.tree import Tree, tree_leaves, tree_map
from all.memory.batch import Batch, network_inputs
from all.memory.ring import Ring
from all.memory.rows import Rows, split_frames
from all.memory.window import FLAGS, Starts, Window, n_step

CHUNK_BYTES, MOST_WAITING_BYTES = 16 << 20, 32 << 10


class ExperienceReplayBuffer(Stateful):
    """A replay buffer of the latest `size` transitions, sampled uniformly, with replacement.

    Fill it with `append`, one step of every environment at a time, or with `store`, one transition at a time. No
    transition joins an episode's final state to the next episode's first. `compress` packs frames losslessly.
    Batches go to `device`. Storage is in main memory, but for uncompressed images if `store_device` is a GPU.
    """

    saved: ClassVar[tuple[str, ...]] = ("_latest", "_choice", "_open", "_ages", "_random", "_starts", "_lag")
    unsaved: ClassVar[tuple[str, ...]] = ("_rows", "_waiting")
    stride = learned = 1  # rows from one stored item to the next, and the transitions that an item gives
    transform: Callable[[Window], Window] | None = None  # what the agent that owns it does to each window drawn

    def __init__(self, size: int, device: Device = "cpu", store_device: Any = None, *, compress: bool = False) -> None:
        if size < 1:
            raise ValueError(f"a replay buffer needs room for at least one transition, not {size}")
        self.size, self.device, self.compress = int(size), torch.device(device), compress
        is_gpu = store_device is not None and torch.device(store_device).type != "cpu"
        self.store_device = torch.device(store_device) if is_gpu else None
        self._is_for_cpu, self._random = self.device.type == "cpu", new_generator()
        self._starts = Ring(self.size)  # each item's first position, in the order in which they became ready
        self._rows: Any = None
        self._latest: dict[str, Any] = {}  # the newest row's `observation` and `done`
        self._choice: Tree = None  # what was chosen in the newest row; it is stored with the row that it leads to
        self._open: list[int] = []  # for each environment, the transitions that wait for their n steps
        self._lag = 0  # the longest that any has waited
        self._ages: Any = None
        self._needed_from = 0
        self._waiting: list[tuple[State, dict[str, Tree]]] = []
        self._most_waiting = 0
        self.set_returns(1, 0.99)

    @property
    def stored(self) -> int:
        """How many transitions have ever been ready to sample."""
        self._catch_up()
        return self._starts.count

    def __len__(self) -> int:
        return min(self.stored, self.size)

    def set_returns(self, n_steps: int, discount_factor: float) -> None:
        """From now on, sum rewards over up to `n_steps`, and discount by `discount_factor`."""
        if n_steps < 1:
            raise ValueError(f"n_steps must be at least 1, not {n_steps}")
        self._catch_up()
        self.n_steps, self.discount_factor, self._most_waiting = n_steps, discount_factor, 0

    def append(self, states: State, actions: Tree, info: Tree = None, **extras: Tensor) -> None:
        """Add each environment's next state, with the action taken there.

        `extras` come back as fields of a batch, and the tensors in `info` as fields of its states.
        """
        self._catch_up()
        choice = tree_map(_to_numpy, {"actions": actions, **extras})
        follows = [not done for done in self._latest["done"]] if self._rows else [False] * len(states)
        self._extend(states, self._choice or choice, follows, info=info)
        self._choice = choice

    def append_soon(self, states: State, choice: dict[str, Tree]) -> None:
        """As `append(states, **choice)`, for tensors that nobody will change. Small rows wait until the buffer is
        read, since storing many costs little more than storing one."""
        if len(self._waiting) < self._most_waiting and states.shape == (self._rows.width,):
            self._waiting.append((states, choice))
            return
        self.append(states, **choice)
        rows = self._rows
        room = rows.length - (rows.count - self._needed_from)  # before the rows may have to grow
        self._most_waiting = min(room, MOST_WAITING_BYTES // rows.observation_bytes) if rows.frames == 1 else 0

    def cut(self) -> None:
        """The newest actions were never taken, so the next states start new episodes."""
        self._catch_up()
        if self._rows:
            self._latest["done"] = [True] * self._rows.width

    def like(self, size: int) -> "ExperienceReplayBuffer":
        """An empty buffer of the same kind."""
        return ExperienceReplayBuffer(size, self.device, self.store_device, compress=self.compress)

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        """Take whole episodes, one after another, as columns: what `append` would make of them, all at once.

        Observations are single frames, which sampling stacks by `frames`. The buffer must be empty and large enough.
        """
        starts = np.flatnonzero(~rows["done"])
        if self._rows or len(starts) > self.size:
            raise ValueError(f"fill needs an empty buffer with room for {len(starts)} transitions")
        self._take_rows(rows, frames)
        self._starts.append(starts)

    def store(self, state: State | None, action: Any, next_state: State) -> None:
        """Add a transition, or one for each environment. It need not follow the one before.

        The other numeric fields that the first pair of states has come back too, as 0 where a later state lacks them.
        """
        if state is None:
            return
        self._catch_up()
        if not state.shape:
            if state.done:
                return
            state, next_state = State.array([state]), State.array([next_state])
            action = tree_map(_batch_of_one, action)
        choice = {"actions": tree_map(_to_numpy, action)}
        known = self._rows.columns["choice"].get("fields", {}) if self._rows else None
        pair = {"states": state, "next_states": next_state}
        choice["fields"] = {
            name: _other_fields(each, None if known is None else known.get(name, {})) for name, each in pair.items()
        }
        if not self._is_latest(state):
            self._lead_in(state, choice)
        self._extend(next_state, choice, (~state.done).tolist())

    def sample(self, n: int) -> Batch:
        """`n` transitions."""
        return self.gather(*self.draw(n))

    def draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Which `n` transitions to learn from, and their weights."""
        if not len(self):
            raise ValueError("cannot sample: no transition is complete yet")
        return self._draw(n)

    def gather(self, slots: np.ndarray, weights: np.ndarray) -> Batch:
        """The transitions in these slots, of which there are `len(self)`."""
        return self.read(self.window(slots, weights))

    def window(self, slots: np.ndarray, weights: np.ndarray) -> Window:
        """The rows that those transitions span, as they were stored."""
        self._catch_up()
        return Window([Starts(self._rows, self._starts.take(slots))], self.n_steps + 1, weights)

    def read(self, window: Window) -> Batch:
        batch = self._batch(self.transform(window) if self.transform else window)
        return batch if self._is_for_cpu else batch.to(self.device)

    def update_priorities(self, td_errors: Tensor) -> None:
        """Set the priorities of the last batch drawn. Uniform replay has none."""
        self.set_priorities(self.item_errors(td_errors))

    def item_errors(self, td_errors: Tensor) -> np.ndarray:
        return np.abs(torch.as_tensor(td_errors).numpy(force=True).reshape(-1))

    def set_priorities(self, errors: np.ndarray) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        self._catch_up()
        # Copies, or whether a checkpoint shares them with a state would depend on whether their row had waited.
        self._latest, self._choice = copy.deepcopy((self._latest, self._choice))
        return {**super().state_dict(), "rows": self._rows and self._rows.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows = None  # first, so that two copies never coexist
        self._waiting, self._most_waiting = [], 0
        super().load_state_dict(state)
        self._rows, self._needed_from = state["rows"] and Rows.restored(state["rows"], self.store_device), 0

    def _batch(self, window: Window) -> Batch:
        return n_step(window, self.discount_factor)

    def _take_rows(self, rows: dict[str, Tree], frames: int) -> None:
        done, times = rows["done"], np.arange(len(rows["done"]))
        inputs = {name: rows[name] for name in ("observation", "action_mask") if name in rows}
        flags: dict[str, Tree] = {name: rows[name] for name in ("reward", "done", "mask", "info") if name in rows}
        choices = {name: column for name, column in rows.items() if name not in inputs and name not in flags}
        flags["follows"] = np.append(False, ~done[:-1])
        if frames > 1:
            firsts = np.maximum.accumulate(np.where(flags["follows"], 0, times))
            flags["age"] = np.minimum(times - firsts, frames - 1).astype(np.int16)

        def chunk(at: np.ndarray) -> dict[str, Tree]:
            return {**_taken(inputs, at), **_taken(flags, at), "choice": _taken(choices, at - 1)}

        example = chunk(times[:1])
        example["observation"] = tree_map(partial(_stack_of, frames), example["observation"])
        self._rows = Rows(len(done) + 1, 1, frames, self.compress, example, self.store_device)
        size = max(1, CHUNK_BYTES // sum(leaf.nbytes for leaf in tree_leaves(example)))
        for first in range(0, len(done), size):
            self._rows.extend(chunk(times[first : first + size]))
        self._open, self._latest = [0], {"observation": example["observation"], "done": [True]}
        self._ages = np.zeros(1, np.int16)

    def _draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        return (self._random.random(n) * len(self)).astype(np.int64), np.ones(n, np.float32)

    def _catch_up(self) -> None:
        if not self._waiting:
            return
        (states, choices), self._waiting = zip(*self._waiting, strict=True), []
        width, choice = self._rows.width, tree_map(_joined, *choices)
        names = *network_inputs(states[0]), *FLAGS
        rows = {name: tree_map(_joined, *[each[name] for each in states]) for name in names}
        if info := choice.pop("info", None):
            rows["info"] = info
        rows["choice"] = tree_map(lambda first, later: np.concatenate([first, later[:-width]]), self._choice, choice)
        rows["follows"] = ~np.concatenate([self._latest["done"], rows["done"][:-width]])
        self._choice = tree_map(lambda leaf: leaf[-width:], choice)
        self._write(rows)

    def _extend(self, states: State, choice: Tree, follows: list[bool], ages: Any = None, info: Tree = None) -> None:
        """Add a row. Where `follows` is true, `choice` led to it from the row before."""
        row = tree_map(_to_numpy, network_inputs(states))
        row.update({name: as_array(states[name]) for name in FLAGS}, choice=choice, follows=np.array(follows))
        if info:
            row["info"] = tree_map(_to_numpy, info)
        if states.frames > 1:
            row["age"] = self._ages = (
                self._checked_ages(row["observation"], follows, states.frames) if ages is None else ages
            )
        if self._rows is None:
            width = len(states)
            # Episodes' last rows take up room too. With short episodes the rows grow, once or a few times.
            length = int(self.size * self.stride / width * 1.02) + self.n_steps * 2 + states.frames + 2
            self._rows = Rows(length, width, states.frames, self.compress, row, self.store_device)
            self._open = [0] * width
        rows = self._rows
        if len(states) != rows.width or states.frames != rows.frames or row.keys() != rows.columns.keys():
            raise ValueError(
                f"this buffer holds batches of {rows.width} states with {', '.join(rows.columns)}; "
                f"got {len(states)} with {', '.join(row)}"
            )
        if rows.count - self._needed_from >= rows.length:
            self._needed_from = self._oldest_needed_row()
        self._write(row)

    def _write(self, rows: dict[str, Tree]) -> None:
        """One row, or several one after another."""
        width, done = self._rows.width, rows["done"].tolist()
        self._rows.append(rows, self._needed_from)
        self._latest = {"observation": tree_map(lambda leaf: leaf[-width:], rows["observation"]), "done": done[-width:]}
        self._lag, self._most_waiting = max(self._lag, self.n_steps), self._most_waiting - len(done) // width
        runs_on = [not (is_done or mask == 0) for is_done, mask in zip(done, rows["mask"].tolist(), strict=True)]
        self._list_ready(rows["follows"].tolist(), runs_on)

    def _list_ready(self, follows: list[bool], runs_on: list[bool]) -> None:
        width, end = self._rows.width, self._rows.count * self._rows.width
        ready: list[int] = []
        for position, has_followed, goes_on in zip(range(end - len(follows), end), follows, runs_on, strict=True):
            last = position if has_followed else position - width  # where the open transitions have reached
            waiting = self._open[position % width] + has_followed
            self._open[position % width] = still = min(waiting, self.n_steps - 1) if has_followed and goes_on else 0
            ready += range(last - waiting * width, last - still * width, width)
        for first in range(0, len(ready), self.size):  # a ring takes no more than its size at once
            self._starts.append(np.array(ready[first : first + self.size]))

    def _oldest_needed_row(self) -> int:
        if self.stored < self.size:
            return 0
        oldest = int(self._starts.take(np.array([self.stored]))[0]) // self._rows.width
        # Transitions are listed up to n rows out of order, and a stack reaches back from its start.
        return oldest - self._lag - self._rows.frames

    def _checked_ages(self, observation: Tree, follows: list[bool], frames: int) -> np.ndarray:
        """Only the newest frame is kept, so the older ones must be those that the earlier rows hold."""
        fresh = ~np.array(follows)
        before = tree_leaves(self._latest["observation"] if self._rows else observation)
        for new, old in zip(tree_leaves(observation), before, strict=True):
            new, old = split_frames(new, frames), split_frames(old, frames)
            expected = np.where(fresh[:, None, None], new[:, -1:], old[:, 1:]) if fresh.any() else old[:, 1:]
            if not np.array_equal(new[:, :-1], expected):
                raise ValueError("these stacked frames do not follow the last ones stored: put FrameStack innermost")
        return np.where(fresh, 0, np.minimum((self._ages if self._rows else 0) + 1, frames - 1)).astype(np.int16)

    def _is_latest(self, states: State) -> bool:
        if not self._rows or self._latest["done"] != states.done.tolist():
            return False
        pairs = zip(tree_leaves(states.observation), tree_leaves(self._latest["observation"]), strict=True)
        return all(np.array_equal(_to_numpy(new), old) for new, old in pairs)

    def _lead_in(self, states: State, choice: Tree) -> None:
        """Start afresh at `states`. The older frames of a stack each get a row that is no transition."""
        for age in range(states.frames):
            shift = states.frames - 1 - age
            observation = tree_map(
                lambda x, shift=shift: x.roll(shift * x.shape[1] // states.frames, 1) if shift else x,
                states.observation,
            )
            older = State.wrap({**dict(states.items()), "observation": observation}, states.shape, states.frames)
            self._extend(older, choice, [False] * len(states), ages=np.full(len(states), age, np.int16))


def _other_fields(states: State, known: Any) -> dict[str, Any]:
    names = [name for name in states.keys() if name not in ("observation", "action_mask", "done", "mask")]  # noqa: SIM118
    arrays = {name: _to_numpy(states[name]) for name in names if isinstance(states[name], (Tensor, np.ndarray))}
    return (
        arrays if known is None else {name: arrays.get(name, ring.blank(len(states))) for name, ring in known.items()}
    )


def _taken(columns: Tree, at: np.ndarray) -> Tree:
    return tree_map(lambda column: column[at], columns)


def _stack_of(frames: int, leaf: np.ndarray) -> np.ndarray:
    return leaf if frames == 1 else np.concatenate([leaf if leaf.ndim > 1 else leaf[:, None]] * frames, 1)


def _joined(*leaves: Tensor) -> np.ndarray:
    return as_array(torch.cat(leaves))


def _to_numpy(value: Any) -> np.ndarray:
    array = as_array(value)
    return array if isinstance(value, Tensor) or array.dtype != np.float64 else array.astype(np.float32)


def _batch_of_one(action: Any) -> np.ndarray:
    """A lone action. A discrete one counts as a number even if it comes as an array of one."""
    array = _to_numpy(action)
    return array.reshape(1) if array.size == 1 and array.dtype.kind in "iu" else array[None]
