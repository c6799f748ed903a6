"""Writes a folder that Minari opens. Minari's own writer can only write under its root, and not all at once."""

import json
import logging
import os
import re
import shutil
import tempfile
import uuid
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from all.core import InputError
from all.core.extras import optional
from all.core.spaces import space_tree
from all.core.tree import Tree, tree_at, tree_paths
from all.datasets.dataset import Dataset
from all.datasets.minari_reader import DATA, ID, METADATA, ORIGIN, key_of, minari_root

_log = logging.getLogger(__name__)


def write_minari(
    path: str | os.PathLike[str], dataset: Dataset, env_spec: EnvSpec | None = None, **metadata: Any
) -> None:
    """Write a Minari dataset to a new or empty folder. `metadata` takes any keys, such as `algorithm_name`."""
    path = Path(path).expanduser().resolve()
    described = _metadata(path, dataset, env_spec, metadata)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")  # Minari passes over hidden folders
    require_writable(path)
    try:
        (draft / "data").mkdir(parents=True)
        _write_episodes(draft / "data" / DATA, dataset)
        described["dataset_size"] = round((draft / "data" / DATA).stat().st_size / 1e6, 1)
        (draft / "data" / METADATA).write_text(json.dumps(described, default=_plain), "utf-8")
        if path.exists():
            path.rmdir()  # Windows cannot rename onto an empty folder
        draft.rename(path)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def require_writable(path: Path, *spaces: Space) -> None:
    """Also called before collecting, to fail early."""
    optional("h5py", "offline"), optional("minari", "offline")
    for space in spaces:
        stored_space(space)
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} is already in use; name a new folder")
        with tempfile.TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())):
            pass
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}")


def _write_episodes(file: Path, dataset: Dataset) -> None:
    states = _leaves("observations", dataset.observations, dataset.observation_space)
    states += [(f"infos/{key}", values, values.dtype) for key, values in dataset.extras.items()]
    actions = _leaves("actions", dataset.actions, dataset.action_space)
    with optional("h5py", "offline").File(file, "w") as root:
        for index, (last, length) in enumerate(zip(np.flatnonzero(dataset.done), dataset.lengths, strict=True)):
            first, episode = last - length, root.create_group(f"episode_{index}")
            episode.attrs.update(id=index, total_steps=length)
            episode.create_group("infos")
            for key, values, dtype in states:
                packing = {"compression": "gzip", "compression_opts": 1} if values.ndim > 2 else {}
                episode.create_dataset(key, data=values[first : last + 1].astype(dtype, copy=False), **packing)
            for key, values, dtype in actions:
                episode[key] = values[first:last].astype(dtype, copy=False)
            ends = dataset.done[first + 1 : last + 1]
            episode["rewards"] = dataset.rewards[first + 1 : last + 1].astype(np.float64)
            episode["terminations"] = ends & (dataset.mask[last] == 0)
            episode["truncations"] = ends & (dataset.mask[last] != 0)


def _leaves(role: str, values: Tree, space: Space) -> list[tuple[str, np.ndarray, np.dtype]]:
    spaces = space_tree(space)
    return [(key_of(role, spaces, path), tree_at(values, path), leaf.dtype) for path, leaf in tree_paths(spaces)]


def stored_space(space: Space) -> str:
    """A space as Minari's metadata has it. One that could not be read back is refused."""
    serialize = optional("minari.serialization", "offline").serialize_space

    def describe(tree: Tree) -> dict[str, Any]:
        if not isinstance(tree, (dict, tuple)):
            return serialize(tree, to_string=False)
        if not tree:
            raise InputError("Minari cannot store an empty Dict or Tuple space; a --wrapper can remove it")
        if isinstance(tree, tuple):
            return {"type": "Tuple", "subspaces": list(map(describe, tree))}
        names = list(map(str, tree))
        for key, name in zip(tree, names, strict=True):
            is_plain = isinstance(key, (str, Integral)) and not isinstance(key, bool)
            if not is_plain or re.search(r"^\.?$|[/\0]", name) or names.count(name) > 1:
                raise InputError(f"Minari cannot store the key {key!r} of a Dict space; a --wrapper can rename it")
        subspaces = {str(key): describe(child) for key, child in tree.items()}
        whole = [str(key) for key in tree if not isinstance(key, str)]  # JSON's keys are all text
        return {"type": "Dict", "subspaces": subspaces, **({"integer_keys": whole} if whole else {})}

    return json.dumps(describe(space_tree(space)), default=_plain)


def _metadata(path: Path, dataset: Dataset, env_spec: EnvSpec | None, given: dict[str, Any]) -> dict[str, Any]:
    described = {
        "dataset_id": _dataset_id(path),
        **given,
        **{key: [given[key]] for key in ("author", "author_email") if isinstance(given.get(key), str)},
        "total_episodes": dataset.episodes,
        "total_steps": dataset.transitions,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "observation_space": stored_space(dataset.observation_space),
        "action_space": stored_space(dataset.action_space),
        "minari_version": optional("minari", "offline").__version__,
    }
    if (schema := dataset.schema) and (schema.observations or schema.actions):  # what the stored numbers stand for
        described[ORIGIN] = {"schema": schema.to_json(), "inferred": dataset.inferred}
    if env_spec is not None:
        try:
            described["env_spec"] = env_spec.to_json()
        except (TypeError, ValueError) as error:
            _log.warning("Minari will not be able to rebuild this dataset's environment: %s", error)
    return described


def _dataset_id(path: Path) -> str:
    """Minari finds a dataset by its place under the root, and needs a version at the end of every id."""
    root = minari_root().resolve()
    if path.is_relative_to(root) and ID.fullmatch(place := path.relative_to(root).as_posix()):
        return place
    name = re.sub(r"[^-\w]", "_", path.name)
    return name if ID.fullmatch(name) else f"{name}-v0"


def _plain(value: object) -> object:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return sorted(value) if isinstance(value, set) else str(value)
