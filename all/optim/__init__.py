"""Schedules, and optimizers that can be captured."""

from all.core.dropped import dropped_names
from all.optim.optimizers import SGD, Adam, Muon, RMSprop, TraceableOptimizer
from all.optim.schedules import LinearScheduler

__all__ = ["SGD", "Adam", "LinearScheduler", "Muon", "RMSprop", "TraceableOptimizer"]
__getattr__ = dropped_names(__name__)
