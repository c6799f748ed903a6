from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from all.nn.layers import Exploring


class Inference:
    """Calls a model with no gradients and in eval mode, and puts each layer's mode back afterwards."""

    def __init__(self, model: nn.Module, explore: bool) -> None:
        self.model, self._explore = model, explore
        self._layers_found = self._find_layers()

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        attributes, children, as_found = self._layers_found
        if children != as_found:
            attributes, *_ = self._layers_found = self._find_layers()
        training = [layer for layer in attributes if layer["training"]]
        for layer in training:
            layer["training"] = False
        try:
            with torch.no_grad():
                return self.model(*inputs, **options)
        finally:
            for layer in training:
                layer["training"] = True

    def _find_layers(self) -> tuple[list[dict[str, Any]], ...]:
        """Their own dictionaries, since `eval()` and `train()` would cost more than a small network does. With those
        come their tables of children, and copies that show when one is added or replaced."""
        layers = list(self.model.modules())
        attributes = [vars(layer) for layer in layers if not (self._explore and isinstance(layer, Exploring))]
        return attributes, [layer._modules for layer in layers], [dict(layer._modules) for layer in layers]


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
