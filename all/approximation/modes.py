from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from all.nn.layers import Exploring


class Inference:
    """Calls a model with no gradients and in eval mode, and puts each layer's mode back afterwards."""

    def __init__(self, model: nn.Module, explore: bool) -> None:
        self.model = model
        # The layers' own dictionaries: `eval()` and `train()` would cost more than a small network does.
        self._layer_attributes = [
            vars(layer) for layer in model.modules() if not (explore and isinstance(layer, Exploring))
        ]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        training = [layer for layer in self._layer_attributes if layer["training"]]
        for layer in training:
            layer["training"] = False
        try:
            with torch.no_grad():
                return self.model(*inputs, **options)
        finally:
            for layer in training:
                layer["training"] = True


@contextmanager
def in_eval_mode(*layers: nn.Module) -> Iterator[None]:
    """Gradients still flow."""
    training = [layer for layer in layers if layer.training]
    for layer in training:
        layer.eval()
    try:
        yield
    finally:
        for layer in training:
            layer.train()
