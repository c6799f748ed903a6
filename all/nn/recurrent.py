"""Wrappers that keep a recurrent network's hidden state, for your own loops. Agents keep theirs in their driver."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from all.core.tree import Tree, tree_leaves, tree_map
from all.nn.cores import CellCore, Core
from all.nn.histories import WindowCore


class Recurrent(nn.Module):
    """Keeps a hidden state for each environment, for a `GTrXL` or one of torch's `LSTM`s or `GRU`s.

    `state` holds them, along each tensor's last axis but one. It is detached, and is no part of a state dict.
    `norm` adds layer normalization to an LSTM or a GRU.
    """

    def __init__(self, model: Core | nn.LSTM | nn.GRU, norm: bool = False) -> None:
        super().__init__()
        self.core = model if isinstance(model, Core) else CellCore(model, norm)
        self.state: Tree = None

    def forward(
        self, inputs: Tensor, ids: Sequence[int] | None = None, starts: Tensor | None = None, previous: bool = False
    ) -> Any:
        """Advance the environments `ids`, by default the first ones, over inputs (time, batch, features).

        `starts` marks episodes' first steps. With `previous`, the state from before the call follows the outputs.
        """
        slots, before = self._take(inputs, ids)
        outputs, after = self.core(inputs, before, starts)
        self._put(slots, after)
        return (outputs, before) if previous else outputs

    def reset(self, ids: Sequence[int] | None = None) -> None:
        """Zero the hidden states of these environments, or of all."""
        if ids is None or self.state is None:
            self.state = None
        else:
            used = torch.tensor([slot for slot in ids if slot < self._slots], dtype=torch.int64)
            self.state = tree_map(lambda leaf: leaf.index_fill(-2, used.to(leaf.device), 0), self.state)

    @property
    def _slots(self) -> int:
        return tree_leaves(self.state)[0].shape[-2]

    def _take(self, inputs: Tensor, ids: Sequence[int] | None) -> tuple[Tensor, Tree]:
        slots = torch.as_tensor(range(inputs.shape[1]) if ids is None else ids, device=inputs.device)
        if len(slots.unique()) != inputs.shape[1] or len(slots) != inputs.shape[1] or slots.min() < 0:
            raise ValueError(f"need a different id, from 0 up, for each of {inputs.shape[1]} sequences; got {ids}")
        self.state = self.core.initial(inputs) if self.state is None else self.state
        missing = max(0, int(slots.max()) + 1 - self._slots)
        self.state = tree_map(lambda leaf: nn.functional.pad(leaf, (0, 0, 0, missing)), self.state)
        return slots, tree_map(lambda leaf: leaf.index_select(-2, slots), self.state)

    def _put(self, slots: Tensor, after: Tree) -> None:
        self.state = tree_map(lambda leaf, new: leaf.index_copy(-2, slots, new.detach()), self.state, after)


class Window(Recurrent):
    """Runs `model` on each environment's last `length` inputs, (length, batch, features), with zeros at the end."""

    core: WindowCore

    def __init__(self, model: nn.Module, length: int) -> None:
        super().__init__(WindowCore(length))
        self.model = model

    def forward(  # type: ignore[override]
        self, inputs: Tensor, ids: Sequence[int] | None = None, whole: bool = False
    ) -> tuple[Tensor, Tensor]:
        """From one step, (batch, features), to the window and the output at its newest place, or at all if `whole`."""
        slots, before = self._take(inputs.unsqueeze(0), ids)
        windows, lengths, after = self.core.windows(inputs.unsqueeze(0), before)
        self._put(slots, after)
        outputs = self.model(windows[:, 0])
        return windows[:, 0], outputs if whole else outputs[lengths[0] - 1, torch.arange(len(inputs))]


class Segments(nn.Module):
    """Runs `model` on pieces of `length` steps, in order. The last is padded with zeros, whose outputs are dropped."""

    def __init__(self, model: nn.Module, length: int) -> None:
        super().__init__()
        self.model, self.length = model, length

    def forward(self, inputs: Tensor, **options: Any) -> Tensor:
        padded = torch.cat([inputs, inputs.new_zeros(-len(inputs) % self.length, *inputs.shape[1:])])
        return torch.cat([self.model(piece, **options) for piece in padded.split(self.length)])[: len(inputs)]

    def reset(self, ids: Sequence[int] | None = None) -> None:
        self.model.reset(ids)  # type: ignore[operator]
