"""A column's cells as numbers, flags, labels or ids. A missing one becomes NaN, and a bad one is named."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from all.core import InputError
from all.datasets.log import Label, Labels
from all.datasets.names import NOT_UTF8, is_undecoded, listed
from all.datasets.schema import TRUTH, as_number, folded, indexes

MISSING = r"(?i)|-+|[+-]?nan|nat|null|none|n/?a|<na>|\\n|#(n/a|div/0!|value!|ref!|num!|name\?|null!)"
NO_LABEL = ("", "nan", "null", "n/a", "#n/a", "\\n")  # `none` and `NA` may well be labels
MOST_CATEGORIES = 100
_SPACES = "[ \u00a0\u202f\u2009'’]"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # NFKC would also make 102 of 10²
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def decimal_evidence(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The mark of the first cell that could have no other, or else the first cell whose mark could group thousands."""
    ambiguous = None
    for cell in cells:
        bare = re.sub(_SPACES, "", cell).strip("+-−()")
        if _AMBIGUOUS.fullmatch(bare):
            ambiguous = ambiguous or cell
        elif found := re.fullmatch(r"\d*([.,])\d+([eE][-+]?\d+)?", bare):
            return found[1], None
        elif found := re.fullmatch(r"\d{1,3}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?", bare):
            return "," if found[1] == "." else ".", None
    return None, ambiguous


