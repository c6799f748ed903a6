"""Whether a caller's observation is one that the policy was trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from all.core import InputError
from all.core.padding import Padding, Unfit, mark_places
from all.core.spaces import space_tree
from all.core.tree import tree_at, tree_paths
from all.environments.text import as_flags
from all.presets.run_preset import RunPreset

NO_RANGE = "this run has no trained range: games have none, and nor do runs that began under an earlier release"


class RangeCheck:
    def __init__(self, preset: RunPreset) -> None:
        if preset.trained_range is None:
            raise InputError(NO_RANGE)
        self._schema, self._space = preset.schema, preset.policy_space
        self._leaves = list(tree_paths(space_tree(self._space)))
        self._padding, (self._low, self._high) = Padding(self._space), preset.accepted_range
        self._marks = mark_places(self._space)

    def __call__(self, observation: Any) -> np.ndarray:
        """A flag for each observation of a batch, or one with no axis."""
        is_readable: Any = True
        if self._schema and self._schema.uses_log_names(observation):
            observation, is_readable = self._schema.readable(observation)
            observation = self._schema.observation(observation)
        if (
            isinstance(self._space, Dict)
            and len(self._space) == 1
            and not self._padding.sets
            and not isinstance(observation, Mapping)
        ):
            observation = dict.fromkeys(self._space, observation)
        try:
            values = self._flat(self._padding.pad(observation, may_be_batch=True))
        except Unfit as error:
            raise InputError(str(error)) from None
        is_inside = (values >= self._low) & (values <= self._high)
        if self._padding.sets:
            is_inside |= (self._marks >= 0) & (values[..., self._marks] <= 0)
        return np.asarray((np.isfinite(values) & is_inside).all(-1) & is_readable)

    def _flat(self, observation: Any) -> np.ndarray:
        try:
            parts = []
            for path, leaf in self._leaves:
                values = np.asarray(tree_at(observation, path))
                values = (as_flags(values) if values.dtype.kind == "U" else values).astype(float)
                batch = values.shape[:1] if values.ndim > len(leaf.shape) else ()
                if values.shape != batch + leaf.shape:
                    raise ValueError
                parts.append(values.reshape(*batch, -1))
            return np.concatenate(parts, -1)
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(f"expected an observation of {self._space}, or a batch, not {observation!r:.60}") from None
