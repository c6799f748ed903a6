"""One file's cells below its header, whatever the format. Rows are numbered as a spreadsheet shows them."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import pandas as pd

from all.core import InputError
from all.datasets.names import plain

HEADER_WITHIN = 50  # rows
HEAD_ROWS = 1_000  # from which a column's kind is judged
NUMBER = re.compile(r"\s*[-+−(]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[-)]?\s*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum|average|mean|summe|gesamt|\(?\d+ rows?( \w+)?\)?|`{3}", re.IGNORECASE)

Score = Callable[[list[str]], int]  # how many parts a row would name, were it the header


@dataclass
class Sheet:
    header: list[str]
    # Gives the columns at some positions, with those at others as text, down to a number of rows or all of them.
    source: Callable[[Sequence[int], Collection[int], int | None], pd.DataFrame]
    name: str = ""  # within a folder
    sample: list[list[str]] = field(default_factory=list)  # rows as written, if the parser must know the decimal mark
    decimal: str | None = None  # the mark, once that is known
    usual_decimal: str | None = "."  # the mark that the format suggests
    notes: dict[str, None] = field(default_factory=dict)

    def read(self, positions: Sequence[int], as_text: Collection[int] = (), rows: int | None = None) -> pd.DataFrame:
        return self.source(positions, as_text, rows)

    def tidied(self, cells: pd.DataFrame, is_first: bool, is_last: bool) -> pd.DataFrame:
        """Without the rows that hold no step. `cells` has every column, and may be one chunk of many."""
        if all(cells[at].hasnans for at in cells):
            cells = cells.dropna(how="all")
        named = [at for at, name in enumerate(self.header) if name]
        if all(cells[at].dtype.kind == "O" for at in named):
            cells = self._without_headers(cells, named)
        if is_first and len(cells) > 1 and _are_units(cells.iloc[0], cells.iloc[1]):
            cells = self._without(cells, 0, "units")
        while is_last and len(cells) > 1 and _is_total(cells.iloc[-1], cells.iloc[-2]):
            cells = self._without(cells, -1, "a footer")
        return cells

    def _without(self, cells: pd.DataFrame, at: int, kind: str) -> pd.DataFrame:
        note = f"row {cells.index[at]} is {kind}, and is skipped"
        self.notes[f"{self.name}, {note}" if self.name else note] = None
        return cells.drop(cells.index[at])

    def _without_headers(self, cells: pd.DataFrame, named: list[int]) -> pd.DataFrame:
        """Files that were joined end to end repeat theirs."""
        names, again = [plain(self.header[at]) for at in named], cells
        for at in named:
            again = again[again[at].isin([cell for cell in again[at].dropna().unique() if plain(str(cell)) in names])]
        for row, *written in again[named].itertuples():
            if [plain(str(cell)) for cell in written] != names:
                raise InputError(f"row {row} is a header in another order; put each part in a file, in one folder")
        return cells.drop(again.index)


def best_header(rows: Sequence[Sequence[object]], score: Score) -> tuple[tuple[int, int, int], list[str]]:
    """The row that gives the most known names, after its rank, which ends in its number, negated."""
    headers = [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in rows[:HEADER_WITHIN]] or [[]]
    return max(((score(row), sum(map(bool, row)), -number), row) for number, row in enumerate(headers, 1))


def _is_number(cell: object) -> bool:
    return bool(NUMBER.fullmatch(cell)) if isinstance(cell, str) else not pd.isna(cell)


def _are_units(row: pd.Series, below: pd.Series) -> bool:
    above_numbers = [cell for cell, under in zip(row, below, strict=True) if _is_number(under) and not pd.isna(cell)]
    is_gap = all(str(cell).casefold() in ("nan", "null", "n/a", "na") for cell in above_numbers)
    return not is_gap and not any(map(_is_number, row))


def _is_total(row: pd.Series, above: pd.Series) -> bool:
    at = row.first_valid_index()
    return isinstance(row[at], str) and bool(_TOTAL.fullmatch(row[at].strip())) and str(above[at]) != row[at]
