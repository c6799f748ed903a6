"""Finds a dataset, and gives it to the reader of its format."""

import os
import zipfile
from pathlib import Path

import numpy as np

from all.core import InputError
from all.core.tree import tree_map
from all.datasets.columns import Columns, read_columns
from all.datasets.d3rlpy_reader import read_d3rlpy
from all.datasets.dataset import Dataset
from all.datasets.flat_reader import read_flat_hdf5, read_npz
from all.datasets.hdf5 import open_hdf5
from all.datasets.log import Labels, Log, Spaces
from all.datasets.minari_reader import DATA, ID, METADATA, minari_root, read_minari
from all.datasets.rows import assemble
from all.datasets.table_reader import read_table

HDF5_SIGNATURE, ZIP_SIGNATURE = b"\x89HDF", b"PK"
FORMATS = "a Minari folder, HDF5, NPZ or CSV"
NOT_READ = {
    **dict.fromkeys([".pkl", ".pickle", ".pt", ".pth", ".joblib"], "it is a pickle, which can run code when loaded"),
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".numbers"], "it is a workbook"),
    **dict.fromkeys([".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"], "it is an archive"),
    **dict.fromkeys([".parquet", ".arrow", ".json", ".jsonl", ".npy"], "its format is not read"),
}


def read_dataset(
    source: str | os.PathLike[str] | Dataset,
    columns: str | os.PathLike[str] | None = None,
    spaces: Spaces | None = None,
    max_episode_steps: int | None = None,
) -> Dataset:
    """`source` is a path, the id of a Minari dataset on this machine, or a `Dataset`. Nothing is downloaded.

    `columns` is a TOML file of names, bounds and choices. The data must fit `spaces`, of observations and of
    actions, and then carries them. `max_episode_steps` splits flat arrays that do not mark their time limits.
    """
    if not isinstance(source, (str, os.PathLike, Dataset)):
        raise InputError(f"a dataset must be a path, a Minari id or a Dataset, not a {type(source).__name__}")
    wanted = Columns() if columns is None else read_columns(Path(columns).expanduser())
    name = "the dataset" if isinstance(source, Dataset) else os.fspath(source)
    try:
        if not isinstance(source, Dataset):
            log = _read(_find(name), wanted, max_episode_steps)
        elif columns is None and spaces is None:
            return source
        else:
            wanted.require_no_names("a Dataset")
            log = _as_log(source)
        return Dataset(**assemble(wanted.applied_to(log), spaces or (None, None)))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except MemoryError:  # a limit on the process, which the check beforehand cannot see
        raise InputError(f"{name}: it does not fit in memory; use fewer episodes") from None


def _find(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists() and ID.fullmatch(name):
        path = minari_root() / name
        if not path.exists():
            raise InputError(f"there is no such file, nor dataset in {minari_root()}; try `minari download {name}`")
    if not path.is_dir():
        return path.with_name(DATA) if path.name == METADATA else path
    for folder in (path / "data", path):
        if (folder / DATA).is_file() or (folder / METADATA).is_file():
            return folder / DATA
    # A namespace, or the root, names a dataset well enough if it holds only one.
    found = sorted(file for depth in (1, 2, 3) for file in path.glob("[!.]*/" * depth + f"data/{DATA}"))
    if len(found) == 1:
        return found[0]
    inside = ", ".join(file.parents[1].relative_to(path).as_posix() for file in found[:5])
    raise InputError(f"it holds several datasets, such as {inside}" if found else f"this folder is not {FORMATS}")


def _read(path: Path, columns: Columns, max_episode_steps: int | None) -> Log:
    if path.name == DATA and path.with_name(METADATA).exists():
        columns.require_no_names("a Minari dataset")
        return read_minari(path)
    if path.exists() and not path.is_file():
        raise InputError("it is not an ordinary file; save it as one")
    with path.open("rb") as file:
        start = file.read(4)
    suffix = path.suffix.casefold()
    if start == HDF5_SIGNATURE or suffix in (".h5", ".hdf5"):
        with open_hdf5(path) as root:
            if "episode_0" in root or "num_episodes" in root:
                columns.require_no_names("a file of separate episodes")
                return read_minari(path) if "episode_0" in root else read_d3rlpy(root)
            return read_flat_hdf5(root, columns, max_episode_steps)
    if suffix in NOT_READ:
        raise InputError(f"{NOT_READ[suffix]}; give {FORMATS}")
    if suffix == ".npz" or (start.startswith(ZIP_SIGNATURE) and zipfile.is_zipfile(path)):
        return read_npz(path, columns, max_episode_steps)
    return read_table(path, columns, max_episode_steps)


def _as_log(dataset: Dataset) -> Log:
    steps = np.flatnonzero(~dataset.done)
    return Log(
        dataset.observations,
        tree_map(lambda values: values[steps], dataset.actions),
        dataset.rewards[steps + 1],
        dataset.lengths,
        dataset.mask[dataset.done] == 0,
        closed=True,
        extras=dataset.extras,
        spaces=(dataset.observation_space, dataset.action_space),
        labels=Labels(episodes=[f"episode {index}" for index in range(dataset.episodes)]),
    )
