"""D4RL's layout, in HDF5 or NPZ: flat arrays with one entry per step. d3rlpy 1 has it too."""

import logging
import zipfile
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from all.core import InputError
from all.core.tree import Tree, tree_leaves, tree_map
from all.datasets.columns import Columns
from all.datasets.hdf5 import Node
from all.datasets.inference import bounding_box
from all.datasets.log import Labels, Log
from all.datasets.memory_limit import require_room
from all.datasets.names import END, NAMES, assign, find, info_columns, plain, require_complete
from all.datasets.steps import FLAGS, split_steps
from all.datasets.validation import Column

_log = logging.getLogger(__name__)


def read_flat_hdf5(root: Node, columns: Columns, max_episode_steps: int | None, info_keys: Collection[str]) -> Log:
    wanted = [*(name for names in columns.names.values() for name in names), *(f"infos/{key}" for key in info_keys)]
    names = [*root.names(), *{name for name in wanted if "/" in name and name in root}]
    log = _read(names, lambda name: root.child(name).leaves(), columns, max_episode_steps, info_keys)
    stated = root.array("discrete_action") if "discrete_action" in root else None  # by d3rlpy 1
    if stated is not None and stated.shape == () and not stated.read() and isinstance(log.actions, np.ndarray):
        box = bounding_box(Column(log.actions, "actions", log.labels))
        return replace(log, spaces=(None, box))
    return log


def read_npz(path: Path, columns: Columns, max_episode_steps: int | None, info_keys: Collection[str]) -> Log:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            return _read(names, partial(_member, archive), columns, max_episode_steps, info_keys)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"it cannot be read as NPZ: {error}") from error


@dataclass(frozen=True)
class _Member:
    """An array of an NPZ file that has not been read yet."""

    shape: tuple[int, ...]
    dtype: np.dtype
    archive: zipfile.ZipFile
    name: str

    def read(self) -> np.ndarray:
        with self.archive.open(self.name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


def _member(archive: zipfile.ZipFile, name: str) -> _Member:
    npy = np.lib.format
    with archive.open(f"{name}.npy") as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{name} holds Python objects, which are never unpickled; save it as an array of numbers")
    return _Member(shape, dtype, archive, f"{name}.npy")


def _read(
    names: list[str],
    stored_as: Callable[[str], Tree],
    columns: Columns,
    max_episode_steps: int | None,
    info_keys: Collection[str],
) -> Log:
    columns.require_no_table_keys()
    found = assign(names, columns.names, columns.ignore)
    for role in found.keys() - columns.names.keys():  # `actions` is whole without an `action_log_probs` beside it
        found[role] = [at for at in found[role] if plain(names[at]) in NAMES[role]] or found[role]
    require_complete(names, columns.names, found)
    if not found.keys() & {*FLAGS, "episodes", "next_observations"}:
        _log.warning("No array of the dataset marks where episodes end; --columns can name one as terminated.")
    chosen = {role: [names[at] for at in positions] for role, positions in found.items()}
    stored = {role: tuple(map(stored_as, parts)) for role, parts in chosen.items()}
    infos = {key: stored_as(names[at]) for key, at in info_columns(names, info_keys).items()}
    require_room((array.shape, array.dtype) for array in tree_leaves((stored, infos)))
    arrays, labels = {}, Labels()
    for role, parts in tree_map(lambda array: array.read(), stored).items():
        arrays[role], labels.columns[role] = _side_by_side(parts, chosen[role])
    arrays["infos"] = tree_map(lambda array: array.read(), infos) or None
    log = split_steps(arrays, labels, max_episode_steps, columns.interleaved)
    if not {*found, *columns.names} & {"timeouts", "episodes", "next_observations"}:
        settled = {*find(names, columns.ignore), *(at for positions in found.values() for at in positions)}
        for at, name in enumerate(names):
            if at not in settled and END.search(plain(name)) and _marks_other_ends(stored_as, name, log.lengths):
                raise InputError(
                    f"{name} looks like a flag that ends episodes, but is not used. In --columns, give "
                    f'truncated = "{name}" (terminated, for a terminal state), or ignore = ["{name}"]'
                )
    return log


def _marks_other_ends(stored_as: Callable[[str], Tree], name: str, lengths: np.ndarray) -> bool:
    with suppress(InputError):  # what cannot be read is no flag
        array, steps = stored_as(name), lengths.sum()
        if getattr(array, "shape", None) in ((steps,), (steps, 1)):
            marked = Column(array.read(), name, Labels()).flags()
            return bool(np.delete(marked, np.cumsum(lengths) - 1).any() and not marked.all())
    return False


def _side_by_side(parts: tuple[Tree, ...], names: list[str]) -> tuple[Tree, str | list[str]]:
    """Several arrays as one, and the name of each of its columns."""
    if len(parts) == 1:
        return parts[0], names[0]
    elements = []
    for part, name in zip(parts, names, strict=True):
        if not isinstance(part, np.ndarray) or part.ndim not in (1, 2) or part.dtype.kind not in "biuf":
            raise InputError(f"{name} cannot be joined to other arrays: each must hold a number or a vector a row")
        if len(part) != len(parts[0]):
            raise InputError(
                f"arrays of unequal length: {names[0]} has {len(parts[0]):,} rows, but {name} has {len(part):,}"
            )
        elements += [name] if part.ndim == 1 else [f"{name}[{index}]" for index in range(part.shape[1])]
    return np.column_stack(parts), elements
