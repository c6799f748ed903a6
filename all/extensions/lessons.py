"""A teacher's labels in the order in which they came, for a policy with a core."""

from collections.abc import Callable

import torch
from torch import Tensor

from all.core import StateArray, Stateful
from all.core.tree import Tree, tree_map
from all.memory import Batch
from all.memory.batch import network_inputs

LANES = 16


class SequenceLessons(Stateful):
    """The latest `size` labels. Readers go through them one sequence at a time, and carry the cores' states along.

    So a state holds its whole episode, as recent weights see it, and a rule's integral can be learned.
    """

    saved = ("_rows", "_count", "_ended", "_times", "_envs", "_hidden")

    def __init__(self, size: int, length: int) -> None:
        self.size, self._length, self._count = size, length, 0
        self._rows: Tree = None  # rings of (time, environment)
        self._ended: Tensor | None = None
        self._times: Tensor | None = None
        self._envs = torch.zeros(LANES, dtype=torch.int64)
        self._hidden: Tree = None

    def __len__(self) -> int:
        return self._count

    def append(self, states: StateArray, actions: Tree) -> None:
        starts = torch.ones_like(states.done) if self._ended is None else self._ended
        row = {"states": network_inputs(states), "actions": actions, "starts": starts, "counts": ~states.done}
        if self._rows is None:
            room = max(self.size // len(states), self._length)
            self._rows = tree_map(lambda leaf: leaf.new_zeros(room, *leaf.shape), row)
        tree_map(lambda ring, leaf: ring[self._count % len(ring)].copy_(leaf), self._rows, row)
        self._count, self._ended = self._count + 1, states.done

    def cut(self) -> None:
        self._ended = None

    def sample(self, read: Callable[[Tree, Tree, Tensor], Tree]) -> Batch:
        """Each reader's next sequence. `read` gives the cores' states after some rows, from those before."""
        room, width = self._rows["starts"].shape
        oldest, is_first = max(0, self._count - room), self._times is None
        if self._times is None:
            self._times, self._envs = torch.randint(oldest, self._count, (LANES,)), torch.randint(width, (LANES,))
        if (is_lost := (self._times >= self._count) | (self._times < oldest)).any():
            # They start again at an episode's start, or at the oldest row.
            starts = self._rows["starts"][torch.arange(oldest, self._count) % room]
            starts[0] = True
            places = starts.nonzero()
            times, envs = places[torch.randint(len(places), (LANES,))].T
            self._times, self._envs = (oldest + times).where(is_lost, self._times), envs.where(is_lost, self._envs)
        times = self._times + torch.arange(self._length)[:, None]
        rows = tree_map(lambda ring: ring[times.clamp(max=self._count - 1) % room, self._envs], self._rows)
        past = {"observation": rows["states"].pop("observation"), "starts": rows.pop("starts")}
        past["starts"][0] |= is_lost
        after = tree_map(Tensor.cpu, read(self._hidden or {}, past["observation"], past["starts"]))
        past["hidden"] = tree_map(torch.zeros_like, after) if is_first else self._hidden
        self._times, self._hidden = self._times + self._length, after
        rows["weights"] = (rows.pop("counts") & (times < self._count)).float()
        fields = tree_map(lambda leaf: leaf.flatten(0, 1), rows)
        fields["states"]["past"] = past
        return Batch(fields)
