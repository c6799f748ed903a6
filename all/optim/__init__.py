"""Schedules, and optimizers that can be captured."""

from all.optim.optimizers import SGD, Adam, Muon, RMSprop
from all.optim.schedules import LinearScheduler

__all__ = [
    "SGD",
    "Adam",
    "LinearScheduler",
    "Muon",
    "RMSprop",
]
