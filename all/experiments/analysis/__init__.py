"""From many runs to a table or a figure."""

from all.experiments.analysis.comparison import compare
from all.experiments.analysis.figures import plot

__all__ = ["compare", "plot"]
