"""What every reader returns: steps as the file holds them, and how to point at one in a message."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space

from all.core.tree import Tree, path_name

Label = str | float  # a category, or a discrete action
Spaces = tuple[Space | None, Space | None]  # of observations and of actions


@dataclass(frozen=True)
class Field:
    """One column of a log, and how its values become a model's numbers."""

    name: str  # empty for a column of an array
    labels: tuple[Any, ...] = ()  # its categories or discrete actions, as the log writes them
    offset: float = 0.0  # subtracted, where float32 could not otherwise tell its values apart

    @property
    def width(self) -> int:
        """Its entries in an observation, where categories are one-hot."""
        return len(self.labels) or 1

    @property
    def is_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)


@dataclass(frozen=True)
class Labels:
    """The file's own names for its rows and columns."""

    columns: dict[str, str | list[str]] = field(default_factory=dict)  # a list names each element of a row
    rows: np.ndarray | None = None  # each row's number, where that is not its index
    episodes: list[str] | None = None  # for a file that stores each episode apart
    lengths: np.ndarray | None = None  # and the rows of each
    files: tuple[tuple[str, int], ...] = ()  # for a folder: each file, and what was added to its rows' numbers

    def column(self, role: str, path: tuple[str | int, ...] = (), element: tuple[int, ...] = ()) -> str:
        name = self.columns.get(role, role)
        if isinstance(name, str):
            return path_name(name, path) + (str(list(element)) if element else "")
        return name[element[0]] if len(element) == 1 else ", ".join(dict.fromkeys(name))

    def row(self, index: int) -> str:
        if self.episodes is None or self.lengths is None:
            number = index if self.rows is None else self.rows[index]
            return next(
                (f"{name}, row {number - at}" for name, at in self.files[::-1] if number >= at), f"row {number}"
            )
        episode = int(np.searchsorted(np.cumsum(self.lengths), index, side="right"))
        return f"{self.episodes[episode]}, row {index - self.lengths[:episode].sum()}"


@dataclass(frozen=True)
class Log:
    """Episodes one after another. A step is an observation, the action taken there, and the reward that followed."""

    observations: Tree
    actions: Tree
    rewards: np.ndarray
    lengths: np.ndarray  # steps in each episode
    terminated: np.ndarray  # for each episode
    closed: bool = False  # whether observations and extras have one more row in each episode: its last
    successors: Tree = None  # otherwise, the observation after each step, if the file has it
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    spaces: Spaces = (None, None)  # as the file states them
    labels: Labels = field(default_factory=Labels)
    infos: dict[str, np.ndarray] = field(default_factory=dict)  # entries of each step's info
    idle: np.ndarray | None = None  # for each episode, whether its last step is only an observation
    fields: tuple[tuple[Field, ...], tuple[Field, ...]] = ((), ())  # of observations and of actions
    parts: dict[str, list[str]] = field(default_factory=dict)  # a table's names for the rest
    notes: tuple[str, ...] = ()  # what the reader did that the user should know
