"""Slowly changing copies of a network, for bootstrapping."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from all.approximation.modes import Inference
from all.core import Stateful
from all.core.saving import find
from all.nn import Scaler


class TargetNetwork(Stateful):
    """After each optimizer step comes `follow`, which is tensor-only, and then `advance`, which is not."""

    _call: Inference

    def init(self, model: nn.Module) -> None:
        self._call = Inference(model, explore=True)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self._call(*inputs, **options)

    def follow(self) -> None:
        pass

    def advance(self) -> None:
        pass

    def update(self) -> None:
        self.follow()
        self.advance()


class TrivialTarget(TargetNetwork):
    """The online network itself, without gradients."""


class _CopiedTarget(TargetNetwork):
    unsaved = ("_online",)

    def init(self, model: nn.Module) -> None:
        shared = {id(scaler): scaler for scaler in find(model, Scaler)}
        self.model, self._online = copy.deepcopy(model, shared).requires_grad_(False), model
        super().init(self.model)
        changing = self.model.state_dict()  # leaves out constant buffers, such as action bounds
        pairs = zip(self.model.named_buffers(), model.buffers(), strict=True)
        self._buffer_names = tuple(name for (name, mine), online in pairs if mine is not online and name in changing)

    @torch.no_grad()
    def sync(self) -> None:
        """Copy the online network now."""
        for mine, online in self._parameters() + self._buffers():
            mine.copy_(online)

    def _parameters(self) -> list[tuple[Tensor, Tensor]]:
        """Looked up each time, since a reset may have replaced a layer."""
        return list(zip(self.model.parameters(), self._online.parameters(), strict=True))

    def _buffers(self) -> list[tuple[Tensor, Tensor]]:
        return [(self.model.get_buffer(name), self._online.get_buffer(name)) for name in self._buffer_names]

    def reset(self) -> None:
        """Copy the online network now, and keep to the schedule."""
        _CopiedTarget.sync(self)


class FixedTarget(_CopiedTarget):
    """A copy that is overwritten on every `update_frequency`-th update. `updates` counts towards the next."""

    saved = ("updates",)

    def __init__(self, update_frequency: int) -> None:
        if update_frequency < 1:
            raise ValueError(f"update_frequency must be at least 1, not {update_frequency}")
        self.update_frequency = update_frequency
        self.updates = 0

    def advance(self) -> None:
        self.updates += 1
        if self.updates >= self.update_frequency:
            self.sync()

    def sync(self) -> None:
        """Copy the online network now, and start counting afresh."""
        super().sync()
        self.updates = 0


class PolyakTarget(_CopiedTarget):
    """target ← (1 − rate)·target + rate·online. Buffers, such as batch-norm statistics, are copied."""

    def __init__(self, rate: float) -> None:
        if not 0 < rate <= 1:
            raise ValueError(f"rate must be above 0 and at most 1, not {rate}")
        self.rate = rate

    @torch.no_grad()
    def follow(self) -> None:
        for mine, online in self._parameters():
            mine.lerp_(online, self.rate)
        for mine, online in self._buffers():
            mine.copy_(online)
