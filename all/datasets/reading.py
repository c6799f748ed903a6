"""Finds a dataset, and gives it to the reader of its format."""

import json
import os
import sys
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from gymnasium import Space

from all.core import InputError
from all.core.offsets import Offsets
from all.core.tree import tree_map
from all.datasets.columns import Columns, read_columns
from all.datasets.d3rlpy_reader import read_d3rlpy
from all.datasets.dataset import Dataset
from all.datasets.flat_reader import read_flat_hdf5, read_npz
from all.datasets.hdf5 import open_hdf5
from all.datasets.log import Field, Labels, Log, Spaces
from all.datasets.minari_reader import DATA, ID, METADATA, ORIGIN, minari_root, read_minari
from all.datasets.names import abridged, infos_among
from all.datasets.rows import assemble
from all.datasets.schema import Schema, decoded, entry_offsets
from all.datasets.steps import EXTRAS
from all.datasets.suffixes import FORMATS, NOT_READ, TABLES, table_files, table_suffix, visible_files

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Dataset"
HDF5_SIGNATURE, ZIP_SIGNATURE = b"\x89HDF", b"PK"


def read_dataset(
    source: Source,
    columns: str | os.PathLike[str] | None = None,
    spaces: Spaces | None = None,
    max_episode_steps: int | None = None,
    *,
    schema: Schema | None = None,
    info_keys: Collection[str] = (),
    amounts: bool = False,
    offsets: Offsets | None = None,
) -> Dataset:
    """Read a path, a local Minari dataset's id, a DataFrame or a `Dataset`. Nothing is downloaded.

    `columns` is a TOML file of column names, bounds and categories. `spaces` is the (observation, action) pair that
    the data must fit. `max_episode_steps` truncates episodes in flat arrays that do not mark time limits. `schema`
    applies another dataset's column names, labels and spaces. `info_keys` are read into `extras`; if it is a
    mapping, they may be absent. `amounts=True` reads integer actions as continuous. `offsets` are a run's own, to
    subtract in its `spaces`.
    """
    frame = getattr(sys.modules.get("pandas"), "DataFrame", Dataset)  # whoever has one has imported pandas
    if not isinstance(source, (str, os.PathLike, Dataset, frame)):
        kind = type(source).__name__
        raise InputError(f"a dataset must be a path, a Minari id, a pandas DataFrame or a Dataset, not a {kind}")
    wanted, name = read_columns(columns), os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the dataset"
    if not name:  # which would be the working folder
        raise InputError("the dataset's path is empty")
    keys, given = [info_keys] if isinstance(info_keys, str) else info_keys, spaces or (None, None)
    try:
        if isinstance(source, Dataset):
            infos_among(keys, source.extras)
            if columns is None and spaces is None and schema is None and not amounts:
                return source
            wanted.require_no_names("a Dataset")
            log = _as_log(source)
        elif is_table(found := find_dataset(source)):
            from all.datasets.tables.reader import read_table

            log = read_table(found, wanted, max_episode_steps, keys, given, schema, amounts)
            log = replace(log, notes=log.notes + _passed_over(found))
        else:
            log = _read(found, wanted, max_episode_steps, keys, is_precise=bool(offsets))
        log = wanted.applied_to(log)
        return Dataset(**assemble(log, given, schema, amounts, offsets))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except MemoryError:  # a limit on the process, which the check beforehand cannot see
        raise InputError(f"{name}: it does not fit in memory; use fewer episodes") from None


def find_dataset(source: "str | os.PathLike[str] | pd.DataFrame") -> "Path | pd.DataFrame":
    if not isinstance(source, (str, os.PathLike)):
        return source
    name = os.fspath(source)
    path = Path(name).expanduser()
    if not path.exists() and ID.fullmatch(name):
        path = minari_root() / name
        if not path.exists():
            raise InputError(f"there is no such file, nor dataset in {minari_root()}; try `minari download {name}`")
    if not path.is_dir():
        return path.with_name(DATA) if path.name == METADATA else path
    for folder in (path / "data", path):
        metadata = folder / METADATA  # a folder of tables may have one that is not Minari's
        if (folder / DATA).is_file() or (metadata.is_file() and b'"data_format"' in metadata.read_bytes()):
            return folder / DATA
    # A namespace, or the root, names a dataset well enough if it holds only one.
    found = sorted(file for depth in (1, 2, 3) for file in path.glob("[!.]*/" * depth + f"data/{DATA}"))
    if len(found) == 1:
        return found[0]
    if not found and table_files(path):
        return path
    inside = ", ".join(file.parents[1].relative_to(path).as_posix() for file in found[:5])
    raise InputError(f"it holds several datasets, such as {inside}" if found else f"this folder is not {FORMATS}")


