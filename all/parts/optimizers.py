"""How a network is trained: its optimizer, and the schedule of its learning rate."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from all.core import InputError, Settings, setting
from all.core.errors import choose
from all.core.imports import import_object
from all.nn.heads import FractionHead
from all.optim import SGD, Adam, LinearScheduler, Muon, RMSprop
from all.optim.optimizers import ConvMuon

OPTIMIZERS = {"adam": Adam, "muon": Muon, "conv-muon": ConvMuon, "rmsprop": RMSprop, "sgd": SGD}


@dataclass(frozen=True)
class OptimizerSettings(Settings):
    """Optimizer"""

    optimizer: Any = setting(
        "adam",
        "adam, muon, conv-muon (for convolutions alone), rmsprop, sgd, "
        "or one of torch's as module:Name, which is not compiled",
    )
    lr: float = setting(1e-3, "learning rate", above=0)
    final_lr_fraction: float = setting(
        1.0, "final learning rate, as a fraction of --lr; the decay is linear", at_least=0
    )
    optimizer_epsilon: float = setting(1e-8, "ε of adam, muon and rmsprop", above=0)
    weight_decay: float = setting(0.0, "decoupled weight decay", at_least=0)
    clip_grad: float = setting(0.0, "maximum gradient norm of each network; 0 turns clipping off", at_least=0)

    def training(self, model: nn.Module, steps: int, fraction_lr_scale: float) -> dict[str, Any]:
        """The arguments that make `model` an approximation."""
        slow = {p for head in model.modules() if isinstance(head, FractionHead) for p in head.proposal.parameters()}
        groups = [
            {"params": parameters, "lr_scale": scale}
            for is_slow, scale in ((False, 1.0), (True, fraction_lr_scale))
            if (parameters := [p for p in model.parameters() if p.requires_grad and (p in slow) == is_slow])
        ]
        return {
            "model": model,
            "optimizer": self._optimizer(groups) if groups else None,
            "scheduler": LinearScheduler(self.lr, self.lr * self.final_lr_fraction, 0, steps, "lr"),
            "clip_grad": self.clip_grad,
        }

    def _optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        if not isinstance(self.optimizer, str) or ":" in self.optimizer:
            names = {"weight_decay": "weight_decay", "eps": "optimizer_epsilon"}
            factory = import_object(self.optimizer)
            taken = inspect.signature(factory).parameters
            if self.weight_decay and "weight_decay" not in taken:
                raise InputError(f"--weight-decay cannot apply: {self.optimizer} takes none; adam does")
            chosen = {
                key: getattr(self, name)
                for key, name in names.items()
                if key in taken and getattr(self, name) != getattr(OptimizerSettings, name)
            }
            return factory(groups, lr=self.lr, **chosen)
        kind = OPTIMIZERS[choose("--optimizer", self.optimizer, OPTIMIZERS)]
        options = {} if kind is SGD else {"eps": self.optimizer_epsilon}
        return kind(groups, lr=self.lr, weight_decay=self.weight_decay, **options)
