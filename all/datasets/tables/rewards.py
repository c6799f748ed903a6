"""Rewards that are not in the log, from the user's function of the table."""

import traceback
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from all.core import InputError
from all.core.imports import import_object
from all.datasets.log import Field
from all.datasets.schema import as_number
from all.datasets.tables.cells import Cells
from all.datasets.tables.table import Table


def computed_rewards(
    file: Path, name: str, table: Table, order: np.ndarray | None, fields: Sequence[Field], observed: list[np.ndarray]
) -> np.ndarray:
    """The function gets every column, with each episode's rows together and in order, and readings as they are held."""
    frame = pd.DataFrame(
        {cells.name: _values(cells, table.mark) for at, cells in table.cells.items() if table.header[at]}
    )
    frame = frame if order is None else frame.iloc[order].reset_index(drop=True)
    for column, values in zip(fields, observed, strict=True):
        cells = frame[column.name]
        if column.labels:
            frame[column.name] = pd.Series(values).map(dict(enumerate(column.labels)))
        elif pd.api.types.is_numeric_dtype(cells):
            frame[column.name] = values if cells.hasnans else cells
        else:  # a held yes or no is spelled as the others are
            is_read = cells.map(as_number, na_action="ignore").notna()
            spellings = dict(zip(values[is_read], cells[is_read], strict=True))
            frame[column.name] = cells.where(is_read, pd.Series(values).map(spellings))
    function, called, rows = import_object(f"{file}:{name}"), f"the reward function {file.name}:{name}", len(frame)
    try:
        result = function(frame)
    except Exception as error:
        lines = [f", line {at.lineno}" for at in traceback.extract_tb(error.__traceback__) if at.filename == str(file)]
        raise InputError(f"{called} failed{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if isinstance(result, pd.Series) and result.index.sort_values().equals(pd.RangeIndex(rows)):
        result = result.sort_index()  # it may have sorted or grouped the rows
    try:
        rewards = np.array(result, float)
    except (TypeError, ValueError):
        raise InputError(f"{called} must give numbers, not {result!r:.60}") from None
    if rewards.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{called} must give one number for each of the {rows:,} rows, not the shape {rewards.shape}")
    return rewards.reshape(-1)


def _values(cells: Cells, mark: str) -> pd.Series:
    if cells.is_numeric:
        return cells.values
    numbers, bad = cells.parsed(mark)
    is_words = bad.any() or not cells.text.str.contains(r"\d").any()
    return cells.values if is_words and len(cells.text) + bad.any() else pd.Series(numbers)
