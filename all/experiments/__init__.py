"""The loop, the run folder, checkpoints and evaluation."""

from all.experiments.estimation import Estimate
from all.experiments.evaluation import Evaluation
from all.experiments.prediction import TrainedAgent, load
from all.experiments.run import Run, train

__all__ = ["Estimate", "Evaluation", "Run", "TrainedAgent", "load", "train"]
