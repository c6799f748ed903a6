"""A column that keeps a vector or a record in each cell becomes a column for each entry."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from all.core.extras import optional
from all.datasets.names import NAMES, WIDE, plain

_SINGLE = {name for role, names in NAMES.items() if role not in WIDE for name in names}
_CALLS = re.compile(r",\s*(dtype|device|shape|grad_fn)=.*(?=\)$)|[A-Za-z_][\w.]*(?=\()|np\.|(?<=True)_|(?<=False)_")
_ENTRY = r"(?:[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf)|true|false|null|none)"
_NUMBERS = re.compile(rf"{_ENTRY}(?: {_ENTRY})*", re.IGNORECASE)
_TRUTH = {"true": 1.0, "false": 0.0, "null": np.nan, "none": np.nan}
VECTOR_START = re.compile(r"\s*(\[|\{[-\d]|\([^,]*,[ )]|(np\.)?(array|tensor)\()")


def is_vector_text(cell: object) -> bool:
    """As Python, NumPy, PyTorch, JSON and PostgreSQL print one. `(12.5)` is a number, and `(0, 5]` a label."""
    if not isinstance(cell, str) or not VECTOR_START.match(cell):
        return False
    is_closed = all(cell.count(opening) == cell.count(closing) for opening, closing in ("()", "[]", "{}"))
    return is_closed and bool(_NUMBERS.fullmatch(" ".join(_words(cell))))


def flattened(name: str, values: pd.Series, labels: Collection[str] = ()) -> list[tuple[str, pd.Series]]:
    """Columns of plain cells. Text among the user's `labels` stays text."""
    if isinstance(values.dtype, pd.ArrowDtype):
        array = optional("pyarrow", "offline").array(values)
        values = array.to_pandas(maps_as_pydicts="lossy").set_axis(values.index)
    if isinstance(values.dtype, (pd.CategoricalDtype, pd.SparseDtype)):
        values = pd.Series(values.to_numpy(object), values.index).infer_objects()
    given = values.dropna() if values.dtype.kind in "OS" else values[:0]
    first = next(iter(given), None)
    if isinstance(first, (bytes, bytearray)):
        return [(name, values.astype(object).map(_decoded, na_action="ignore"))]
    if isinstance(first, dict):
        entries = pd.DataFrame([cell if isinstance(cell, dict) else {} for cell in given], given.index)
    elif _is_sequence(first) or (is_vector_text(first) and first not in labels):
        rows = [_entries(cell) for cell in given]
        width = max(map(len, rows))
        entries = pd.DataFrame([row + [np.nan] * (width - len(row)) for row in rows], given.index)
        if plain(name) in _SINGLE:  # a reward of `[1.5]`, or an episode's id of `(3, 7)`
            return [(name, (entries[0] if width == 1 else given.map(str)).reindex(values.index))]
    else:
        return [(name, values)]
    columns = entries.reindex(values.index).items()
    return [each for key, column in columns for each in flattened(f"{name}_{key}", column, labels)]


def _is_sequence(cell: object) -> bool:
    return isinstance(cell, (list, tuple)) or bool(getattr(cell, "ndim", None))


def _entries(cell: object) -> list[object]:
    if isinstance(cell, str):
        return [_number(word) for word in _words(cell)]
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    return np.ravel(np.array(cell, object)).tolist()


def _words(cell: str) -> list[str]:
    if "(" in cell or "np." in cell:
        cell = _CALLS.sub("", cell.strip())
    if ";" in cell or re.search(r"\d +-?\d", cell):  # then a comma between digits is a decimal mark
        cell = re.sub(r"(?<=\d),(?=\d)", ".", cell)
    return re.findall(r"[^][(){},;\s]+", cell)


def _number(word: str) -> float | str:
    try:
        return float(word)
    except ValueError:
        return _TRUTH.get(word.lower(), word)


def _decoded(cell: object) -> object:
    """Text, if it is that. Other bytes can be an id, and are refused as a reading."""
    if not isinstance(cell, (bytes, bytearray)):
        return cell
    text = cell.decode(errors="replace")
    return text if text.isprintable() and "\ufffd" not in text else f"0x{cell.hex()}"
