"""The loop, the run folder, checkpoints and evaluation."""

from all.core.dropped import dropped_names
from all.experiments.evaluation import Evaluation
from all.experiments.former import plot_returns_100, run_experiment, watch
from all.experiments.offline.estimation import Estimate
from all.experiments.prediction import TrainedAgent, load
from all.experiments.run import Run, train

__all__ = [
    "Estimate",
    "Evaluation",
    "Run",
    "TrainedAgent",
    "load",
    "plot_returns_100",
    "run_experiment",
    "train",
    "watch",
]
__getattr__ = dropped_names(__name__)
