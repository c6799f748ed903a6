import os
from pathlib import Path
from typing import Any

import numpy as np

from all.core import InputError
from all.experiments.measures import SUCCESS
from all.storage.files import writing_to

FORMATS = (".png", ".svg", ".pdf")


def scored_by(measure: str, rows: list[dict[str, Any]], column: str) -> list[dict[str, Any]]:
    """The rows that have `measure`, with it in `column`. A missing success is a failure, since an environment may
    report success only when it happens."""
    return [{**row, column: row.get(measure, 0.0)} for row in rows if measure in row or measure == SUCCESS]


def smoothed_returns(
    episodes: list[dict[str, Any]], points: int = 50, column: str = "step"
) -> tuple[np.ndarray, np.ndarray]:
    """Mean `column` and mean return of the episodes that ended in each of `points` equal spans of that column."""
    steps, returns = (np.array([episode[key] for episode in episodes], float) for key in (column, "return"))
    spans = np.unique(np.ceil(steps * points / steps.max(initial=1e-9)), return_inverse=True)[1]
    counts = np.bincount(spans)
    return np.bincount(spans, steps) / counts, np.bincount(spans, returns) / counts


def learning_curve(title: str, episodes: list[dict[str, Any]], evaluations: list[dict[str, Any]]) -> Any:
    """A matplotlib figure. It needs no display."""
    from all.experiments.reporting.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Steps", ylabel="Return")
    axes.set_title(title, parse_math=False)
    axes.plot(*smoothed_returns(episodes), label="Training")
    if evaluations:
        steps, means, stds = ([row[key] for row in evaluations] for key in ("step", "mean", "std"))
        axes.errorbar(steps, means, stds, fmt="o", markersize=4, capsize=2, label="Evaluation ± std")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params(axis="x", nbins=6)
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)
    return figure


def figure_path(file: str | os.PathLike[str]) -> Path:
    path = Path(file).expanduser()
    if path.suffix.casefold() not in FORMATS:
        raise InputError(f"cannot write a plot to {path}: its name must end in {', '.join(FORMATS)}")
    return path


def save_figure(figure: Any, file: str | os.PathLike[str]) -> None:
    import matplotlib

    path = figure_path(file)
    with writing_to(path), matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3 fonts
        figure.savefig(path, dpi=200)
