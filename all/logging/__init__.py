"""Where numbers go while a run is under way."""

from all.logging.logger import DummyLogger, Logger
from all.logging.tensorboard import TensorBoardLogger

__all__ = ["DummyLogger", "Logger", "TensorBoardLogger"]
