"""Guesses the roles of columns with unfamiliar names. Only `all check` guesses."""

import re
from pathlib import Path

import pandas as pd

from all.core import InputError
from all.datasets.columns import Columns
from all.datasets.log import Labels
from all.datasets.names import END, NAMES, assign, find, plain
from all.datasets.tables.cells import Cells
from all.datasets.tables.files import open_sheets, within
from all.datasets.tables.sheet import HEAD_ROWS, NUMBER
from all.datasets.tables.times import time_columns
from all.datasets.tables.unused import BOOKKEEPING, KEY, is_flag

HINTS = {
    "rewards": "reward|score|profit|gain|payoff|revenue|yield",
    "actions": "action|valve|set_?point|control|command|cmd|torque|throttle|dose|decision|choice",
}


def guessed_keys(source: Path | pd.DataFrame, columns: Columns) -> tuple[list[str], dict[str, list[str]]]:
    """The header, and lists of names. A name in a list is never taken for a function."""

    def score(row: list[str]) -> int:  # a header is the first of the widest rows
        return len(assign(row, columns.names, columns.ignore)) - any(map(NUMBER.fullmatch, row))

    sheet = open_sheets(source, columns, score)[0]
    with within(sheet.name):
        header, rows = sheet.header, sheet.read(range(len(sheet.header)), rows=HEAD_ROWS)
    head = {at: Cells(header[at], values, Labels()) for at, values in rows.items()}
    found = assign(header, columns.names, columns.ignore)
    taken = {*find(header, [*columns.ignore, *(columns.time or [])]), *(at for each in found.values() for at in each)}
    free = [at for at, name in enumerate(header) if name and at not in taken]
    timed = {at for candidate in time_columns(head, free, []) for at in candidate}
    names, guesses = {at: plain(header[at]) for at in free if at not in timed}, {}

    def guess(role: str, positions: list[int]) -> None:
        if positions and role not in found and role not in columns.names:
            guesses[NAMES[role][0]] = [header[at] for at in positions]
            for at in positions:
                del names[at]

    for role, hint in HINTS.items():
        guess(role, [at for at, name in names.items() if re.search(f"(^|_)({hint})", name)][:1])
    guess("episodes", [at for at, name in names.items() if KEY.fullmatch(name)])
    if "dones" not in found:
        guess("terminals", [at for at, name in names.items() if END.search(name) and is_flag(head[at])][:1])
    mark = columns.decimal or sheet.usual_decimal or "."
    readable = [at for at in names if _is_feature(head[at], mark)]
    guess("observations", [at for at in readable if not BOOKKEEPING.fullmatch(names[at])])
    return header, guesses


def _is_feature(cells: Cells, mark: str) -> bool:
    """Numbers, or a few words that recur."""
    if cells.values.isna().all():
        return False
    if any(cells.parsed(each)[1].mean() < 0.5 for each in (mark, ".", ",")):
        return True
    try:
        return 1 < len(cells.words()) <= cells.values.count() / 2
    except InputError:  # reading it will name the encoding
        return True
