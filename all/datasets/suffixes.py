"""What a file's name says that it holds."""

import re
from pathlib import Path

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
TABLES = (".csv", ".tsv", *PARQUET, *WORKBOOKS, *JSON_LINES)
COMPRESSED = (".gz", ".bz2", ".xz")
FORMATS = "a table (CSV, Parquet, a workbook or JSON Lines), a folder of tables, a Minari folder, HDF5 or NPZ"
NOT_READ = {
    **dict.fromkeys([".pkl", ".pickle", ".pt", ".pth", ".joblib"], "it is a pickle, which can run code when loaded"),
    **dict.fromkeys([".zst", ".zip", ".tar", ".tgz"], "it is an archive"),
    **dict.fromkeys([".numbers", ".arrow", ".json", ".npy"], "its format is not read"),
}


def table_suffix(path: Path) -> str:
    """The suffix beneath any compression."""
    return (path.with_suffix("") if path.suffix.casefold() in COMPRESSED else path).suffix.casefold()


def visible_files(folder: Path) -> list[Path]:
    """With day 2 before day 10, and without what programs leave beside the data."""

    def natural(path: Path) -> list[object]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path.as_posix().casefold()))]

    files = [path for path in folder.rglob("*") if path.is_file()]
    hidden = (".", "~$", "_")
    return sorted((f for f in files if not any(p.startswith(hidden) for p in f.relative_to(folder).parts)), key=natural)


def table_files(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if table_suffix(path) in TABLES]
