"""An LSTM's and a GRU's layer over a whole sequence on a CPU, with backpropagation through time written out.

Autograd would make some 70 operations for each step, which take a minute to compile. Here the loops over time hold only
what each step needs from the one before, in a dozen, and each loop is one operation to the compiler. Sequences are
(time, batch, features), and `keeps` is 0 where the state is cleared before a step.
"""

from collections.abc import Callable
from functools import lru_cache
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_library = torch.library.Library("all_rl", "FRAGMENT")


class _Room:
    """Tensors that a loop uses call after call, since making each step's views would cost as much as its arithmetic."""

    def __init__(self, *key: object) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._views: list[tuple[Tensor, ...]] = []

    def like(self, **examples: Tensor) -> list[Tensor]:
        if not self._tensors.keys() >= examples.keys():
            self._tensors |= {name: each.new_empty(each.shape) for name, each in examples.items()}
        return [self._tensors[name] for name in examples]

    def copies(self, **tensors: Tensor) -> list[Tensor]:
        return [own.copy_(each) for own, each in zip(self.like(**tensors), tensors.values(), strict=True)]

    def steps(self, keeps: Tensor, *sequences: Tensor) -> list[tuple[Any, ...]]:
        """Each step's part of each of its own sequences, after its `keeps`, or after `None` if nothing is cleared."""
        self._views = self._views or list(zip(*(each.unbind() for each in sequences), strict=True))
        least = keeps.amin((1, 2)).tolist()
        return [(None if least[time] else keeps[time], *views) for time, views in enumerate(self._views)]


_room = lru_cache(16)(_Room)


