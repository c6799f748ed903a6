"""The fields that an agent wants from its environment's `info`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.core import InputError, State
from all.core.state import STANDARD_FIELDS, info_values


class InfoFields:
    """Each of `wanted` names numbers, or maps names to the values, of any shape, that stand in where they lack.

    `unseen` are those that have yet to come. The `optional` ones need never come.
    """

    def __init__(self, wanted: Iterable[Collection[str]], optional: Iterable[Mapping[str, Any]] = ()) -> None:
        defaults = {key: value for each in optional for key, value in each.items()}
        self.unseen: set[str] = set()
        self.required: set[str] = set()  # those with no value of their own, which must come before the first update
        self._others: set[str] = set()  # that came meanwhile
        for keys in wanted:
            if not isinstance(keys, Mapping):
                keys = dict.fromkeys([keys] if isinstance(keys, str) else keys, 0.0)
                self.required |= keys.keys()
            defaults |= keys
            self.unseen |= keys.keys()
        if taken := defaults.keys() & {*STANDARD_FIELDS, "action_mask", "past", "hidden"}:
            raise InputError(f"info_keys cannot hold {', '.join(sorted(taken))}: a state uses that name itself")
        self.defaults = {key: np.asarray(value, np.float32) for key, value in defaults.items()}

    def read(self, states: State, fill: bool = True) -> dict[str, Tensor]:
        """As float tensors. Without `fill`, a key that no row has is left out."""
        if not self.defaults:
            return {}
        if self.unseen:
            self._others |= states.keys() - set(STANDARD_FIELDS)
        return {key: self._column(key, states) for key in self.defaults if fill or key in states}

    def logged(self, columns: Mapping[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
        """The same of a dataset's columns."""
        self.unseen -= columns.keys()
        self._others |= columns.keys()
        self.require_seen("the dataset")
        fields = {}
        for key, default in self.defaults.items():
            column = columns.get(key, np.broadcast_to(default, (rows, *default.shape)))
            if column.size != rows * default.size:
                raise InputError(f"the dataset's {key!r} has the shape {column.shape[1:]}, not {default.shape}")
            fields[key] = column.reshape(rows, *default.shape).astype(np.float32)
        return fields

    def require_seen(self, source: str = "the environment's info") -> None:
        if missing := self.unseen & self.required:
            key, others = min(missing), ", ".join(sorted(self._others)) or "nothing"
            raise InputError(
                f"{source} has given no {key!r}, only {others}; if it is rare, declare info_keys = {{{key!r}: 0.0}}"
            )

    def _column(self, key: str, states: State) -> Tensor:
        default, column = self.defaults[key], info_values(states, key)
        if column is not None:
            self.unseen.discard(key)
        values: Any = [None] * len(states) if column is None else column
        try:
            if not {float, np.float32, np.float64}.issuperset(map(type, values)):
                values = [default if value is None else np.asarray(value) for value in values]
            rows = np.array(values, np.float32)
            return torch.from_numpy(rows.reshape(len(states), *default.shape))
        except (TypeError, ValueError):
            raise InputError(
                f"info[{key!r}] must be numbers of shape {default.shape}, not {column[0]!r:.60}; "
                f"for another shape, declare a value that has it: info_keys = {{{key!r}: [0.0, 0.0]}}"
            ) from None
