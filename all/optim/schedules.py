import operator
from collections.abc import Callable
from ctypes import c_float
from typing import Any

import torch

from all.core import Stateful


def overwrite(scalar: torch.Tensor, value: float) -> None:
    """Straight into memory where it can be, since `fill_` on every step costs a small agent a few percent."""
    if scalar.dtype is torch.float32 and scalar.is_cpu:
        c_float.from_address(scalar.data_ptr()).value = value
    else:
        scalar.fill_(value)


def _both_ways(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return lambda self, other: operation(self.value, other), lambda self, other: operation(other, self.value)


class LinearScheduler(Stateful):
    """A value annealed linearly between two step counts. It acts as a number, and reading it never advances it.

    An agent's driver finds the schedules among its parts, moves them with `seek`, and logs them under their `name`.
    """

    saved = ("steps",)

    def __init__(
        self,
        initial_value: float,
        final_value: float,
        decay_start: float,
        decay_end: float,
        name: str = "variable",
    ) -> None:
        if decay_end < decay_start:
            raise ValueError(f"the decay of {name} ends at {decay_end}, before it starts at {decay_start}")
        self.initial_value, self.final_value = initial_value, final_value
        self.decay_start, self.decay_end = decay_start, decay_end
        self.name = name
        self.steps = 0
        self._filled = self.value
        # Captured code reads this: a Python number would be frozen into the graph.
        self.tensor = torch.tensor(self._filled, dtype=torch.float32)

    @property
    def value(self) -> float:
        if self.steps >= self.decay_end:
            return float(self.final_value)
        if self.steps <= self.decay_start:
            return float(self.initial_value)
        progress = (self.steps - self.decay_start) / (self.decay_end - self.decay_start)
        return self.initial_value + progress * (self.final_value - self.initial_value)

    def seek(self, steps: int) -> None:
        self.steps = steps
        if (value := self.value) != self._filled:
            self._filled = value
            overwrite(self.tensor, value)

    def to(self, device: torch.device) -> "LinearScheduler":
        self.tensor = self.tensor.to(device)
        return self

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seek(state["steps"])

    def __float__(self) -> float:
        return self.value

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)

    def __neg__(self) -> float:
        return -self.value
