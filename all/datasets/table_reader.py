"""CSV and TSV, as programs and spreadsheets save them. Rows are numbered as a spreadsheet shows them."""

import csv
import itertools
import logging
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from all.core import InputError
from all.core.extras import optional
from all.datasets.columns import Columns
from all.datasets.log import Labels, Log
from all.datasets.names import assign, require_complete
from all.datasets.needs import require_room
from all.datasets.steps import split_steps

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows
SAMPLE_CHARACTERS = 1_000_000
CHUNK_CELLS = 1_000_000
TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Layout:
    separator: str
    top: int  # rows down to the header, and with it
    header: list[str]
    parts: dict[str, list[int]]


def read_table(path: Path, columns: Columns, max_episode_steps: int | None) -> Log:
    # Numbers are ASCII in any code page, so other bytes need only stay distinct.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        sample = file.read(SAMPLE_CHARACTERS)
        if not sample.strip() or "\0" in sample:
            raise InputError("it is not CSV in UTF-8, nor HDF5 or NPZ" if sample.strip() else "it is empty")
        lines = sample.split("\n")
        try:
            layout = _find_header(lines, columns)
            decimal = columns.decimal or _decimal_mark(lines, layout)
        except csv.Error as error:
            raise InputError(f"it is not a table: {error}") from None
        used = [at for positions in layout.parts.values() for at in positions]
        require_room([((path.stat().st_size * len(lines) // len(sample), len(used)), np.dtype(float))])
        file.seek(0)
        arrays, rows = _read_cells(file, layout, decimal, columns.words)
    unused = [name for at, name in enumerate(layout.header) if name and at not in used]
    if unused and not columns.names:  # one of them may be a flag under another name
        _log.warning("These columns are not used: %s. --columns maps other names.", ", ".join(unused[:12]))
    names: dict[str, Any] = {role: [layout.header[at] for at in positions] for role, positions in layout.parts.items()}
    return split_steps(arrays, Labels(names, rows), max_episode_steps)


def _find_header(lines: list[str], columns: Columns) -> _Layout:
    """The row, and the separator, that give the most known names. What is above it is a title."""
    layouts = [
        _Layout(separator, top, [name.strip() for name in row], assign(row, columns.names))
        for separator in SEPARATORS
        for top, row in enumerate(itertools.islice(_rows(lines, separator), HEADER_WITHIN), 1)
    ]
    best = max(layouts, key=lambda layout: (len(layout.parts), sum(map(bool, layout.header)), -layout.top))
    require_complete(best.header, columns.names, best.parts)
    return best


def _rows(lines: list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _decimal_mark(lines: list[str], layout: _Layout) -> str:
    numeric = {at for role, positions in layout.parts.items() if role != "episodes" for at in positions}
    doubtful = None
    for number, row in itertools.islice(enumerate(_rows(lines, layout.separator), 1), layout.top, None):
        for at, cell in enumerate(map(str.strip, row)):
            if at not in numeric or not (found := re.fullmatch(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?", cell)):
                continue
            if not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):  # these could be thousands
                return found[1]
            doubtful = doubtful or (number, at, cell)
    if doubtful is None:
        return "," if layout.separator == ";" else "."
    number, at, cell = doubtful
    if ("," in cell) != (layout.separator == ";"):
        raise InputError(
            f"row {number}, column {layout.header[at]}: {cell} could be thousands or a fraction; save numbers with no "
            'thousands mark, and give decimal = "," or "." in --columns'
        )
    return "," if "," in cell else "."


def _read_cells(
    file: TextIO, layout: _Layout, decimal: str, words: tuple[str, ...]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    pandas, width = optional("pandas", "offline"), len(layout.header)
    as_text = [*layout.parts.get("episodes", []), *(layout.parts["actions"] if words else [])]
    pieces: dict[str, list[np.ndarray]] = {role: [] for role in layout.parts}
    rows = []
    try:
        with warnings.catch_warnings(action="ignore", category=pandas.errors.ParserWarning):  # of rows too long
            chunks = pandas.read_csv(
                file,
                sep=layout.separator,
                decimal=decimal,
                names=range(width + 1),  # one more, to catch the rows that have more cells than the header
                index_col=False,
                skiprows=layout.top,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                dtype=dict.fromkeys(as_text, str),
                low_memory=False,
                chunksize=CHUNK_CELLS // width + 1,
            )
            for chunk in chunks:
                chunk.index += layout.top + 1
                chunk = chunk.dropna(how="all")
                if chunk[width].notna().any():
                    raise InputError(f"row {chunk[width].first_valid_index()} has more cells than the header's {width}")
                rows.append(chunk.index.to_numpy())
                for role, positions in layout.parts.items():
                    cells = [_values(chunk[at], layout.header[at], role, decimal, words) for at in positions]
                    pieces[role].append(np.column_stack(cells))
    except pandas.errors.ParserError as error:
        if long := re.search(r"fields in line (\d+)", str(error)):
            raise InputError(f"row {long[1]} has more cells than the header's {width}") from None
        raise InputError(f"it is not a table: {str(error).split('C error: ')[-1].strip()}") from None
    if not sum(map(len, rows)):
        raise InputError("there are no rows below its header")
    return {role: np.concatenate(pieces.pop(role)) for role in layout.parts}, np.concatenate(rows)


def _values(cells: Any, name: str, role: str, decimal: str, words: tuple[str, ...]) -> np.ndarray:
    if cells.isna().any():
        raise InputError(f"row {cells.isna().idxmax()}, column {name}: the cell is empty")
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float)
    text = cells.astype(str).str.strip()
    if role == "episodes":
        return text.to_numpy(str)
    if role == "actions" and words:
        values = text.str.casefold().map({word.casefold(): index for index, word in enumerate(words)})
        problem = f"is not among the action_choices {', '.join(words)}"
    else:
        # The other mark is left unreadable: it may group thousands.
        marked = text.str.translate(str.maketrans(",.−", ".,-" if decimal == "," else ",.-"))
        values = (
            optional("pandas", "offline").to_numeric(marked, errors="coerce").fillna(text.str.casefold().map(TRUTH))
        )
        problem = "is neither true nor false" if role in ("terminals", "timeouts") else "is not a number"
    if values.isna().any():
        row = values.isna().idxmax()
        if re.fullmatch(r"[-+]?[\d.,]+", text[row]) and not words:
            problem += f" with the decimal mark {decimal!r} and no thousands mark"
        elif role == "actions" and not words and text[row].isalpha() and text[row].casefold() != "nan":
            problem += "; action_choices in --columns can list actions by name"
        raise InputError(f"row {row}, column {name}: {text[row]!r:.40} {problem}")
    return values.to_numpy(float)
