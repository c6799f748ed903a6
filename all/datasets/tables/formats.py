"""Tables whose cells have types: Parquet, workbooks, JSON Lines and DataFrames."""

import bz2
import gzip
import itertools
import json
import lzma
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from all.core import InputError
from all.core.extras import optional
from all.datasets.names import NOT_UTF8, REQUIRED, is_undecoded, plain
from all.datasets.needs import require_room
from all.datasets.tables.sheet import HEADER_WITHIN, Score, Sheet, best_header

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_text(path: Path, encoding: str | None) -> TextIO:
    # Numbers are ASCII in any code page, so other bytes need only stay distinct until a name or a label has them.
    is_utf8 = encoding is None or plain(encoding) in ("utf_8", "utf8")
    opener = OPENERS.get(path.suffix.casefold(), open)
    return opener(path, "rt", encoding="utf-8-sig" if is_utf8 else encoding, errors="backslashreplace")


def open_parquet(path: Path) -> Sheet:
    with path.open("rb") as file:
        parquet = optional("pyarrow.parquet", "offline").ParquetFile(file)
        require_room([((parquet.metadata.num_rows, parquet.metadata.num_columns), np.dtype(float))])
        return open_frame(parquet.read().to_pandas())


def open_json_lines(path: Path, encoding: str | None) -> Sheet:
    chunks = []
    with open_text(path, encoding) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        while records := {number: _record(number, line) for number, line in itertools.islice(lines, 50_000)}:
            chunks.append(pd.DataFrame(list(records.values()), list(records)))
    if not chunks:
        raise InputError("it is empty")
    frame = pd.concat(chunks)
    return open_frame(frame, frame.index)


def _record(number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except ValueError as error:
        hint = f". {NOT_UTF8}" * (is_undecoded(line) or "\0" in line)
        raise InputError(f"row {number} is not JSON: {str(error).split(':')[0]}{hint}") from None
    if not isinstance(record, dict):
        raise InputError(f"row {number} is not a JSON object")
    return record


def open_frame(frame: Any, rows: Any = None) -> Sheet:
    """Rows go by their positions. An index counts as a column if it has a name, or holds times."""
    index = frame.index
    if isinstance(index, pd.DatetimeIndex) and index.name is None:
        index = index.rename("datetime")
    levels = [(name, index.get_level_values(at)) for at, name in enumerate(index.names) if name not in (None, *frame)]
    rows = pd.RangeIndex(len(frame)) if rows is None else rows
    named = [(name, pd.Series(values).set_axis(rows)) for name, values in [*levels, *frame.items()]]
    flat = [each for name, values in named for each in _flattened(_joined(name), values)]
    return _in_memory([name for name, _ in flat], pd.DataFrame(dict(enumerate(values for _, values in flat)), rows))


def _joined(name: Any) -> str:
    return "_".join(str(part) for part in name if part != "") if isinstance(name, tuple) else str(name).strip()


def _flattened(name: str, values: Any) -> list[tuple[str, Any]]:
    """A column of lists or of records becomes a column for each of their entries."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object).infer_objects()
    given: Any = values.dropna() if values.dtype == object else []
    nested = (list, tuple, np.ndarray, dict)
    if not len(given) or not isinstance(given.iloc[0], nested):
        return [(name, values)]
    cells = [cell if isinstance(cell, dict) else dict(enumerate(np.ravel(np.array(cell, object)))) for cell in given]
    entries = pd.DataFrame(cells, given.index).reindex(values.index)
    return [each for key, column in entries.items() for each in _flattened(f"{name}_{key}", column)]


def open_workbook(path: Path, wanted: str | None, score: Score) -> Sheet:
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
    return _in_memory(header, pages[name].set_axis(pages[name].index + 1).iloc[-top:])


def _in_memory(header: list[str], cells: Any) -> Sheet:
    def read(positions: Sequence[int], as_text: Collection[int], rows: int | None) -> Any:
        return cells[list(positions)].iloc[:rows]

    sheet = Sheet(header, read)
    cells = sheet.tidied(cells, is_first=True, is_last=True).infer_objects()
    return sheet
