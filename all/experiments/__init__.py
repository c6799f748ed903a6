"""The loop, the run folder, checkpoints and evaluation."""

from all.experiments.checking import check
from all.experiments.evaluation import Evaluation
from all.experiments.offline.verdict import Estimate
from all.experiments.own_loop import LiveAgent, build
from all.experiments.rule import Rule
from all.experiments.run import Run, train
from all.serving.prediction import TrainedAgent, load

__all__ = [
    "Estimate",
    "Evaluation",
    "LiveAgent",
    "Rule",
    "Run",
    "TrainedAgent",
    "build",
    "check",
    "load",
    "train",
]
