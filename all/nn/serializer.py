"""Values of a space as a sequence of tokens."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from all.core import InputError
from all.core.spaces import choices, leaf_spaces, lowest
from all.core.tree import Tree, tree_leaves

BOUND = 100


class BoxSerializer(nn.Module):
    """Each element as `precision` digits in base `vocabulary`, most significant first. Bounds are limited to ±100."""

    low: Tensor
    span: Tensor
    places: Tensor

    def __init__(self, space: Box, vocabulary: int, precision: int = 2) -> None:
        super().__init__()
        self.shape, self.vocabulary, self.levels = space.shape, vocabulary, vocabulary**precision
        if vocabulary < 2 or precision < 1 or self.levels > 2**24:
            raise InputError(
                f"--vocabulary to the power of --digits must be from 2 to 2^24, not {vocabulary}^{precision}"
            )
        low, high = (
            torch.tensor(np.clip(end.astype(float), -BOUND, BOUND)).flatten() for end in (space.low, space.high)
        )
        self.register_buffer("low", low.float(), persistent=False)
        self.register_buffer("span", (high - low).float(), persistent=False)
        self.register_buffer("places", vocabulary ** torch.arange(precision - 1, -1, -1), persistent=False)
        self.length = len(low) * precision

    def forward(self, values: Tensor) -> Tensor:
        """From (batch, *shape) to (batch, `length`)."""
        shares = ((values.reshape(-1, len(self.low)) - self.low) / self.span.clamp(min=1e-30)).clamp(0, 1)
        numbers = (shares * self.levels).long().clamp(max=self.levels - 1)
        return (numbers.unsqueeze(-1) // self.places % self.vocabulary).flatten(1)

    def inverse(self, symbols: Tensor) -> Tensor:
        numbers = (symbols.unflatten(1, (len(self.low), -1)) * self.places).sum(-1)
        return (self.low + self.span * numbers / self.levels).reshape(-1, *self.shape)


class Serializer(nn.Module):
    """For any space, leaf by leaf. A discrete dimension is one token, counted from 0."""

    def __init__(self, space: Space, vocabulary: int, precision: int = 2) -> None:
        super().__init__()
        parts: list[Any] = [
            BoxSerializer(leaf, vocabulary, precision)
            if isinstance(leaf, Box)
            else _ControlSerializer(leaf, vocabulary)
            for leaf in leaf_spaces(space)
        ]
        self.parts, self.length = nn.ModuleList(parts), sum(part.length for part in parts)

    def forward(self, values: Tree) -> Tensor:
        return torch.cat([part(leaf) for part, leaf in zip(self.parts, tree_leaves(values), strict=True)], -1)


class _ControlSerializer(nn.Module):
    first: Tensor

    def __init__(self, space: Space, vocabulary: int) -> None:
        super().__init__()
        most, self.length, self.vocabulary = max(choices(space)), len(choices(space)), vocabulary
        if most > vocabulary:
            raise InputError(f"{space} has {most} values, but there are {vocabulary} tokens; raise --vocabulary")
        self.register_buffer("first", torch.from_numpy(lowest(space)).flatten(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        # The zeros that pad a history may lie outside the space.
        return (values.reshape(-1, self.length).long() - self.first).clamp(0, self.vocabulary - 1)
