"""The loop, the run folder, checkpoints and evaluation."""

from all.experiments.evaluation import Evaluation
from all.experiments.offline.estimation import Estimate
from all.experiments.run import Run, train
from all.serving.prediction import TrainedAgent, load

__all__ = [
    "Estimate",
    "Evaluation",
    "Run",
    "TrainedAgent",
    "load",
    "train",
]
