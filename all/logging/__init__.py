"""Loggers for training metrics."""

from all.logging.logger import DummyLogger, Logger
from all.logging.tensorboard import TensorBoardLogger

__all__ = ["DummyLogger", "Logger", "TensorBoardLogger"]
