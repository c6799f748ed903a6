"""A recurrent layer's whole sequence as one operation, so that a graph does not grow with its length."""

from typing import Any

import torch
from torch import Tensor

from all.approximation.capture import kernels

_library = torch.library.Library("all_rl", "FRAGMENT")
_library.define("cells(Tensor inputs, Tensor state, Tensor keeps, Tensor[] weights) -> Tensor[]")
_library.define(
    "cells_backward(Tensor outputs, Tensor state, Tensor keeps, Tensor[] weights, Tensor[] kept) -> Tensor[]"
)


class Cells(torch.autograd.Function):
    """From what the inputs add to the gates (time, batch, gates) and from h beside c, to each h and the last state.

    `weights` are the hidden weight and bias, then any layer normalization's own two.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, state: Tensor, keeps: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        outputs, last, saved, standard = torch.ops.all_rl.cells(inputs, state, keeps, weights)
        context.save_for_backward(keeps, saved, standard, *weights)
        return outputs, last

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        keeps, saved, standard, *weights = context.saved_tensors
        inputs, state, hidden, products = torch.ops.all_rl.cells_backward(*slopes, keeps, weights, [saved, standard])
        is_normed = len(weights) > 2
        of_norm = [(hidden * standard[..., :-1]).sum((0, 1)), hidden.sum((0, 1))] if is_normed else []
        products, before = (products if is_normed else hidden).flatten(0, 1), saved[..., : weights[0].shape[1]]
        return inputs, state, None, products.T @ before.flatten(0, 1), products.sum(0), *of_norm


def _forward(inputs: Tensor, state: Tensor, keeps: Tensor, weights: list[Tensor]) -> list[Tensor]:
    size, width = weights[0].shape
    outputs, saved, standard, hidden = _empty(keeps, width, 7 * width, (size + 1) * (len(weights) > 2), size)
    state = state.clone(memory_format=torch.contiguous_format)
    _run([inputs, outputs, state, saved, standard, hidden, hidden], keeps, weights, is_backward=False)
    return [outputs, state, saved, standard]


def _backward(outputs: Tensor, state: Tensor, keeps: Tensor, weights: list[Tensor], kept: list[Tensor]) -> list[Tensor]:
    size = len(weights[0])
    inputs, hidden, products = _empty(keeps, size, size, size * (len(weights) > 2))
    state = state.clone(memory_format=torch.contiguous_format)
    _run([inputs, outputs, state, *kept, hidden, products], keeps, weights, is_backward=True)
    return [inputs, state, hidden, products]


def _empty(keeps: Tensor, *widths: int) -> list[Tensor]:
    return [keeps.new_empty(*keeps.shape, max(width, 1)) for width in widths]


def _run(buffers: list[Tensor], keeps: Tensor, weights: list[Tensor], is_backward: bool) -> None:
    if not keeps.is_meta:
        (size, width), (weight, bias, *norm) = weights[0].shape, weights
        tensors = *buffers, keeps, weight if is_backward else weight.T, bias, *(norm or [bias, bias])
        flags = size == 4 * width, bool(norm), is_backward
        kernels.loaded("cells")(*map(Tensor.contiguous, tensors), *keeps.shape, width, *map(int, flags))


for _device in ("CPU", "Meta"):
    _library.impl("cells", _forward, _device)
    _library.impl("cells_backward", _backward, _device)
