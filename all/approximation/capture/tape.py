"""A function of one tensor as the bare list of torch's operations that it made. Nothing is compiled."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# Methods of a tensor that take their operation's arguments as they are.
_PLAIN_BINDINGS = {"addmm", "mm", "add", "sub", "mul", "div", "div_", "clamp", "relu", "tanh", "exp", "argmax", "view"}
_PLAIN_BINDINGS |= {"squeeze", "unsqueeze"}


def taped(function: Callable[[Tensor], Tensor], example: Tensor) -> Callable[[Tensor], Tensor] | None:
    """`None` if `function` draws random numbers, or reads a value. Its weights must never change."""
    with torch.no_grad(), _Tape(example) as tape:
        result = function(example)
    if not (tape.is_pure and id(result) in tape.names):
        return None
    exec("\n ".join(["def play(x0):", *tape.lines, f"return {tape.names[id(result)]}"]), tape.scope)
    return tape.scope["play"]


class _Tape(TorchDispatchMode):
    """What does not depend on the input, such as a weight's transpose, is kept as a constant."""

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.names, self._alive, self.is_pure = {id(example): "x0"}, [example], True
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import it

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        self.is_pure &= torch.Tag.nondeterministic_seeded not in operation.tags
        inputs = [leaf for each in (*args, *(kwargs or {}).values()) for leaf in _items(each)]
        if any(id(each) in self.names for each in inputs):
            outputs = _items(result)
            writes_a_constant = operation._schema.is_mutable and id(args[0]) not in self.names
            self.is_pure &= all(isinstance(each, Tensor) for each in outputs) and not writes_a_constant
            words = [*map(self._word, args), *(f"{key}={self._word(value)}" for key, value in (kwargs or {}).items())]
            call = f"{self._word(_quickest(operation))}({', '.join(words)})"
            for each in outputs:
                self.names[id(each)] = f"x{len(self._alive)}"
                self._alive.append(each)
            self.lines.append(f"{self._word(result)} = {call}")
        return result

    def _word(self, value: Any) -> str:
        if isinstance(value, (list, tuple)) and any(id(item) in self.names for item in value):
            return f"[{', '.join(map(self._word, value))}]"
        if id(value) in self.names:
            return self.names[id(value)]
        self.scope[name := f"c{len(self.scope)}"] = value
        return name


def _quickest(operation: Any) -> Any:
    """torch's own Python binding takes half as long to call."""
    name = operation.overloadpacket.__name__
    return getattr(Tensor, name) if name in _PLAIN_BINDINGS else operation._op


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]
