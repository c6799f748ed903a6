"""Minari's folders. Minari's own loader is not used: it may build the environment that a file names."""

import io
import json
import logging
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from all.core import InputError
from all.core.extras import optional
from all.core.spaces import LEAF_SPACES, space_tree, tree_space
from all.core.tree import Tree, tree_at, tree_leaves, tree_like, tree_map, tree_paths
from all.datasets.hdf5 import Joined, Node, open_hdf5, row_count
from all.datasets.log import Labels, Log, Spaces
from all.datasets.memory_limit import require_room
from all.datasets.names import infos_among
from all.datasets.steps import EXTRAS

DATA, METADATA = "main_data.hdf5", "metadata.json"
ORIGIN = "all_origin"  # in the metadata of a dataset that was made from a table
ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")

_log = logging.getLogger(__name__)


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets"))


def read_minari(file: Path, info_keys: Collection[str] = (), is_precise: bool = False) -> Log:
    """Floats are read as float32, which halves their memory, unless it `is_precise`."""
    spaces = _stated_spaces(file.with_name(METADATA))
    with open_hdf5(file) as root:
        names = [name for name in root.names() if re.fullmatch(r"episode_\d+", name)]
        names.sort(key=lambda name: int(name.removeprefix("episode_")))
        if not names:
            raise InputError("it has no episodes")
        lengths = np.array([row_count(root.array(f"{name}/rewards")) for name in names])
        first = root.child(names[0])
        observations, actions = (
            _fields(first, role, space) for role, space in zip(("observations", "actions"), spaces, strict=True)
        )
        stored = {key: first.child(f"infos/{key}") for key in EXTRAS if f"infos/{key}" in first}
        extras = {
            key: _Field(first, f"infos/{key}")
            for key, node in stored.items()
            if not node.is_group and node.shape[:1] == (lengths[0] + 1,)
        }
        keys = infos_among(info_keys, first.child("infos").names() if "infos" in first else [])
        results = {key: _info(first, key, lengths[0]) for key in keys if key not in extras}
        fields = (observations, actions, _Field(first, "rewards"), _Field(first, "terminations"), extras, results)
        arrays = tree_like(fields, _read(root, names, lengths, tree_leaves(fields), is_precise))
    labels = Labels(episodes=names, lengths=lengths)
    observations, actions, rewards, terminations, extras, infos = arrays
    resets = np.cumsum(lengths + 1) - lengths - 1
    infos = {key: np.delete(values, resets, 0) if results[key].extra_rows else values for key, values in infos.items()}
    terminated = np.zeros(len(names), bool)
    terminated[lengths > 0] = terminations.reshape(-1)[np.cumsum(lengths)[lengths > 0] - 1]
    return Log(observations, actions, rewards, lengths, terminated, True, None, extras, spaces, labels, infos)


class _Field:
    """An array that every episode has, as the first episode shows it."""

    def __init__(self, episode: Node, key: str, space: Space | None = None) -> None:
        node = episode.array(key)
        self.key, self.shape, self.dtype = key, node.shape[1:], node.dtype
        self.extra_rows = int(key.startswith(("observations", "infos")))
        # The metadata's flag cannot tell: old versions have none, and store frames either way.
        frame = space.shape if isinstance(space, Box) and space.dtype == np.uint8 else ()
        self.is_jpeg = len(frame) in (2, 3) and len(node.shape) <= 2 and min(frame[:2]) >= 32
        if self.is_jpeg:
            self.shape, self.dtype = frame, np.dtype(np.uint8)
        elif self.dtype.kind not in "biuf":
            raise InputError(f"{node.name} must hold numbers, not text or images of unknown size")


def _info(episode: Node, key: str, steps: int) -> _Field:
    field = _Field(episode, f"infos/{key}")
    field.extra_rows = int(row_count(episode.array(field.key)) > steps)  # the reset's, which some files leave out
    return field


