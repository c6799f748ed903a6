"""Experience as sequences, for recurrent agents. They run across episode ends, where the hidden state is zeroed."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from all.core import State
from all.core.tree import Tree, tree_leaves, tree_map
from all.functional import n_step_returns
from all.memory.batch import Batch
from all.memory.prioritized import PrioritizedReplayBuffer
from all.memory.ring import Ring
from all.memory.window import Window
from all.optim import LinearScheduler

LARGEST_ERROR_SHARE = 0.9  # R2D2's η


class SequenceReplayBuffer(PrioritizedReplayBuffer):
    """Replay of sequences from a stored hidden state, after a burn-in (R2D2: Kapturowski et al., ICLR 2019).

    A sequence has `length` steps, of which the first `burn_in` only warm the state up, and half of the rest are
    shared with the next. `append` takes the hidden state before each step, as `hidden`. `alpha` 0 draws uniformly.
    """

    saved: ClassVar[tuple[str, ...]] = ("_kept",)
    unsaved = ("_rows", "_hidden")

    def __init__(
        self,
        size: int,
        length: int,
        burn_in: int = 0,
        alpha: float = 0.0,
        beta: float | LinearScheduler = 0.4,
        *,
        compress: bool = False,
    ) -> None:
        if not 0 <= burn_in < length:
            raise ValueError(f"a burn-in of {burn_in} steps leaves nothing of a sequence of {length} to learn from")
        self.length, self.burn_in, self.learned = length, burn_in, length - burn_in
        self.stride = (self.learned + 1) // 2
        super().__init__(max(1, size // self.stride), alpha, beta, compress=compress)
        self._kept: list[Tree] = []  # the states before the sequences that are not yet complete
        self._hidden: Tree = None  # rings, slot by slot with the sequences
        self._counted = np.zeros(0)

    def append(self, states: State, actions: Tree, info: Tree = None, **extras: Tree) -> None:
        hidden = extras.pop("hidden")
        if (self._rows.count if self._rows else 0) % self.stride == 0:
            self._kept.append(tree_map(lambda leaf: leaf.numpy(force=True), hidden))
        super().append(states, actions, info, **extras)

    def draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Enough sequences for `n` transitions."""
        return super().draw(-(-n // self.learned))

    def window(self, slots: np.ndarray, weights: np.ndarray) -> Window:
        hidden = tree_map(lambda ring: torch.from_numpy(ring.take(slots)), self._hidden)
        return Window(super().window(slots, weights).starts, self.length + self.n_steps, weights, hidden)

    def item_errors(self, td_errors: Tensor) -> np.ndarray:
        """A sequence's priority mixes the largest and the mean error of its transitions."""
        errors = super().item_errors(td_errors).reshape(self._counted.shape) * self._counted
        means = errors.sum(0) / np.maximum(self._counted.sum(0), 1)
        return LARGEST_ERROR_SHARE * errors.max(0) + (1 - LARGEST_ERROR_SHARE) * means

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._hidden = None
        super().load_state_dict(state)
        if state["hidden"]:
            self._hidden = tree_map(lambda _: Ring(self.size), state["hidden"]["layout"])
            for ring, saved in zip(tree_leaves(self._hidden), state["hidden"]["rings"], strict=True):
                ring.load_state_dict(saved)

    def state_dict(self) -> dict[str, Any]:
        hidden = self._hidden and {
            "layout": tree_map(lambda _: 0, self._hidden),
            "rings": [ring.state_dict() for ring in tree_leaves(self._hidden)],
        }
        return {**super().state_dict(), "hidden": hidden}

    def _batch(self, window: Window) -> Batch:
        """Flat, and time-major."""
        warm, live, learned = slice(self.burn_in), slice(self.burn_in, None), self.learned

        def column(name: str) -> Tree:
            return tree_map(lambda leaf: torch.from_numpy(leaf[live]), window.take(name))

        starts, observations = torch.from_numpy(~window.follows), tree_map(torch.from_numpy, window.take("observation"))
        ends, masks = starts[live].roll(-1, 0), column("mask")
        factors = column("discount")[1:] if "discount" in window else self.discount_factor
        returns, discounts, lengths = n_step_returns(column("reward")[1:], ends, masks, factors, self.n_steps)
        later = torch.arange(learned * len(window)) + len(window) * lengths[:learned].flatten()

        every, past = {"observation": observations, "starts": starts}, {"hidden": window.hidden}
        if self.burn_in:
            past["burn_in"] = tree_map(lambda leaf: leaf[warm], every)
        stretch = tree_map(lambda leaf: leaf[live], every)
        states: Any = {"past": {**past, **tree_map(lambda leaf: leaf[:learned], stretch)}}
        next_states = {"past": {**past, **stretch, "rows": later}, "mask": masks.flatten()[later]}
        info = column("info") if "info" in window else {}
        legal = {"action_mask": column("action_mask")} if "action_mask" in window else {}
        for name, values in (info | legal).items():
            states[name], next_states[name] = values[:learned].flatten(0, 1), values.flatten(0, 1)[later]

        self._counted = (~ends[:learned]).numpy()
        fields = {
            **tree_map(lambda leaf: leaf[1 : learned + 1], column("choice") | ({"info": info} if info else {})),
            "rewards": returns[:learned],
            "discount": discounts[:learned],
            "weights": ~ends[:learned] * torch.from_numpy(window.weights),
        }
        flat = tree_map(lambda leaf: leaf.flatten(0, 1), fields)
        return Batch({**flat, "states": states, "next_states": next_states}, window=window)

    def _list_ready(self, follows: list[bool], runs_on: list[bool]) -> None:
        width = self._rows.width
        while (first := self.stored // width * self.stride) + self.length + self.n_steps <= self._rows.count:
            hidden = self._kept.pop(0)
            self._hidden = self._hidden or tree_map(lambda _: Ring(self.size), hidden)
            tree_map(Ring.append, self._hidden, hidden)
            self._starts.append(first * width + np.arange(width))


class SequenceRollout:
    """Cuts a flat rollout into sequences of `length` steps, which start from the hidden states kept while acting."""

    def __init__(self, rollout: dict[str, Tree], hidden: list[Tree], length: int) -> None:
        self._rollout, self.length = rollout, length
        self._hidden = tree_map(lambda *leaves: torch.cat(leaves), *hidden)
        self.count = len(tree_leaves(self._hidden)[0])
        self._width = self.count // len(hidden)

    def batch(self, chosen: Tensor, counts: Tensor) -> Batch:
        """These sequences, time-major. Those that `counts` leaves out, and rows past the rollout's end, weigh 0."""
        total = len(self._rollout["weights"])
        times = chosen // self._width * self.length + torch.arange(self.length).unsqueeze(1)
        rows = times * self._width + chosen % self._width
        fields = tree_map(lambda leaf: leaf.index_select(0, rows.flatten().clamp(max=total - 1)), self._rollout)
        states, done = fields["states"], fields["weights"].view(rows.shape) == 0
        sequences = {"observation": states.pop("observation"), "actions": fields["actions"]}
        states["past"] = {
            **tree_map(lambda leaf: leaf.unflatten(0, rows.shape), sequences),
            "hidden": tree_map(lambda leaf: leaf.index_select(0, chosen), self._hidden),
            "starts": torch.cat(
                [torch.zeros_like(done[:1]), done[:-1]]
            ),  # the state kept for a first row is clear already
        }
        fields["weights"] = fields["weights"] * ((rows < total) & counts).flatten()
        return Batch(fields)
