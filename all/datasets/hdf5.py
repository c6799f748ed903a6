"""Arrays from an HDF5 file, and from no other file.

This uses h5py's low-level calls, since a file may hold a few arrays for each of many thousand episodes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from all.core import InputError
from all.core.extras import optional
from all.core.tree import Tree


class Node:
    """A group, or an array that has not been read yet."""

    def __init__(self, h5py: ModuleType, handle: Any, name: str) -> None:
        self._h5py, self._handle, self.name = h5py, handle, name
        self.is_group = isinstance(handle, h5py.h5g.GroupID)
        if self.is_group:
            return
        if not isinstance(handle, h5py.h5d.DatasetID):
            raise InputError(f"{name} is not an array")
        if _is_stored_elsewhere(h5py, handle):
            raise InputError(f"{name} is stored in another file, which is not followed; copy it into this one")
        self.shape: tuple[int, ...] = handle.shape or ()
        self.dtype: np.dtype = handle.dtype

    def names(self) -> list[str]:
        names: list[bytes] = []
        if self.is_group:
            self._handle.links.iterate(names.append)
        return [name.decode() for name in names]

    def __contains__(self, key: str) -> bool:
        first, _, rest = key.partition("/")
        return self.is_group and self._handle.links.exists(first.encode()) and (not rest or rest in self.child(first))

    def child(self, key: str) -> "Node":
        node = self
        for part in key.split("/"):  # one link at a time, since any of them could lead out of the file
            name, link = f"{node.name}/{part}".lstrip("/"), part.encode()
            if not (node.is_group and node._handle.links.exists(link)):
                raise InputError(f"{name} is missing")
            if node._handle.links.get_info(link).type != self._h5py.h5l.TYPE_HARD:
                raise InputError(f"{name} is a link, which is not followed; copy its data into this file")
            node = Node(self._h5py, self._h5py.h5o.open(node._handle, link), name)
        return node

    def array(self, key: str) -> "Node":
        node = self.child(key)
        if node.is_group:
            raise InputError(f"{node.name} must be an array, not a group")
        return node

    def leaves(self, depth: int = 0) -> Tree:
        """The arrays below this node, as a tree. Minari names the parts of a tuple `_index_0` and so on."""
        if not self.is_group:
            return self
        keys = sorted(self.names())
        if not keys or depth > 16:  # a group can contain itself
            raise InputError(f"{self.name} holds no arrays")
        parts = [f"_index_{index}" for index in range(len(keys))]
        if set(keys) == set(parts):
            return tuple(self.child(key).leaves(depth + 1) for key in parts)
        return {key: self.child(key).leaves(depth + 1) for key in keys}

    def read(self) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        self._handle.read(self._h5py.h5s.ALL, self._h5py.h5s.ALL, values)
        return values


def _is_stored_elsewhere(h5py: ModuleType, handle: Any) -> bool:
    storage = handle.get_create_plist()
    return storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count() > 0


@contextmanager
def open_hdf5(path: Path) -> Iterator[Node]:
    h5py = optional("h5py", "offline")
    try:
        with h5py.File(path, "r") as file:
            yield Node(h5py, file["/"].id, "")
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises all three for a damaged file
        raise InputError(f"it cannot be read as HDF5: {' '.join(str(error).split())}") from error


class Joined:
    """One array for all episodes, filled an episode at a time."""

    def __init__(self, rows: int, shape: tuple[int, ...], dtype: np.dtype, is_precise: bool = False) -> None:
        self._floats = np.dtype(np.float64 if is_precise else np.float32)
        self.values, self._filled = np.empty((rows, *shape), self._narrowed(dtype)), 0

    def read(self, node: Node, rows: int) -> None:
        expected = (rows, *self.values.shape[1:])
        if node.shape != expected:
            raise InputError(f"arrays of unequal length or shape: {node.name} has shape {node.shape}, not {expected}")
        if node.dtype.kind not in "biuf":
            raise InputError(f"{node.name} must hold numbers, not {node.dtype}")
        self.add(node.read())

    def add(self, values: np.ndarray) -> None:
        if values.dtype != self.values.dtype:  # an episode whose rewards happen to be whole may be stored as integers
            self.values = self.values.astype(self._narrowed(np.result_type(self.values, values)), copy=False)
        with np.errstate(over="ignore"):
            self.values[self._filled : self._filled + len(values)] = values
        self._filled += len(values)

    def _narrowed(self, dtype: np.dtype) -> np.dtype:
        return self._floats if dtype.kind == "f" else dtype


def row_count(node: Node) -> int:
    if not node.shape:
        raise InputError(f"{node.name} must be an array with a row for each step")
    return node.shape[0]
