"""Finds a dataset, and gives it to the reader of its format."""

import os
from pathlib import Path

import numpy as np

from all.core import InputError
from all.core.tree import tree_map
from all.datasets.dataset import Dataset
from all.datasets.log import Labels, Log, Spaces
from all.datasets.minari_reader import DATA, ID, METADATA, minari_root, read_minari
from all.datasets.rows import assemble


def read_dataset(
    source: str | os.PathLike[str] | Dataset,
    columns: str | os.PathLike[str] | None = None,
    spaces: Spaces | None = None,
    max_episode_steps: int | None = None,
) -> Dataset:
    """`source` is a path, the id of a Minari dataset on this machine, or a `Dataset`."""
    if isinstance(source, Dataset):
        if spaces is None or spaces == (source.observation_space, source.action_space):
            return source
        return Dataset(**assemble(_as_log(source), spaces))
    path = _find(source)
    try:
        return Dataset(**assemble(read_minari(path), spaces or (None, None)))
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__


def _find(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if not path.exists() and ID.fullmatch(str(source)):
        path = minari_root() / source
    for folder in (path / "data", path):
        if (folder / DATA).is_file() or (folder / METADATA).is_file():
            return folder / DATA
    return path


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
