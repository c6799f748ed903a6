"""Many variants of one network, as one batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _LinearMode(TorchFunctionMode):
    """Unlike a hook, it leaves the layers as they are, so that a call inside it can be compiled."""

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def __torch_function__(self, function: Callable, types: Any, arguments: Any = (), options: Any = None) -> Any:
        return (self.linear if function is nn.functional.linear else function)(*arguments, **options or {})


class Members(_LinearMode):
    """Inside, row i of a batch meets each of `weights` plus row i of its `changes`."""

    def __init__(self, weights: Sequence[Tensor], changes: Sequence[Tensor]) -> None:
        self._changes = dict(zip(map(id, weights), changes, strict=True))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        y = nn.functional.linear(x, weight, bias)
        if (changes := self._changes.get(id(weight))) is None:
            return y
        change = x.reshape(len(changes), -1, x.shape[-1]) @ changes.mT
        return y + (change + self._changes[id(bias)].unsqueeze(1) if id(bias) in self._changes else change).view_as(y)


@contextmanager
def linear_weights(network: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Those of its weights and biases that linear layers use inside, by name."""
    names, used = {id(each): name for name, each in network.named_parameters()}, {}

    class Watching(_LinearMode):
        def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
            if id(weight) in names:
                used.update({names[id(each)]: each for each in (weight, bias) if id(each) in names})
            return nn.functional.linear(x, weight, bias)

    with Watching():
        yield used  # type: ignore[misc]