def _fields(episode: Node, role: str, space: Space | None) -> Tree:
    if space is None:
        prefix = f"{episode.name}/"
        return tree_map(lambda node: _Field(episode, node.name.removeprefix(prefix)), episode.child(role).leaves())
    tree = space_tree(space)
    return tree_like(tree, [_Field(episode, key_of(role, tree, path), leaf) for path, leaf in tree_paths(tree)])


def key_of(role: str, spaces: Tree, path: tuple[str | int, ...]) -> str:
    """Where an episode keeps a leaf of a nested space."""
    in_tuple = [isinstance(tree_at(spaces, path[:depth]), tuple) for depth in range(len(path))]
    return "/".join(
        [role, *(f"_index_{key}" if is_index else str(key) for key, is_index in zip(path, in_tuple, strict=True))]
    )


def _read(
    root: Node, names: list[str], lengths: np.ndarray, fields: list[_Field], is_precise: bool
) -> list[np.ndarray]:
    totals = [sum(lengths.tolist()) + field.extra_rows * len(names) for field in fields]
    require_room(((rows, *field.shape), field.dtype) for rows, field in zip(totals, fields, strict=True))
    if any(field.is_jpeg for field in fields):
        _log.warning("The dataset's images are stored as JPEG, which is lossy: they differ from the real frames.")
    columns = [Joined(rows, field.shape, field.dtype, is_precise) for rows, field in zip(totals, fields, strict=True)]
    for name, length in zip(names, lengths.tolist(), strict=True):
        episode = root.child(name)
        for field, column in zip(fields, columns, strict=True):
            if field.is_jpeg:
                column.add(_decoded(episode.array(field.key), length + field.extra_rows, field.shape))
            else:
                column.read(episode.array(field.key), length + field.extra_rows)
    return [column.values for column in columns]


def _decoded(node: Node, rows: int, shape: tuple[int, ...]) -> np.ndarray:
    if row_count(node) != rows:
        raise InputError(f"arrays of unequal length: {node.name} has {node.shape[0]:,} rows, not {rows:,}")
    require_room([(node.shape, node.dtype)])
    images, frames = optional("PIL.Image", "offline"), np.empty((rows, *shape), np.uint8)
    for row, data in enumerate(node.read()):
        try:
            image = images.open(io.BytesIO(data), formats=["JPEG"])
            if (image.height, image.width) != shape[:2]:
                raise ValueError
            frames[row] = np.asarray(image).reshape(shape)
        except (OSError, ValueError, TypeError, images.DecompressionBombError):
            raise InputError(f"{node.name}, row {row}: this is not a JPEG image of shape {shape}") from None
    return frames


def parse_space(text: str) -> Space:
    deserialize = optional("minari.serialization", "offline").deserialize_space

    def parse(described: dict[str, Any]) -> Tree:  # Minari's own would reorder a dictionary
        if described["type"] == "Dict":
            whole = described.get("integer_keys", [])
            return {int(key) if key in whole else key: parse(child) for key, child in described["subspaces"].items()}
        if described["type"] == "Tuple":
            return tuple(map(parse, described["subspaces"]))
        if described["type"] not in [kind.__name__ for kind in LEAF_SPACES]:
            raise InputError(f"it has a {described['type']} space, and only spaces of numbers can be read")
        return deserialize(described)

    return tree_space(parse(json.loads(text)))


def _stated_spaces(file: Path) -> Spaces:
    if not file.exists():
        return None, None
    try:
        metadata = json.loads(file.read_bytes())
        if metadata.get("data_format", "hdf5") != "hdf5":
            raise InputError(f"it is in Minari's {metadata['data_format']} format; save it with data_format='hdf5'")
        observations, actions = (
            parse_space(metadata[key]) if key in metadata else None for key in ("observation_space", "action_space")
        )
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError) as error:
        raise InputError(f"its {METADATA} is damaged: {type(error).__name__}: {error}") from error
    return observations, actions
