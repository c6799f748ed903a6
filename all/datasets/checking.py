"""`all check --dataset`: what was understood of a dataset, and a columns file that says so."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from all.core import InputError
from all.core.spaces import leaf_spaces, space_to_json
from all.core.tree import tree_leaves
from all.datasets.columns import read_columns
from all.datasets.columns_template import columns_text, given_keys, understood_keys
from all.datasets.dataset import Dataset, terminations
from all.datasets.log import Field
from all.datasets.reading import Source, find_dataset, is_table, read_dataset

MOST_SHOWN = 12


@dataclass(frozen=True)
class DatasetCheck:
    dataset: Dataset
    written: Path | None = None
    guessed: tuple[str, ...] = ()  # keys of that file that were guessed from column names

    def as_dict(self) -> dict[str, Any]:
        data, terminated = self.dataset, terminations(self.dataset)
        return {
            "episodes": data.episodes,
            "transitions": data.transitions,
            "terminated": terminated,
            "truncated": data.episodes - terminated,
            "lengths": _spread(data.lengths),
            "returns": _spread(data.returns()),
            "observation_space": space_to_json(data.observation_space),
            "action_space": space_to_json(data.action_space),
            "inferred": list(data.inferred),
            "observations": data.schema.to_json()["observations"] if data.schema else [],
            "actions": _variety(data),
            "notes": list(data.notes),
            "fingerprint": data.fingerprint(),
            "written": self.written and str(self.written),
            "guessed": list(self.guessed),
        }

    def __str__(self) -> str:
        lengths = self.dataset.lengths
        lines = [
            self.dataset.summary(),
            f"episode lengths: mean {lengths.mean():.5g}, {lengths.min()} to {lengths.max()}",
        ]
        for action in _variety(self.dataset)[:MOST_SHOWN]:
            if "shares" in action:
                common = sorted(action["shares"].items(), key=lambda pair: -pair[1])[:MOST_SHOWN]
                text = ", ".join(f"{label} {share:.1%}" for label, share in common)
            else:
                text = "mean {mean:.5g}, std {deviation:.5g}, {lowest:.5g} to {highest:.5g}".format(**action)
            if action["distinct"] == 1:
                text += "; it never varies, so the log cannot show what another action would do"
            lines.append(f"{action['name']}: {text}")
        if self.written:
            guesses = f". It guesses {', '.join(self.guessed)}: check those lines" if self.guessed else ""
            lines.append(f"Wrote {self.written}, for --columns{guesses}")
        return "\n".join(lines)


def check_dataset(
    source: Source, columns: str | os.PathLike[str] | None = None, out: str | os.PathLike[str] | None = None
) -> DatasetCheck:
    """Read and summarize a dataset. `out` names a new columns file; for an unreadable table, it holds guesses."""
    path = None if out is None else Path(out).expanduser()
    if path and path.exists():
        raise InputError(f"{path} exists; give it as --columns, or name a new file as --out")
    try:
        dataset = read_dataset(source, columns)
    except InputError as error:
        if path:
            return _from_guesses(source, columns, path, error)
        if columns is None and "--columns" in str(error):
            raise InputError(f"{error}. --out columns.toml writes such a file to start from") from None
        raise
    if path:
        _write(path, columns_text(understood_keys(dataset, given_keys(columns, path))))
    return DatasetCheck(dataset, path)


def _from_guesses(
    source: Source, columns: str | os.PathLike[str] | None, path: Path, error: InputError
) -> DatasetCheck:
    try:
        if isinstance(source, Dataset) or not is_table(found := find_dataset(source)):
            raise error
        from all.datasets.tables.guesses import guessed_keys

        header, guesses = guessed_keys(found, read_columns(columns))
    except (InputError, OSError):
        raise error from None
    keys = {**guesses, **given_keys(columns, path)}
    _write(path, columns_text(keys, tuple(guesses), header))
    try:
        dataset = read_dataset(source, path)
    except InputError as still:
        raise InputError(f"{still}. Wrote {path} to start from: edit it, and give it as --columns") from None
    _write(path, columns_text(understood_keys(dataset, keys), tuple(guesses), header))
    return DatasetCheck(dataset, path, tuple(guesses))


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _spread(values: np.ndarray) -> dict[str, float]:
    values = values.astype(float)
    measures = {"mean": values.mean(), "deviation": values.std(), "lowest": values.min(), "highest": values.max()}
    return {name: float(value) for name, value in measures.items()}


def _variety(data: Dataset) -> list[dict[str, Any]]:
    """For each action dimension: each discrete value's frequency, or the statistics of continuous values."""
    fields, space = data.schema.actions if data.schema else (), data.action_space
    dimensions = [
        (column, isinstance(leaf, Box))
        for leaf, values in zip(leaf_spaces(space), tree_leaves(data.actions), strict=True)
        for column in values[~data.done].reshape(data.transitions, -1).T
    ]
    if len(fields) != len(dimensions) or isinstance(data.actions, dict):
        fields = (Field(""),) * len(dimensions)
    described = []
    for index, (field, (column, is_continuous)) in enumerate(zip(fields, dimensions, strict=True)):
        values, counts = np.unique(column, return_counts=True)
        entry: dict[str, Any] = {"name": field.name or f"action {index}", "distinct": len(values)}
        if is_continuous:
            described.append(entry | _spread(column))
        else:
            labels = [str(field.labels[value] if field.labels else value) for value in values]
            described.append(entry | {"shares": dict(zip(labels, (counts / len(column)).tolist(), strict=True))})
    return described
