"""`predict` for the commonest call: an array of floats or a batch, and a built-in policy that remembers nothing."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from all.drivers.evaluator import Evaluator
from all.environments.conversion import LARGEST, ActionWriter
from all.presets.bodies import BodySettings
from all.presets.run_preset import RunPreset


class FastPath:
    """The same operations as the long way, so the same bits, without the Python between them."""

    def __init__(self, preset: RunPreset, evaluator: Evaluator, writer: ActionWriter) -> None:
        space, self._writer, self._evaluator = preset.observation_space, writer, evaluator
        is_floats = isinstance(space, Box) and space.dtype.kind == "f"
        is_simple = isinstance(preset.action_space, (Box, Discrete)) and preset.bodies == BodySettings()
        self._shape = space.shape if is_floats and is_simple and not (preset.schema or preset.offsets) else None

    def __call__(self, observation: Any) -> Any:
        """`None` if the long way must answer, or explain what is wrong."""
        if not (self._shape and type(observation) is np.ndarray and observation.size and observation.dtype.kind == "f"):
            return None
        is_batch = observation.shape != self._shape
        if is_batch and observation.shape[1:] != self._shape:
            return None
        if not np.vdot(observation, observation) < LARGEST**2:
            return None
        rows = np.array(observation, np.float32, order="C", ndmin=1 + len(self._shape))
        if (actions := self._evaluator.best_by_replay({"observation": torch.from_numpy(rows)})) is None:
            return None
        converted = self._writer.convert(actions, len(rows))
        return converted if is_batch else converted[0]
