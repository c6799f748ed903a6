"""One network shared by the items of a set, with a pooled context (Deep Sets, arXiv 1703.06114).

No weight depends on the number of items, but for the optional embedding of their positions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from all.core.items import Outputs, Rows, is_padded
from all.core.tree import Path, Tree, tree_at
from all.nn.scaler import Scaler

Features = tuple[Tensor, Tensor]  # each item's (batch, items, width), and the whole set's (batch, width)


class RowReader(nn.Module):
    """From a leaf to (batch, frames, items, width). Choices become one-hot."""

    def __init__(self, rows: Rows, frames: int, options: range = range(0)) -> None:
        super().__init__()
        self.rows, self.frames, self.options = rows, frames, options
        self.width = rows.width * (len(options) or 1)

    def forward(self, x: Tensor) -> Tensor:
        width, by_item, before, after = self.rows
        x = x.reshape(x.shape[0], self.frames, -1)
        x = x[..., before : x.shape[2] - after] if before or after else x
        x = x.unflatten(2, (-1, width)) if by_item else x.unflatten(2, (width, -1)).transpose(2, 3)
        if self.options:
            x = (x.unsqueeze(-1) == torch.arange(self.options.start, self.options.stop, device=x.device)).flatten(3)
        return x.float()


class RestReader(RowReader):
    """The numbers of a vector that belong to no item, as one row."""

    def __init__(self, rows: Rows, frames: int) -> None:
        super().__init__(rows, frames)
        self.width = rows.before + rows.after

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(x.shape[0], self.frames, 1, -1)
        return (x[..., : self.width] if self.rows.before else x[..., -self.width :]).float()


class RowScaler(Scaler):
    """All rows share its statistics. Where rows begin with `marks`, those are left as they are, and padding is
    left out."""

    def __init__(self, reader: RowReader, marks: int, *kind: Any, **options: Any) -> None:
        super().__init__((reader.width - marks,), *kind, **options)
        self.reader, self.marks = reader, marks

    def observe(self, batch: Tensor) -> None:
        if len(batch):
            rows = self.reader(batch).flatten(0, 2)
            super().observe(rows[rows[:, 0] > 0, self.marks :] if self.marks else rows)


class RowEncoder(nn.Module):
    """From an observation to the scaled rows of one leaf, (batch, items, width), with its frames side by side.

    Padding becomes zeros, and of the `marks` only the first stays: whether the row is there.
    """

    def __init__(self, path: Path, reader: RowReader, scaler: nn.Module, marks: int = 0) -> None:
        super().__init__()
        self.path, self.reader, self.scaler, self.marks = path, reader, scaler, marks
        self.width = reader.frames * (reader.width - max(marks - 1, 0))

    def forward(self, observation: Tree) -> Tensor:
        rows = self.reader(tree_at(observation, self.path))
        scaled = self.scaler(rows[..., self.marks :])
        if self.marks:
            scaled = torch.cat([rows[..., :1], scaled], -1).where(rows[..., :1] > 0, 0.0)
        return scaled.transpose(1, 2).flatten(2)

    def newest_marks(self, observation: Tree) -> Tensor:
        return self.reader(tree_at(observation, self.path))[:, -1, :, : self.marks]


class SetInputs(NamedTuple):
    rows: Sequence[RowEncoder]  # a padded set's come first
    rests: Sequence[RowEncoder]  # of vectors, beside their items
    edges: RowEncoder | None


class Messages(nn.Module):
    """What each node hears along the edges that reach it, and along those that leave it (arXiv 1704.01212)."""

    def __init__(self, nodes: int, edges: int, width: int) -> None:
        super().__init__()
        self.of_node, self.of_edge = nn.Linear(nodes, width, bias=False), nn.Linear(edges, width)
        self.heard = nn.Linear(2 * width + 2, width, bias=False)

    def forward(self, nodes: Tensor, edges: Tensor, marks: Tensor) -> Tensor:
        said, along, is_edge = self.of_node(nodes), self.of_edge(edges), marks[..., :1]
        ends, heard = (marks[..., 1:] * is_edge).long().split(1, -1), []
        for sender, receiver in (ends, ends[::-1]):
            messages = (said.gather(1, sender.expand_as(along)) + along).relu() * is_edge
            total = torch.zeros_like(said).scatter_add(1, receiver.expand_as(along), messages)
            degree = torch.zeros_like(said[..., :1]).scatter_add(1, receiver, is_edge)
            heard += [total * degree.clamp(min=1).rsqrt(), degree.log1p()]
        return self.heard(torch.cat(heard, -1))


class ItemLayer(nn.Module):
    """Each item's own features, plus a context that is worked out once for them all."""

    def __init__(self, inputs: int, context: int, width: int, edges: int, finish: nn.Module) -> None:
        super().__init__()
        self.own, self.finish = nn.Linear(inputs, width), finish
        self.context = nn.Linear(context, width, bias=False) if context else None
        self.messages = Messages(inputs, edges, width) if edges else None

    def forward(self, rows: Tensor, context: Tensor, edges: tuple[Tensor, ...], shift: Tensor | None) -> Tensor:
        x = self.own(rows)
        if self.context:
            x = x + self.context(context).unsqueeze(1)
        if self.messages:
            x = x + self.messages(rows, *edges)
        return self.finish(x if shift is None else x + shift)


