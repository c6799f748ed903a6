"""Playing a fixed policy, and comparing scores."""

from all.experiments.evaluation.playing import evaluate, evaluation_environment
from all.experiments.evaluation.scores import Evaluation

__all__ = ["Evaluation", "evaluate", "evaluation_environment"]
