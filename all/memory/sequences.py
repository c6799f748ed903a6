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

    def cut(self) -> None:
        super().cut()
        if self._rows:
            self._rows.columns["done"].amend(np.ones(self._rows.width, bool))

    def draw(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Enough sequences for `n` transitions."""
        return super().draw(-(-n // self.learned))

    def gather(self, slots: np.ndarray, weights: np.ndarray) -> Batch:
        """As one flat batch, time-major."""
        rows, count, learned = self._rows, len(slots), self.learned
        positions, column = self._positions(slots), self._column
        live = positions[self.burn_in :]
        ended, masks, rewards = column("done", positions), column("mask", live), column("reward", live[1:])
        done = ended[self.burn_in :]
        returns, discounts, lengths = n_step_returns(rewards, done, masks, self.discount_factor, self.n_steps)
        later = torch.arange(learned * count) + count * lengths[:learned].flatten()

        starts = episode_starts(ended)
        past = {"hidden": self._hidden_at(slots)}
        if self.burn_in:
            warm = slice(self.burn_in)
            past["burn_in"] = {"observation": column("observation", positions[warm]), "starts": starts[warm]}
        stretch = {"observation": column("observation", live), "starts": starts[self.burn_in :]}
        states: Any = {"past": {**past, **tree_map(lambda leaf: leaf[:learned], stretch)}}
        next_states = {"past": {**past, **stretch, "rows": later}, "mask": masks.flatten()[later]}
        info = column("info", live) if "info" in rows.columns else {}
        legal = {"action_mask": column("action_mask", live)} if "action_mask" in rows.columns else {}
        for name, values in (info | legal).items():
            states[name], next_states[name] = values[:learned].flatten(0, 1), values.flatten(0, 1)[later]

        self._counted = (~done[:learned]).numpy()
        fields = {
            **column("choice", live[1 : learned + 1]),
            "rewards": returns[:learned],
            "discount": discounts[:learned],
            "weights": ~done[:learned] * torch.from_numpy(weights),
        }
        if info:
            fields["info"] = tree_map(lambda leaf: leaf[1 : learned + 1], info)
        if self.n_steps > 1:
            fields["step_rewards"] = rewards.unfold(0, self.n_steps, 1)
            fields["step_weights"] = torch.from_numpy(self._reward_weights)[lengths[:learned]]
        return Batch({**tree_map(lambda x: x.flatten(0, 1), fields), "states": states, "next_states": next_states})

    def update_priorities(self, td_errors: Tensor) -> None:
        """A sequence's priority mixes the largest and the mean error of its transitions."""
        errors = np.abs(td_errors.numpy(force=True)).reshape(self._counted.shape) * self._counted
        means = errors.sum(0) / np.maximum(self._counted.sum(0), 1)
        mixed = LARGEST_ERROR_SHARE * errors.max(0) + (1 - LARGEST_ERROR_SHARE) * means
        super().update_priorities(torch.from_numpy(mixed))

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

    def _positions(self, slots: np.ndarray) -> np.ndarray:
        return self._spans.take(slots)[:, 0] + self._rows.width * np.arange(self.length + self.n_steps)[:, None]

    def _column(self, name: str, at: np.ndarray) -> Tree:
        return tree_map(lambda x: torch.from_numpy(x).unflatten(0, at.shape), self._rows.take(name, at.ravel()))

    def _hidden_at(self, slots: np.ndarray) -> Tree:
        return tree_map(lambda ring: torch.from_numpy(ring.take(slots)), self._hidden)

    def _list_completed(self, follows: list[bool], runs_on: list[bool]) -> None:
        width, first = self._rows.width, self._rows.count - self.length - self.n_steps
        if first >= 0 and first % self.stride == 0:
            hidden = self._kept.pop(0)
            self._hidden = self._hidden or tree_map(lambda _: Ring(self.size), hidden)
            tree_map(Ring.append, self._hidden, hidden)
            self._spans.append(np.stack([first * width + np.arange(width), np.full(width, self.length)], 1))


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
            "starts": episode_starts(done),
        }
        fields["weights"] = fields["weights"] * ((rows < total) & counts).flatten()
        return Batch(fields)


def episode_starts(done: Tensor) -> Tensor:
    """The rows after those that are `done`. The state stored for a sequence's first row is clear already."""
    return torch.cat([torch.zeros_like(done[:1]), done[:-1]])