class Cells:
    def __init__(self, name: str, values: pd.Series, rows: Labels) -> None:
        self.name, self.values, self._rows = name, values, rows
        self.is_numeric = values.dtype.kind in "biuf"

    @cached_property
    def distinct(self) -> tuple[np.ndarray, pd.Series]:
        """Each row's place among the distinct cells, or −1 if it is empty, and those cells."""
        try:
            codes, cells = pd.factorize(self.values)
        except TypeError:  # some cells are lists
            codes, cells = pd.factorize(self.values.map(str, na_action="ignore"))
        return codes.astype(np.int32), pd.Series(cells)

    @cached_property
    def text(self) -> pd.Series:
        """Those distinct cells that are text."""
        cells = pd.Series([], dtype=str) if self.is_numeric else self.distinct[1]
        if not isinstance(cells.dtype, pd.StringDtype):
            cells = cells[np.array([isinstance(cell, str) for cell in cells], bool)]
        return cells.astype(str).str.strip().str.rstrip("\0")  # fixed-width exports pad with NUL

    @property
    def are_whole(self) -> bool:
        """Whether all are whole numbers, none of which a float could have rounded."""
        if self.values.dtype.kind != "f":
            return self.values.dtype.kind in "iu"
        return bool((self.values.eq(self.values.round()) & (self.values.abs() < 1e15)).all())

    def spread(self, values: ArrayLike) -> np.ndarray:
        """From a number for each distinct cell to one for each row."""
        return np.append(np.asarray(values, float), np.nan)[self.distinct[0]]

    def place(self, row: int) -> str:
        return f"{self._rows.row(row)}, column {self.name}"

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            cell = self.values.iloc[row]
            shown = "the cell" if pd.isna(cell) else f"{cell.strip()!r:.40}" if isinstance(cell, str) else cell
            raise InputError(f"{self.place(row)}: {shown} {problem}")

    def parsed(self, mark: str) -> tuple[np.ndarray, np.ndarray]:
        """The numbers, and which cells are neither numbers nor missing."""
        if self.is_numeric:
            return self.values.to_numpy(float, na_value=np.nan), np.zeros(len(self.values), bool)
        cells, text = self.distinct[1], self.text
        typed = cells.drop(text.index).astype(object).map(as_number)
        numbers = pd.concat([typed.astype(float), _numbers(text, mark)]).sort_index()
        rest = text[numbers[text.index].isna()]
        if numbers.dropna().isin([0, 1]).all():
            numbers = numbers.fillna(rest.str.casefold().map(TRUTH).astype(float))
        is_bad = numbers.isna()
        is_bad[rest.index[rest.str.fullmatch(MISSING)]] = False
        return self.spread(numbers), self.spread(is_bad) == 1

    def numbers(self, mark: str, hint: str = "") -> np.ndarray:
        numbers, bad = self.parsed(mark)
        if bad.any() and re.fullmatch(r"[-+]?[\d.,]+", str(self.values.iloc[bad.argmax()]).strip()):
            hint = f' with the decimal mark "{mark}"'
        self.refuse(bad, f"is not a number{hint}")
        return numbers

    def flags(self, mark: str) -> np.ndarray:
        """Some logs fill a flag's cell only where it is true."""
        numbers, bad = self.parsed(mark)
        self.refuse(bad, "is neither true nor false")
        return numbers if (numbers == 0).any() else np.nan_to_num(numbers)

    def words(self) -> tuple[str, ...]:
        """Its labels, if it has only words. `20 °C`, `...` and dates are numbers that cannot be read, and no labels."""
        if self.is_numeric or not len(self.text) == len(self.distinct[1]) <= 10 * MOST_CATEGORIES:
            return ()
        spellings = {folded(cell): cell for cell in self.text[::-1] if folded(cell) not in NO_LABEL}
        is_number = any(re.match(r"\W*\d|[+-]?inf(inity)?$|#|\.\.$", key) for key in spellings)
        if is_number or len(spellings) > MOST_CATEGORIES or all(re.fullmatch(MISSING, key) for key in spellings):
            return ()
        if undecoded := [cell for cell in spellings.values() if is_undecoded(cell)]:
            raise InputError(f"column {self.name} has the label {undecoded[0]:.40}. {NOT_UTF8}")
        return tuple(spellings[key] for key in sorted(spellings))

    def places(self, labels: Sequence[Label], mark: str, source: str) -> np.ndarray:
        """Each row's index among `labels`."""
        if isinstance(labels[0], str):
            cells = self.distinct[1].to_numpy(object)
            places = self.spread(indexes(labels, cells))
            is_given = self.spread([folded(cell) not in NO_LABEL for cell in cells]) == 1
        else:
            numbers = self.numbers(mark)
            places, is_given = indexes(labels, numbers), ~np.isnan(numbers)
        bad = is_given & np.isnan(places)
        hint = f". {NOT_UTF8}" if is_undecoded(str(self.values.iloc[bad.argmax()])) else ""
        self.refuse(bad, f"is not among {source} {listed(labels)}{hint}")
        return places

    def ids(self) -> np.ndarray:
        """Whole numbers from 0, in the ids' own order. An empty cell is an error."""
        codes, cells = self.distinct
        text = cells.astype(str).str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        self.refuse(np.append(text == "", True)[codes], "is empty")
        padded = text.str.pad(text.str.len().max()) if text.str.fullmatch(r"\d+").all() else text
        return pd.factorize(padded, sort=True)[0].astype(np.int32)[codes]


def _numbers(text: pd.Series, mark: str) -> pd.Series:
    other, own = ("\\.", ",") if mark == "," else (",", "\\.")
    is_wide = text.str.contains("[０-９]")
    text = text.mask(is_wide, text[is_wide].str.translate(_FULL_WIDTH))
    text = text.str.replace("−", "-").str.replace(r"^\((\d.*)\)$", r"-\1", regex=True)
    text = text.str.replace(r"^(\d.*)-$", r"-\1", regex=True)
    is_grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(({other}|{_SPACES})\d{{3}})+({own}\d*)?")
    text = text.mask(is_grouped, text[is_grouped].str.replace(f"{other}|{_SPACES}", "", regex=True))
    if mark == ",":  # a point that is left must stay unreadable
        text = text.str.replace(".", "?", regex=False).str.replace(",", ".")
    return pd.to_numeric(text.astype(object), errors="coerce").astype(float)
