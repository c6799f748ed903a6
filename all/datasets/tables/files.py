"""A table from a file, a folder of files or a DataFrame."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from all.core import InputError
from all.datasets.columns import Columns
from all.datasets.suffixes import JSON_LINES, PARQUET, WORKBOOKS, table_files, table_suffix
from all.datasets.tables.delimited import open_delimited
from all.datasets.tables.formats import in_memory, open_frame, open_json_lines, open_parquet, open_workbook
from all.datasets.tables.sheet import Score, Sheet
from all.datasets.tables.vectors import VECTOR_START


def open_sheets(source: Path | pd.DataFrame, columns: Columns, score: Score) -> list[Sheet]:
    if not isinstance(source, Path):
        with within(""):
            return [open_frame(source, columns.labels)]
    if not source.is_dir():
        with within(""):
            return [_open(source, columns, score)]
    sheets = []
    for path in table_files(source):
        name = path.relative_to(source).as_posix()
        with within(name):
            sheets.append(_with_keys(_open(path, columns, score), name))
    return sheets


@contextmanager
def within(name: str) -> Iterator[None]:
    """Says which of a folder's files is at fault. Each library has errors of its own for a damaged one."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and not name:
            raise
        problem = str(error) if isinstance(error, InputError) else f"it cannot be read as a table: {error}"
        raise InputError(f"{name}: {problem}" if name else problem) from error


def _open(path: Path, columns: Columns, score: Score) -> Sheet:
    suffix = table_suffix(path)
    if suffix in PARQUET:
        return open_parquet(path, columns.labels)
    if suffix in WORKBOOKS:
        return open_workbook(path, columns.sheet, score, columns.labels)
    if suffix in JSON_LINES:
        return open_json_lines(path, columns.encoding, columns.labels)
    sheet = open_delimited(path, columns.encoding, score)
    if not any(VECTOR_START.match(cell) for row in sheet.sample for cell in row):
        return sheet
    everything = range(len(sheet.header))  # only the cells say how many columns there are
    wide = in_memory(sheet.header, sheet.read(everything, as_text=everything), columns.labels)
    return replace(wide, usual_decimal=sheet.usual_decimal, notes=sheet.notes)


def _with_keys(sheet: Sheet, name: str) -> Sheet:
    """A partitioned table keeps some columns in its folders' names: `machine=A/part-0.parquet`."""
    sheet.name = name
    pairs = [pair for pair in re.findall(r"([^/=]+)=([^/]*)/", name) if pair[0] not in sheet.header]
    if not pairs:
        return sheet
    width = len(sheet.header)

    def read(positions: Sequence[int], as_text: Collection[int], rows: int | None) -> pd.DataFrame:
        sheet.decimal = keyed.decimal
        cells = sheet.read([at for at in positions if at < width], as_text, rows)
        for at, (_, value) in enumerate(pairs, width):
            cells[at] = value
        return cells[list(positions)]

    keyed = replace(sheet, header=[*sheet.header, *(key for key, _ in pairs)], source=read)
    return keyed