class SetEncoder(nn.Module):
    """From an observation, and any continuous actions, to `Features`.

    The first layer sees an item and whatever belongs to no item: the `others`. Later ones also see the mean and the
    maximum over the items. `finish` builds what follows a linear layer. `positions` is how many have an embedding.
    """

    takes_raw_observations = True

    def __init__(
        self,
        inputs: SetInputs,
        others: tuple[nn.Module | None, int],
        hidden: Sequence[int],
        finish: Callable[[int], nn.Module],
        *,
        amounts: Sequence[Outputs] = (),
        positions: int = 0,
    ) -> None:
        super().__init__()
        rows, rests, edges = inputs
        self.rows, self.rests, self.edges, self.amounts = nn.ModuleList(rows), nn.ModuleList(rests), edges, amounts
        self.others, self.is_padded, self.layers = others[0], is_padded(rows[0].path), nn.ModuleList()
        self.positions = nn.Parameter(torch.zeros(positions, hidden[0])) if positions else None
        width = sum(each.width for each in rows) + sum(each.each for each in amounts)
        rest = others[1] + sum(each.width for each in rests) + sum(each.others for each in amounts) + self.is_padded
        context = rest
        for units in hidden:
            self.layers.append(ItemLayer(width, context, units, edges.width if edges else 0, finish(units)))
            width, context = units, rest + 2 * units
        self.widths = width, rest + 2 * width

    def forward(self, observation: Tree, actions: Tensor | None = None) -> Features:
        """Actions of shape (batch, N, D) give batch · N rows."""
        parts = [each(observation) for each in self.rows]
        rests = [each(observation)[:, 0] for each in self.rests] + ([self.others(observation)] if self.others else [])
        marks = [self.rows[0].newest_marks(observation)] if self.is_padded else []  # type: ignore[operator]
        edges = [self.edges(observation), self.edges.newest_marks(observation)] if self.edges else []
        if actions is not None:
            if actions.ndim == 3:
                batch, copies = parts[0].shape[0], actions.shape[1]
                actions = actions.expand(batch, -1, -1).flatten(0, 1)
                parts, rests, marks, edges = (
                    [x.repeat_interleave(copies, 0) for x in each] for each in (parts, rests, marks, edges)
                )
            sizes = [each * parts[0].shape[1] + others for each, others in self.amounts]
            for (each, _), values in zip(self.amounts, actions.split(sizes, 1), strict=True):
                (parts if each else rests).append(values.unflatten(1, (-1, each)) if each else values)
        present = marks[0] if marks else None
        if present is not None:
            rests.append((present.sum(1) + 1).log() - 2)  # about 0 for a handful
        rows = _joined(parts)
        context = _joined(rests) if rests else rows[:, 0, :0]
        for depth, layer in enumerate(self.layers):
            rows = layer(rows, context, edges, None if depth else self._shift(rows.shape[1]))
            context = torch.cat([*pooled(rows, present), *rests], -1)
        return rows, context

    def _shift(self, count: int) -> Tensor | None:
        """Another number of rows holds other items, so they get none. A padded set's positions keep their meaning."""
        if self.positions is None or not (self.is_padded or count == len(self.positions)):
            return None
        return functional.pad(self.positions, (0, 0, 0, count - len(self.positions)))


class Pooled(nn.Module):
    """A set as one flat vector of features."""

    def __init__(self, encoder: SetEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, observation: Tree) -> Tensor:
        return self.encoder(observation)[1]


class ItemOutputs(nn.Module):
    """From `Features` to flat outputs, `k` for each of `outputs`. `of_set` builds the layers for those of no item.

    Nothing says whether extra actions such as "wait" come before those that pick an item or after them. So both orders
    are scored, and added, and learning makes use of the right one. With a `baseline`, all of a pick's outputs also get
    a common term from the whole set. With `picks_first`, the items' scores are added to as many outputs as there are.
    """

    def __init__(
        self,
        outputs: Sequence[Outputs],
        of_item: Callable[[int], nn.Module],
        of_set: Callable[[int], nn.Module],
        k: int = 1,
        baseline: bool = False,
        picks_first: bool = False,
    ) -> None:
        super().__init__()
        self.k, self.baseline, self.picks_first = k, baseline, picks_first
        self.sizes = [[k * size * (2 if all(each) else 1) for size in each] for each in outputs]
        for_item, for_set = map(sum, zip(*self.sizes, strict=True))
        self.of_set = of_set(for_set + k * baseline) if for_set or baseline else None
        self.of_item = of_item(for_item or k) if for_item or picks_first else None

    def forward(self, features: Features) -> Tensor:
        rows, whole = features
        rows, whole = self.of_item(rows) if self.of_item else rows, self.of_set(whole) if self.of_set else whole
        parts, item_at, set_at = [], 0, 0
        for each, others in self.sizes:
            own, extra = rows[..., item_at : item_at + each], whole[:, set_at : set_at + others]
            item_at, set_at = item_at + each, set_at + others
            if each and others:
                (first, second), (last, leading) = own.chunk(2, -1), extra.chunk(2, -1)
                parts.append(torch.cat([first.flatten(1), last], 1) + torch.cat([leading, second.flatten(1)], 1))
            else:
                parts.append(own.flatten(1) if each else extra)
        flat = _joined(parts)
        if self.picks_first:
            flat = flat + functional.pad(rows.flatten(1), (0, flat.shape[1] - rows.shape[1] * self.k))
        return (flat.unflatten(1, (-1, self.k)) + whole[:, None, set_at:]).flatten(1) if self.baseline else flat


class Rowwise(nn.Sequential):
    """Layers that take a flat batch, applied to each item."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, 1)).view_as(input)


def pooled(rows: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mean and the maximum over the items. Both are 0 for an empty set."""
    if present is None:
        return rows.mean(1), rows.amax(1)
    count = present.sum(1)
    greatest = rows.where(present > 0, -1e9).amax(1)
    return (rows * present).sum(1) / count.clamp(min=1), greatest * count.clamp(max=1)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
