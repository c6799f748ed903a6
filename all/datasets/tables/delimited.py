"""CSV and TSV, as programs and spreadsheets save them."""

import csv
import itertools
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from all.core import InputError
from all.datasets.memory_limit import require_room
from all.datasets.names import NOT_UTF8
from all.datasets.tables.formats import open_text
from all.datasets.tables.sheet import HEAD_ROWS, HEADER_WITHIN, Score, Sheet, best_header
from all.datasets.tables.vectors import is_vector_text

SEPARATORS = ",;\t|"
SAMPLE_CHARACTERS = 1_000_000
CHUNK_CELLS = 1_000_000


class _StrayQuote(InputError):
    pass


def open_delimited(path: Path, encoding: str | None, score: Score) -> Sheet:
    with open_text(path, encoding) as file:
        sample = file.read(SAMPLE_CHARACTERS)
    lines = sample.split("\n", HEADER_WITHIN + HEAD_ROWS)[: HEADER_WITHIN + HEAD_ROWS]
    if not sample.strip():
        raise InputError("it is empty")
    if "\0" in lines[0] or sample.count("\0") > len(sample) / 4:
        raise InputError(f"it is neither HDF5, NPZ nor CSV that can be read. {NOT_UTF8}")
    marks = [mark for mark in SEPARATORS if any(mark in line for line in lines[:200])] or [","]
    try:
        tops = {mark: list(itertools.islice(_rows(lines[:200], mark), HEADER_WITHIN)) for mark in marks}
    except csv.Error as error:
        raise InputError(f"it is not a table: {error}") from None
    headers = {mark: best_header(rows, score) for mark, rows in tops.items()}
    separator = max(headers, key=lambda mark: headers[mark][0])
    (*_, top), header = headers[separator]
    parser = _Parser(path, encoding, separator, -top, header)
    parser.sheet.sample = [row for line in lines[-top : HEAD_ROWS - top] for row in _rows([line[:100_000]], separator)]
    parser.least_rows = path.stat().st_size * (sample.count("\n") + 1) // len(sample)
    return parser.sheet


def _rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)


class _Parser:
    least_rows = 0  # a compressed file has more

    def __init__(self, path: Path, encoding: str | None, separator: str, top: int, header: list[str]) -> None:
        self._path, self._encoding, self._separator, self._top = path, encoding, separator, top
        self.sheet = Sheet(header, self.read, usual_decimal={",": ".", ";": ","}.get(separator))

    def read(self, positions: Sequence[int], as_text: Collection[int], rows: int | None) -> pd.DataFrame:
        try:
            return self._read(positions, as_text, rows, csv.QUOTE_MINIMAL)
        except _StrayQuote as stray:
            try:
                cells = self._read(positions, as_text, rows, csv.QUOTE_NONE)
            except InputError:
                raise InputError(f"{stray}, so the rows below it would be lost; remove it, or double it") from None
            self.sheet.notes[f"{stray}; each line is read as a row"] = None
            return cells

    def _read(self, positions: Sequence[int], as_text: Collection[int], rows: int | None, quoting: int) -> pd.DataFrame:
        width, pieces, count = len(self.sheet.header), list[pd.DataFrame](), 0
        too_long = f"has more cells than the header's {width}"
        ignoring = warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning)  # of rows too long
        try:
            with open_text(self._path, self._encoding) as file, ignoring:
                chunks = pd.read_csv(
                    file,
                    sep=self._separator,
                    # With no mark to go by, fractions stay text, to be judged together.
                    decimal=self.sheet.decimal or self.sheet.usual_decimal or "\1",
                    names=range(width + 1),  # one more, to catch the rows that have more cells than the header
                    index_col=False,
                    skiprows=self._top,
                    nrows=rows,
                    quoting=quoting,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    keep_default_na=False,
                    na_values=[""],
                    dtype=dict.fromkeys(as_text, str),
                    low_memory=False,
                    chunksize=CHUNK_CELLS // width + 1,
                )
                for chunk, following in itertools.pairwise(itertools.chain(chunks, [None])):
                    assert chunk is not None
                    chunk.index += self._top + 1
                    self._check_quotes(chunk, quoting)
                    if (row := chunk.pop(width).first_valid_index()) is not None:
                        raise InputError(f"row {row} {too_long}")
                    count += len(chunk)
                    if rows is None:
                        require_room([((max(count, self.least_rows), len(positions)), np.dtype(float))])
                    pieces.append(self.sheet.tidied(chunk, not pieces, following is None)[list(positions)])
        except pd.errors.ParserError as error:
            if long := re.search(r"fields in line (\d+)", str(error)):
                raise InputError(f"row {long[1]} {too_long}") from None
            if unclosed := re.search(r"EOF inside string starting at row (\d+)", str(error)):
                raise _StrayQuote(f'row {int(unclosed[1]) + 1} has a stray "') from None
            raise InputError(f"it is not a table: {str(error).split('C error: ')[-1].strip()}") from None
        return pd.concat([piece for piece in pieces if len(piece)] or [pd.DataFrame(columns=list(positions))])

    def _check_quotes(self, chunk: pd.DataFrame, quoting: int) -> None:
        """A quote that opens a cell swallows all down to the next one. A note may have lines, but not rows."""
        mark = re.escape(self._separator)
        for at in (at for at in chunk if chunk[at].dtype.kind == "O"):
            text = chunk[at].astype(str)
            if quoting == csv.QUOTE_NONE:
                chunk[at] = text.str.strip('"').where(chunk[at].notna() & (text != '""'))
                continue
            for row, cell in text[text.str.contains("\n", regex=False, na=False)].items():
                has_number = re.search(rf'[\n{mark}] *"*[-+]?\d[\d.,]*"* *({mark}|$)', cell, re.MULTILINE)
                if (
                    has_number
                    and cell.count(self._separator) >= len(self.sheet.header) - 1
                    and not is_vector_text(cell)
                ):
                    raise _StrayQuote(f'row {row} has a stray "')
