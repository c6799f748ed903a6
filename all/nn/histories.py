"""Cores whose state is simply their latest inputs, which a model reads afresh at every step."""

from collections.abc import Sequence

import torch
from gymnasium import Space
from torch import Tensor, nn

from all.core.spaces import space_tree
from all.core.tree import Tree, tree_leaves, tree_map
from all.nn.cores import Core, episode_ages, keep_newest
from all.nn.serializer import Serializer
from all.nn.transformers import CausalTransformer


class WindowCore(Core):
    """Shows `read` the last `length` inputs of each step's episode, oldest first, and padded with zeros at the end."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def embed(self, inputs: Tree) -> Tensor:
        """From inputs (rows, features) to what the windows hold. Each is embedded once, however many hold it."""
        return inputs

    def read(self, windows: Tensor, lengths: Tensor) -> Tensor:
        """From windows (length, rows, features) and their true lengths to outputs (rows, width)."""
        raise NotImplementedError

    def initial(self, inputs: Tree) -> Tree:
        first = tree_leaves(inputs)[0]
        return {
            "inputs": tree_map(lambda leaf: leaf.new_zeros(self.length - 1, *leaf.shape[1:]), inputs),
            "count": first.new_zeros(first.shape[1], 1, dtype=torch.int64),
        }

    def forward(self, inputs: Tree, state: Tree, starts: Tensor | None = None) -> tuple[Tensor, Tree]:
        windows, lengths, state = self.windows(inputs, state, starts)
        return self.read(windows.flatten(1, 2), lengths.flatten()).unflatten(0, lengths.shape), state

    def windows(self, inputs: Tree, state: Tree, starts: Tensor | None = None) -> tuple[Tensor, Tensor, Tree]:
        """The windows (length, time, batch, features), their true lengths (time, batch), and the next state."""
        steps, batch = tree_leaves(inputs)[0].shape[:2]
        joined = tree_map(lambda old, new: torch.cat([old, new]), state["inputs"], inputs)
        lengths = (episode_ages(state["count"], starts, steps) + 1).clamp(max=self.length)
        places, times, columns = (torch.arange(n, device=lengths.device) for n in (self.length, steps, batch))
        is_filled = places.view(-1, 1, 1) < lengths
        rows = (times.unsqueeze(1) + self.length - lengths + places.view(-1, 1, 1)) * is_filled * batch + columns
        embedded = self.embed(tree_map(lambda leaf: leaf.flatten(0, 1), joined))
        windows = embedded.index_select(0, rows.flatten()).unflatten(0, rows.shape) * is_filled.unsqueeze(-1)
        count = lengths[-1].clamp(max=self.length - 1).unsqueeze(-1)
        kept = tree_map(lambda leaf: keep_newest(leaf.detach(), self.length - 1, count), joined)
        return windows, lengths, {"inputs": kept, "count": count}


class HistoryCore(WindowCore):
    """A causal transformer over encoded observations. Each step gives `controls` predictions, side by side."""

    def __init__(
        self, encoder: nn.Module, space: Space, controls: int, width: int, length: int, layers: int, heads: int
    ) -> None:
        super().__init__(length)
        self.encoder, self._spaces, self.width = encoder, space_tree(space), controls * width
        self.transformer = CausalTransformer(width, length, layers, heads)
        self.predictions = nn.Linear(width, self.width) if controls > 1 else nn.Identity()

    def embed(self, inputs: Tree) -> Tensor:
        return self.encoder(tree_map(lambda space, leaf: leaf.reshape(-1, *space.shape), self._spaces, inputs))

    def read(self, windows: Tensor, lengths: Tensor) -> Tensor:
        return self.predictions(self.transformer(windows, newest_places(lengths, 1, 1))[0])


class TokenCore(WindowCore):
    """A causal transformer over symbols: each step's observation, then a slot for each dimension of its action.

    Its inputs are `(observation, action)`. The newest step's slots hold 0, and their outputs are the predictions.
    """

    def __init__(
        self, serializer: Serializer, controls: int, vocabulary: int, width: int, length: int, layers: int, heads: int
    ) -> None:
        super().__init__(length)
        self.serializer, self.controls, self.width = serializer, controls, controls * width
        self.symbols = nn.Embedding(vocabulary, width)
        # Shared by all steps, so that what a symbol stands for is learned once.
        self.roles = nn.Parameter(torch.randn(serializer.length + controls, width))
        self.transformer = CausalTransformer(width, length * len(self.roles), layers, heads)

    def embed(self, inputs: Tree) -> Tensor:
        observation, action = inputs
        return torch.cat([self.serializer(observation), *tree_leaves(action)], -1)

    def serialized(self, windows: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The symbols (length · symbols in a step, rows), and the places of the newest step's slots."""
        slots = newest_places(lengths, len(self.roles), self.controls)
        return windows.transpose(1, 2).flatten(0, 1).scatter(0, slots, 0), slots

    def read(self, windows: Tensor, lengths: Tensor) -> Tensor:
        symbols, slots = self.serialized(windows, lengths)
        embedded = self.symbols(symbols) + self.roles.repeat(self.length, 1).unsqueeze(1)
        return self.transformer(embedded, slots).transpose(0, 1).flatten(1)


class ControlHead(nn.Module):
    """From one prediction for each of C discrete action dimensions, side by side, to each one's `sizes` outputs."""

    def __init__(self, layers: nn.Module, sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers, self.sizes = layers, list(sizes)

    def by_control(self, predictions: Tensor) -> Tensor:
        """(batch, C, the largest size)."""
        return self.layers(predictions.reshape(len(predictions) * len(self.sizes), -1)).unflatten(
            0, (-1, len(self.sizes))
        )

    def forward(self, predictions: Tensor) -> Tensor:
        outputs = self.by_control(predictions).unbind(1)
        return torch.cat([each[:, :size] for each, size in zip(outputs, self.sizes, strict=True)], -1)


class ControlValue(ControlHead):
    """Each action dimension predicts the value, and the state's is their mean."""

    def forward(self, predictions: Tensor) -> Tensor:
        return self.by_control(predictions).mean(1)


def newest_places(lengths: Tensor, per_step: int, count: int) -> Tensor:
    """The last `count` of the `per_step` places of each history's newest step, as (count, rows)."""
    return lengths * per_step - count + torch.arange(count, device=lengths.device).unsqueeze(1)
