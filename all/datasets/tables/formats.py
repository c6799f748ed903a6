"""Tables whose cells have types: Parquet, workbooks, JSON Lines and DataFrames."""

import bz2
import gzip
import itertools
import json
import lzma
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from all.core import InputError
from all.core.extras import optional
from all.datasets.memory_limit import require_room
from all.datasets.names import NOT_UTF8, REQUIRED, is_undecoded, plain
from all.datasets.tables.sheet import HEADER_WITHIN, Score, Sheet, best_header
from all.datasets.tables.vectors import flattened

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_text(path: Path, encoding: str | None) -> TextIO:
    # Numbers are ASCII in any code page, so other bytes need only stay distinct until a name or a label has them.
    is_utf8 = encoding is None or plain(encoding) in ("utf_8", "utf8")
    opener = OPENERS.get(path.suffix.casefold(), open)
    return opener(path, "rt", encoding="utf-8-sig" if is_utf8 else encoding, errors="backslashreplace")


def open_parquet(path: Path, labels: Collection[str]) -> Sheet:
    with path.open("rb") as file:
        parquet = optional("pyarrow.parquet", "offline").ParquetFile(file)
        require_room([((parquet.metadata.num_rows, parquet.metadata.num_columns), np.dtype(float))])
        return open_frame(parquet.read().to_pandas(types_mapper=pd.ArrowDtype), labels)


def open_json_lines(path: Path, encoding: str | None, labels: Collection[str]) -> Sheet:
    chunks = []
    with open_text(path, encoding) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        while records := {number: _record(number, line) for number, line in itertools.islice(lines, 50_000)}:
            chunks.append(pd.DataFrame(list(records.values()), list(records)))
    if not chunks:
        raise InputError("it is empty")
    frame = pd.concat(chunks)
    return open_frame(frame, labels, frame.index)


def _record(number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError as error:
        hint = f". {NOT_UTF8}" if is_undecoded(line) or "\0" in line else ""
        raise InputError(f"row {number} is not JSON: {str(error).split(':')[0]}{hint}") from None
    if not isinstance(record, dict):
        raise InputError(f"row {number} is not a JSON object")
    return record


def open_frame(frame: pd.DataFrame, labels: Collection[str], rows: pd.Index | None = None) -> Sheet:
    """Rows go by their positions. An index counts as a column, unless it only numbers them."""
    levels = []
    for at, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(at)
        if name is None and level.dtype.kind not in "iu":
            levels.append(("datetime" if level.dtype.kind == "M" else "", level))
        elif name is not None and name not in list(frame):
            levels.append((name, level))
    rows = pd.RangeIndex(len(frame)) if rows is None else rows
    named = [*levels, *frame.items()]
    cells = pd.DataFrame({at: pd.Series(values).set_axis(rows) for at, (_, values) in enumerate(named)}, rows)
    return in_memory([_joined(name) for name, _ in named], cells, labels)


def _joined(name: object) -> str:
    return "_".join(str(part) for part in name if part != "") if isinstance(name, tuple) else str(name).strip()


def open_workbook(path: Path, wanted: str | None, score: Score, labels: Collection[str]) -> Sheet:
    optional("python_calamine", "offline")
    pages = pd.read_excel(path, None, header=None, dtype=object, engine="calamine", keep_default_na=False, na_values="")
    found = {
        name: best_header(cells.head(HEADER_WITHIN).to_numpy().tolist(), score)
        for name, cells in pages.items()
        if wanted is None or plain(name) == plain(wanted)
    }
    logs = [name for name, (rank, _) in found.items() if rank[0] >= len(REQUIRED)]
    if not found or len(logs) > 1:
        problem = "several sheets hold a log" if found else f"it has no sheet {wanted!r}"
        raise InputError(f'{problem}; in --columns, sheet = "NAME" chooses among {", ".join(logs or pages)}')
    name = max(found, key=lambda name: found[name][0])
    (*_, top), header = found[name]
    return in_memory(header, pages[name].set_axis(pages[name].index + 1).iloc[-top:], labels)


def in_memory(header: list[str], cells: pd.DataFrame, labels: Collection[str]) -> Sheet:
    """With a column for each entry of a vector, unless its text is among the user's `labels`."""

    def read(positions: Sequence[int], as_text: Collection[int], rows: int | None) -> pd.DataFrame:
        return cells[list(positions)].iloc[:rows]

    flat = [each for at, name in enumerate(header) for each in flattened(name, cells[at], labels)]
    sheet = Sheet([name for name, _ in flat], read)
    cells = pd.DataFrame(dict(enumerate(values for _, values in flat)), cells.index)
    cells = sheet.tidied(cells, is_first=True, is_last=True).infer_objects()
    return sheet
