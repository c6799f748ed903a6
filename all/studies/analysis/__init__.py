"""From many runs to a table or a figure."""

from all.studies.analysis.comparison import compare
from all.studies.analysis.figures import plot

__all__ = ["compare", "plot"]
