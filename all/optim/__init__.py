"""Schedules, and optimizers that can be captured."""

from all.core.dropped import dropped_names
from all.optim.optimizers import SGD, Adam, Muon, RMSprop
from all.optim.schedules import LinearScheduler

__all__ = [
    "SGD",
    "Adam",
    "LinearScheduler",
    "Muon",
    "RMSprop",
]
__getattr__ = dropped_names(__name__)
