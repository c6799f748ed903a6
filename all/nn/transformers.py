"""Causal transformers. Time is the first axis."""

import math

import torch
from torch import Tensor, nn

from all.core.tree import Tree
from all.nn.cores import Core, episode_ages, keep_newest

UNSEEN = -1e30


class GTrXL(Core):
    """Gated Transformer-XL (arXiv 1910.06764). Each step attends to itself and `memory` earlier steps of its episode.

    The state is `memory`, (layers + 1, memory, batch, width): each layer's inputs and the last one's outputs, newest
    last and detached; and `count`, how many of those places are filled.
    """

    def __init__(self, width: int, layers: int = 2, heads: int = 2, memory: int = 32) -> None:
        super().__init__()
        self.width, self.memory = width, memory
        self.layers = nn.ModuleList(_GatedLayer(width, heads, memory) for _ in range(layers))

    def initial(self, inputs: Tensor) -> Tree:
        batch = inputs.shape[1]
        return {
            "memory": inputs.new_zeros(len(self.layers) + 1, self.memory, batch, self.width),
            "count": inputs.new_zeros(batch, 1, dtype=torch.int64),
        }

    def forward(self, inputs: Tensor, state: Tree, starts: Tensor | None = None) -> tuple[Tensor, Tree]:
        reach = episode_ages(state["count"], starts, len(inputs)).clamp(max=self.memory)
        places = torch.arange(self.memory + len(inputs), device=inputs.device)
        distances = places[self.memory :, None] - places
        visible = (distances >= 0) & (distances <= reach.T[:, None, :, None])  # (batch, 1, row, place)
        seen = []
        for layer, memory in zip(self.layers, state["memory"][:-1], strict=True):
            seen.append(torch.cat([memory, inputs]))
            inputs = layer(inputs, seen[-1], distances.clamp(0, self.memory), visible)
        seen.append(torch.cat([state["memory"][-1], inputs]))
        count = (reach[-1] + 1).clamp(max=self.memory).unsqueeze(-1)
        return inputs, {"memory": keep_newest(torch.stack(seen).detach(), self.memory, count), "count": count}


class CausalTransformer(nn.Module):
    """From (time, batch, width) to the same, for up to `length` places. No output depends on a later input."""

    def __init__(self, width: int, length: int, layers: int = 2, heads: int = 2) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.1 * torch.randn(length, 1, width))
        self.attentions = nn.ModuleList(_Attention(width, heads) for _ in range(layers))
        self.feed_forwards = nn.ModuleList(_feed_forward(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, places: Tensor | None = None) -> Tensor:
        """With `places` (count, batch), only the outputs there, which spares most of the last layer's work."""
        x = x + self.positions[: len(x)]
        every = torch.arange(len(x), device=x.device)
        for attention, feed_forward in zip(self.attentions, self.feed_forwards, strict=True):
            asking, at = x, every.unsqueeze(1)
            if places is not None and attention is self.attentions[-1]:
                asking, at = x.gather(0, places.unsqueeze(-1).expand(-1, -1, x.shape[-1])), places
            x = asking + attention(asking, x, every <= at.T[:, None, :, None])
            x = x + feed_forward(x)
        return self.norm(x)


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"a width of {width} cannot be shared among {heads} heads")
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key_and_value = nn.Linear(width, 2 * width, bias=False)

    def forward(self, x: Tensor, seen: Tensor, visible: Tensor, distances: Tensor | None = None) -> Tensor:
        queries = self._split(self.query(self.norm(x)))
        keys, values = (self._split(half) for half in self.key_and_value(self.norm(seen)).chunk(2, -1))
        scores = self._scores(queries, keys, distances) / math.sqrt(keys.shape[-1])
        mixed = scores.where(visible, UNSEEN).softmax(-1) @ values
        return self.output(mixed.permute(2, 0, 1, 3).flatten(2))

    def _scores(self, queries: Tensor, keys: Tensor, distances: Tensor | None) -> Tensor:
        return queries @ keys.mT

    def _split(self, x: Tensor) -> Tensor:
        """As (batch, heads, time, features)."""
        return x.unflatten(-1, (self.heads, -1)).permute(1, 2, 0, 3)


class _RelativeAttention(_Attention):
    """The score is q·k + (q + v)·W·R(distance) (arXiv 1901.02860, section 3.3). The query's bias stands for u."""

    sinusoids: Tensor

    def __init__(self, width: int, heads: int, farthest: int) -> None:
        super().__init__(width, heads)
        angles = torch.arange(farthest + 1).view(-1, 1, 1) / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], -1), persistent=False)
        self.position = nn.Linear(self.sinusoids.shape[-1], width, bias=False)
        self.position_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))

    def _scores(self, queries: Tensor, keys: Tensor, distances: Tensor | None) -> Tensor:
        assert distances is not None
        by_distance = (queries + self.position_bias) @ self._split(self.position(self.sinusoids)).mT
        return queries @ keys.mT + by_distance.gather(-1, distances.expand(*queries.shape[:2], -1, -1))


class _Gate(nn.Module):
    """A GRU's gate in place of a residual sum. Its bias starts it close to the identity."""

    def __init__(self, width: int, bias: float = 2.0) -> None:
        super().__init__()
        self.from_change = nn.Linear(width, 3 * width, bias=False)
        self.from_stream = nn.Linear(width, 2 * width, bias=False)
        self.from_reset = nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(torch.full((width,), bias))

    def forward(self, stream: Tensor, change: Tensor) -> Tensor:
        reset, admit, new = self.from_change(change.relu()).chunk(3, -1)
        stream_reset, stream_admit = self.from_stream(stream).chunk(2, -1)
        new = (new + self.from_reset((reset + stream_reset).sigmoid() * stream)).tanh()
        return stream + (admit + stream_admit - self.bias).sigmoid() * (new - stream)


class _GatedLayer(nn.Module):
    def __init__(self, width: int, heads: int, memory: int) -> None:
        super().__init__()
        self.attention, self.feed_forward = _RelativeAttention(width, heads, memory), _feed_forward(width)
        self.attention_gate, self.feed_forward_gate = _Gate(width), _Gate(width)

    def forward(self, x: Tensor, seen: Tensor, distances: Tensor, visible: Tensor) -> Tensor:
        x = self.attention_gate(x, self.attention(x, seen, visible, distances))
        return self.feed_forward_gate(x, self.feed_forward(x))


def _feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
