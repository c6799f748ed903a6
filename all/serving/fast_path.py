"""`predict` for the commonest call: one vector or a batch of them, and a built-in policy that remembers nothing."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from all.drivers.learner import Learner
from all.environments.conversion import LARGEST, ActionWriter
from all.presets.bodies import BodySettings
from all.presets.run_preset import RunPreset


class FastPath:
    """The same operations as the long way, so the same bits, without the Python between them."""

    def __init__(self, preset: RunPreset, learner: Learner, writer: ActionWriter) -> None:
        space, self._writer, self._evaluator = preset.observation_space, writer, learner.for_evaluation()
        is_vector = isinstance(space, Box) and len(space.shape) == 1 and space.dtype.kind == "f"
        is_simple = isinstance(preset.action_space, (Box, Discrete)) and preset.bodies == BodySettings()
        self._shape = space.shape if is_vector and is_simple and not (preset.schema or preset.offsets) else None
        self._evaluator.rely_on_fixed_weights()

    def __call__(self, observation: Any) -> Any:
        """`None` if the long way must answer, or explain what is wrong."""
        if not (type(observation) is np.ndarray and observation.size and observation.ndim <= 2):
            return None
        if observation.shape[-1:] != self._shape or observation.dtype.kind != "f":
            return None
        if not np.vdot(observation, observation) < LARGEST**2:
            return None
        rows = np.array(observation, np.float32, order="C", ndmin=2)
        if (actions := self._evaluator.best_by_replay(torch.from_numpy(rows))) is None:
            return None
        converted = self._writer.convert(actions, len(rows))
        return converted if observation.ndim == 2 else converted[0]
