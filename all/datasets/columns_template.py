"""A columns file to start from."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from all.core.toml import read_toml
from all.datasets.columns import ROLES, read_columns
from all.datasets.dataset import Dataset
from all.datasets.names import NAMES, plain

# For each key that the file lacks, a line to take the `#` off.
OFFERED = {
    "observation": '["NAME", "NAME"]',
    "action": '"NAME"',
    "reward": '"NAME"  # or "file.py:function", which gets the table and gives a number for each row',
    "episode": '["machine", "day"]  # the columns that together tell episodes apart',
    "time": '"NAME"  # rows go in its order, and a gap ends an episode',
    "terminated": '"NAME"  # a flag: the episode reached a terminal state',
    "truncated": '"NAME"  # a flag: the episode was cut short, as by a time limit',
    "missing": '"hold"  # keep the last reading where one is missing; "cut" ends the episode there',
    "ignore": '["NAME"]  # columns to leave out',
}


def given_keys(columns: str | os.PathLike[str] | None, out: Path) -> dict[str, Any]:
    """What the user's own file says, for a copy at `out`."""
    if columns is None:
        return {}
    content = {plain(key): value for key, value in read_toml(Path(columns).expanduser()).items()}
    keys = {NAMES[ROLES[key]][0] if key in ROLES else key: value for key, value in content.items()}
    if reward := read_columns(columns).reward:
        folder = out.resolve().parent
        file = reward[0].relative_to(folder) if reward[0].is_relative_to(folder) else reward[0]
        keys["reward"] = f"{file.as_posix()}:{reward[1]}"
    return keys


def understood_keys(dataset: Dataset, given: Mapping[str, Any]) -> dict[str, Any]:
    """With what was inferred spelled out, so that it can be changed, and holds for the next log too."""
    schema, space, keys = dataset.schema, dataset.action_space, dict[str, Any]()
    assert schema is not None
    if any(each.name for each in schema.observations):
        keys["observation"] = [each.name for each in schema.observations]
        keys["action"] = [each.name for each in schema.actions]
        labelled = schema.observations + schema.actions if len(schema.actions) > 1 else schema.observations
        if categories := {each.name: list(each.labels) for each in labelled if each.labels}:
            keys["categories"] = categories
    if "actions" in dataset.inferred and not given.keys() & {"action_choices", "categories"}:
        if isinstance(space, Box):
            keys["action_low"], keys["action_high"] = (_shortest(bound) for bound in (space.low, space.high))
        elif isinstance(space, Discrete) and 1 < space.n <= 100:
            labels = schema.actions[0].labels if schema.actions else ()
            keys["action_choices"] = list(labels or range(space.start, space.start + space.n))
    return {**keys, **given}


def columns_text(keys: Mapping[str, Any], guessed: Sequence[str] = (), header: Sequence[str] = ()) -> str:
    lines = ["# What the dataset's columns hold. Give this file as --columns."]
    if header:
        lines.append(f"# Its columns: {_toml(list(header))}")
    for key in dict.fromkeys([*filter(keys.__contains__, OFFERED), *keys]):
        line = f"{key} = {_toml(keys[key])}"
        lines.append(f"{line}  # a guess" if key in guessed else line)
    lines += ["", *(f"# {key} = {example}" for key, example in OFFERED.items() if key not in keys)]
    return "\n".join(lines) + "\n"


def _shortest(bound: np.ndarray) -> float | list[float]:
    """The fewest digits that give the same float32."""
    return bound.astype(str).astype(float).tolist() if bound.size > 1 else float(str(bound.flat[0]))


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # TOML escapes one character more
