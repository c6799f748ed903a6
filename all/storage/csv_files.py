"""episodes.csv and evaluations.csv, which others may read while a run adds to them."""

import csv
import functools
import logging
import os
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from all.storage.files import write_atomically

EPISODE_COLUMNS = ("step", "env", "return", "length", "seconds")
EVALUATION_COLUMNS = ("step", "mean", "std", "min", "max", "episodes", "seconds")
TAIL_BYTES = 8_192
_log = logging.getLogger("all")


class Table:
    """A CSV file that is only appended to. Opening it keeps the first `keep` rows, of those up to `step`."""

    def __init__(self, path: Path, columns: Sequence[str], keep: int = 0, step: int = 0) -> None:
        self._path = path
        header, rows = _valid_rows(path, ",".join(columns).encode(), step) if keep else (b"", [])
        self.columns = _names(header.decode()) if rows else list(columns)
        if len(rows) < keep:
            _log.warning("%s lacks %d of its %d rows. Only that history is missing.", path, keep - len(rows), keep)
        self._open(rows[:keep])

    def append(self, row: Mapping[str, Any], measures: Collection[str] = ()) -> None:
        """A measure that is new gets a column at the end, which is empty in the earlier rows."""
        if new := [name for name in measures if _as_read(name) not in self.columns]:
            self.close()
            self.columns += map(_as_read, new)
            self._open([line + b"," * len(new) for line in self._path.read_bytes().splitlines()[1:]])
        row = {**row, **{_as_read(name): row[name] for name in measures}} if measures else row
        self._file.write(",".join([_cell(row.get(column, "")) for column in self.columns]) + "\n")

    def _open(self, rows: list[bytes]) -> None:
        header = ",".join(map(_cell, self.columns))
        if rows:
            write_atomically(self._path, b"\n".join([header.encode(), *rows, b""]))
        self._file = self._path.open("a" if rows else "w", buffering=1, encoding="utf-8", newline="")
        if not rows:
            self._file.write(header + "\n")

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # each row was flushed, and any failure reported, when it was written
            self._file.close()


def read_table(path: Path) -> list[dict[str, Any]]:
    """The complete rows, even while a run is adding to them."""
    lines = [line for line in path.read_text("utf-8").splitlines(keepends=True) if line.endswith("\n")]
    counts = ("step", "env", "length", "episodes")
    kinds: dict[str, Any] = {**dict.fromkeys(counts, int), "player": str}
    return [{key: kinds.get(key, float)(text) for key, text in row.items() if text} for row in csv.DictReader(lines)]


def last_rows(path: Path, count: int) -> list[list[str]]:
    """As text, without reading the whole file."""
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        # The first line is the header or a fragment, and the last is empty or still being written.
        lines = file.read().decode("utf-8", "replace").split("\n")[1:-1]
    return list(csv.reader(lines[-count:]))


def _valid_rows(path: Path, header: bytes, step: int) -> tuple[bytes, list[bytes]]:
    """The header, with any measures, and the rows. A file with lines that are not ours, as a spreadsheet may leave
    it, is first copied aside."""
    lines = [line.rstrip(b"\r") for line in path.read_bytes().split(b"\n")[:-1]] if path.is_file() else []
    commas = header.count(b",")
    rows = [line for line in lines if line.partition(b",")[0].isdigit() and line.count(b",") >= commas]
    header = lines[0] if lines and lines[0].startswith(header + b",") else header
    if lines and lines != [header, *rows]:
        shutil.copyfile(path, path.with_suffix(f".{time.strftime('%Y%m%d-%H%M%S')}.csv"))
    return header, [row for row in rows if int(row.partition(b",")[0]) <= step] if header in lines[:1] else []


def _names(header: str) -> list[str]:
    return next(csv.reader([header]))


@functools.cache
def _as_read(name: str) -> str:
    return _names(_cell(name))[0]


def _cell(value: Any) -> str:
    """A name stays on one line, and a spreadsheet takes it for text and not for a formula."""
    if not isinstance(value, str):
        return str(value)
    text = " ".join(value.split())
    text = "'" + text if text.startswith(("=", "+", "-", "@")) else text
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
