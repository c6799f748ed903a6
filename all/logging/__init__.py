"""Where numbers go while a run is under way."""

from all.logging.logger import DummyLogger, Logger
from all.logging.tensorboard import TensorBoardLogger as ExperimentLogger

__all__ = ["DummyLogger", "ExperimentLogger", "Logger"]