def is_table(source: "Path | pd.DataFrame") -> bool:
    if not isinstance(source, Path) or source.is_dir():
        return True
    if source.name == DATA:
        return False
    if source.exists() and not source.is_file():
        raise InputError("it is not an ordinary file; save it as one")
    with source.open("rb") as file:
        start = file.read(4)
    suffix = table_suffix(source)
    if start == HDF5_SIGNATURE or suffix in (".h5", ".hdf5", ".npz"):
        return False
    if suffix in NOT_READ:
        raise InputError(f"{NOT_READ[suffix]}; give {FORMATS}")
    return (suffix in TABLES and suffix != ".csv") or not (
        start.startswith(ZIP_SIGNATURE) and zipfile.is_zipfile(source)
    )


def _passed_over(source: "Path | pd.DataFrame") -> tuple[str, ...]:
    files = visible_files(source) if isinstance(source, Path) and source.is_dir() else []
    others = [path.name for path in files if table_suffix(path) not in (*TABLES, ".toml", ".py", ".pyc", ".md")]
    return (f"files that are not read as tables: {abridged(others, 5)}",) if others else ()


def _read(
    path: Path, columns: Columns, max_episode_steps: int | None, info_keys: Collection[str], is_precise: bool
) -> Log:
    if path.name == DATA and path.with_name(METADATA).exists():
        columns.require_no_names("a Minari dataset")
        log = read_minari(path, info_keys, is_precise)
        if origin := json.loads(path.with_name(METADATA).read_bytes()).get(ORIGIN):
            stored, schema = Dataset(**assemble(log, (None, None))), Schema.from_json(origin["schema"])
            is_coded = "actions" in origin["inferred"] and any(each.labels for each in schema.actions)
            return _as_log(replace(stored, schema=schema, inferred=("actions",) * is_coded))
        return log
    with path.open("rb") as file:
        if file.read(4) != HDF5_SIGNATURE and path.suffix.casefold() not in (".h5", ".hdf5"):
            return read_npz(path, columns, max_episode_steps, info_keys)
    with open_hdf5(path) as root:
        if "episode_0" not in root and "num_episodes" not in root:
            return read_flat_hdf5(root, columns, max_episode_steps, info_keys)
        columns.require_no_names("a file of separate episodes")
        if "episode_0" in root:
            return read_minari(path, info_keys, is_precise)
        infos_among(info_keys, [])
        return read_d3rlpy(root)


def _as_log(dataset: Dataset) -> Log:
    """In the data's own numbers again, since what was inferred must give way to any space or schema."""
    steps, schema = np.flatnonzero(~dataset.done), dataset.schema
    observations, actions = dataset.observations, tree_map(lambda values: values[steps], dataset.actions)
    observed, chosen = (schema.observations, schema.actions) if schema else ((), ())
    spaces: list[Space | None] = [dataset.observation_space, dataset.action_space]
    if any(each.offset for each in observed):
        offsets = entry_offsets(observed)
        observations, observed = observations + offsets, tuple(replace(each, offset=0.0) for each in observed)
        spaces[0] = None
    if "actions" in dataset.inferred and isinstance(actions, np.ndarray):
        spaces[1] = None
        if any(each.labels for each in chosen):
            pairs = zip(chosen, actions.reshape(len(steps), -1).T, strict=True)
            actions = np.column_stack([values if each.is_text else decoded(each, values) for each, values in pairs])
            chosen = tuple(each if each.is_text else Field(each.name) for each in chosen)
    return Log(
        observations,
        actions,
        dataset.rewards[steps + 1],
        dataset.lengths,
        dataset.mask[dataset.done] == 0,
        closed=True,
        extras={key: values for key, values in dataset.extras.items() if key in EXTRAS},
        spaces=(spaces[0], spaces[1]),
        labels=Labels(episodes=[f"episode {index}" for index in range(dataset.episodes)]),
        infos={key: values[steps + 1] for key, values in dataset.extras.items() if key not in EXTRAS},
        fields=(observed, chosen),
        parts=schema.parts if schema else {},
        notes=dataset.notes,
    )
