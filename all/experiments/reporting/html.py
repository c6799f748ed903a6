"""The pieces of a page. All text is escaped here."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

MOST_PANELS = 24
Curves = Mapping[str, Any]  # a pair of x and y values, under its label


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        texts = (f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    return "\n".join(["<table>", line("th", header), *(line("td", row) for row in rows), "</table>"])


def picture(figure: Any, description: str) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def panels(titled: Sequence[tuple[str, Curves]], x_label: str) -> Any:
    """A figure of the first few. The first panel's legend serves all."""
    from all.experiments.reporting.figure import Figure

    titled = titled[:MOST_PANELS]
    lines = -(-len(titled) // 2)
    height = 0.4 + 1.6 * lines  # inches; margins are fixed, since fitting them would draw everything twice
    figure = Figure(figsize=(8, height))
    figure.subplots_adjust(0.08, 0.55 / height, 0.98, 1 - 0.3 / height, 0.2, 0.55)
    for index, (title, curves) in enumerate(titled):
        axes = figure.add_subplot(lines, 2, index + 1)
        for label, curve in curves.items():
            axes.plot(*curve, linewidth=1, label=label)
        if len(curves) > 1 and not index:
            axes.legend(frameon=False, fontsize=8)
        axes.set_title(title, y=1, fontsize=9, parse_math=False)
        axes.tick_params(labelsize=8)
        axes.yaxis.get_offset_text().set_fontsize(7)
        axes.locator_params(nbins=5)
    figure.supxlabel(x_label, y=0.05 / height, fontsize=9)
    return figure