def _one_operation(*results: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For a function of a room and tensors, whose results are shaped as the tensors with these numbers."""

    def register(function: Callable[..., tuple[Tensor, ...]]) -> Callable[..., Any]:
        name, count = function.__name__.lstrip("_"), function.__code__.co_argcount - 1

        def empty(*arguments: Tensor) -> tuple[Tensor, ...]:
            return tuple(arguments[number].new_empty(arguments[number].shape) for number in results)

        def filled(*arguments: Tensor) -> tuple[Tensor, ...]:
            outputs, room = empty(*arguments), _room(name, arguments[0].shape, arguments[0].dtype, get_ident())
            with torch.inference_mode():
                for output, result in zip(outputs, function(room, *arguments), strict=True):
                    output.copy_(result)
            return outputs

        parameters = ", ".join(f"Tensor argument_{number}" for number in range(count))
        _library.define(f"{name}({parameters}) -> ({', '.join(['Tensor'] * len(results))})")
        _library.impl(name, empty, "Meta")
        _library.impl(name, filled, "CPU")
        return getattr(torch.ops.all_rl, name).default

    return register


def _before(first: Tensor, states: Tensor, keeps: Tensor) -> Tensor:
    """The state that each step began with."""
    return torch.cat([first.unsqueeze(0), states[:-1]]) * keeps


class LSTMThroughTime(torch.autograd.Function):
    """Gives h at every step, and the last c. `from_inputs` includes both biases."""

    @staticmethod
    def forward(context: Any, from_inputs: Tensor, weight: Tensor, h: Tensor, c: Tensor, keeps: Tensor) -> Any:
        gates, hs, cs = _lstm_forward(from_inputs, from_inputs.chunk(4, -1)[0], weight, h, c, keeps)
        context.save_for_backward(gates, hs, cs, weight, h, c, keeps)
        return hs, cs[-1].clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_hs: Tensor, d_c: Tensor) -> Any:
        gates, hs, cs, weight, h, c, keeps = context.saved_tensors
        (admit, forget, new, emit), shown = gates.chunk(4, -1), cs.tanh()
        of_c = new * admit * (1 - admit), _before(c, cs, keeps) * forget * (1 - forget), admit * (1 - new.square())
        slopes = torch.cat([*of_c, shown * emit * (1 - emit)], -1)
        d_gates, d_h, d_c = _lstm_backward(
            slopes, d_c, d_hs, emit * (1 - shown.square()), forget * keeps, weight, keeps
        )
        return d_gates, d_gates.flatten(0, 1).T @ _before(h, hs, keeps).flatten(0, 1), d_h, d_c, None


@_one_operation(0, 1, 1)
def _lstm_forward(
    room: _Room, from_inputs: Tensor, like: Tensor, weight: Tensor, h: Tensor, c: Tensor, keeps: Tensor
) -> tuple[Tensor, ...]:
    (gates, weight), (news, hs, cs) = room.copies(gates=from_inputs, weight=weight.T), room.like(n=like, h=like, c=like)
    steps = room.steps(keeps, gates, *gates.chunk(4, -1), news, hs, cs)
    for keep, gate, admit, forget, raw, emit, new, next_h, next_c in steps:
        if keep is not None:
            h, c = h * keep, c * keep
        gate.addmm_(h, weight)
        new.copy_(raw).tanh_()
        gate.sigmoid_()
        c = torch.mul(forget, c, out=next_c).addcmul_(admit, new)
        h = torch.tanh(c, out=next_h).mul_(emit)
    gates.chunk(4, -1)[2].copy_(news)
    return gates, hs, cs


@_one_operation(0, 1, 1)
def _lstm_backward(
    room: _Room, slopes: Tensor, d_c: Tensor, d_hs: Tensor, to_c: Tensor, carries: Tensor, weight: Tensor, keeps: Tensor
) -> tuple[Tensor, ...]:
    d_gates, d_c, *others = room.copies(d_gates=slopes, d_c=d_c, d_hs=d_hs, to_c=to_c, carries=carries)
    by_gate, d_h, beside = d_gates.unflatten(-1, (4, -1)), torch.zeros_like(d_c), d_c.unsqueeze(1)
    steps = room.steps(keeps, d_gates, by_gate[:, :, :3], by_gate[:, :, 3], *others)
    for keep, d_gate, of_c, of_h, d_output, slope, carry in reversed(steps):
        d_c.addcmul_(d_h.add_(d_output), slope)
        of_c.mul_(beside)
        of_h.mul_(d_h)
        d_c.mul_(carry)
        torch.mm(d_gate, weight, out=d_h)
        if keep is not None:
            d_h.mul_(keep)
    return d_gates, d_h, d_c


class GRUThroughTime(torch.autograd.Function):
    """Gives h at every step."""

    @staticmethod
    def forward(context: Any, from_inputs: Tensor, weight: Tensor, bias: Tensor, h: Tensor, keeps: Tensor) -> Tensor:
        gates, from_hidden, hs = _gru_forward(from_inputs, from_inputs.chunk(3, -1)[0], weight, bias, h, keeps)
        context.save_for_backward(gates, from_hidden, hs, weight, h, keeps)
        return hs

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_hs: Tensor) -> Any:
        gates, from_hidden, hs, weight, h, keeps = context.saved_tensors
        (reset, hold, new), before = gates.chunk(3, -1), _before(h, hs, keeps)
        of_new = (1 - hold) * (1 - new.square())
        shared = of_new * from_hidden.chunk(3, -1)[2] * reset * (1 - reset), (before - new) * hold * (1 - hold)
        d_hidden, totals, d_h = _gru_backward(torch.cat([*shared, of_new * reset], -1), d_hs, h, hold, weight, keeps)
        d_inputs = torch.cat([slope * totals for slope in (*shared, of_new)], -1)
        return d_inputs, d_hidden.flatten(0, 1).T @ before.flatten(0, 1), d_hidden.sum((0, 1)), d_h, None


@_one_operation(0, 0, 1)
def _gru_forward(
    room: _Room, from_inputs: Tensor, like: Tensor, weight: Tensor, bias: Tensor, h: Tensor, keeps: Tensor
) -> tuple[Tensor, ...]:
    gates, weight = room.copies(gates=from_inputs, weight=weight.T)
    (from_hidden, hs), sizes = room.like(from_hidden=from_inputs, hs=like), [2 * h.shape[1], h.shape[1]]
    steps = room.steps(
        keeps, from_hidden, *gates.chunk(3, -1), gates[..., : sizes[0]], *from_hidden.split(sizes, -1), hs
    )
    for keep, hidden, reset, hold, new, both, hidden_both, hidden_new, next_h in steps:
        torch.addmm(bias, h := h if keep is None else h * keep, weight, out=hidden)
        both.add_(hidden_both).sigmoid_()
        new.copy_(torch.addcmul(new, reset, hidden_new).tanh_())
        h = torch.lerp(new, h, hold, out=next_h)
    return gates, from_hidden, hs


@_one_operation(0, 1, 2)
def _gru_backward(
    room: _Room, slopes: Tensor, d_hs: Tensor, h: Tensor, holds: Tensor, weight: Tensor, keeps: Tensor
) -> tuple[Tensor, ...]:
    (d_hidden, totals, holds), d_h = room.copies(d_hidden=slopes, totals=d_hs, holds=holds), h.new_zeros(h.shape)
    steps = room.steps(keeps, d_hidden, d_hidden.unflatten(-1, (3, -1)), totals, totals.unsqueeze(2), holds)
    for keep, d_gate, by_gate, total, beside, hold in reversed(steps):
        total.add_(d_h)
        by_gate.mul_(beside)
        torch.mul(total, hold, out=d_h).addmm_(d_gate, weight)
        if keep is not None:
            d_h.mul_(keep)
    return d_hidden, totals, d_h
