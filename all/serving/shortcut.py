"""`predict` for the commonest call: one vector, and a built-in policy that remembers nothing."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from all.approximation.capture.tape import taped
from all.core import StateArray
from all.core.imports import is_users
from all.core.random import forked_random
from all.drivers.learner import Learner
from all.environments.conversion import LARGEST, ActionWriter
from all.presets.bodies import BodySettings
from all.presets.run_preset import RunPreset


class Shortcut:
    """The same operations as the long way, so the same bits, without the Python between them."""

    def __init__(self, preset: RunPreset, learner: Learner, writer: ActionWriter) -> None:
        space, self._writer, self._play = preset.observation_space, writer, None
        is_vector = isinstance(space, Box) and len(space.shape) == 1 and space.dtype.kind == "f"
        is_ours = not (is_users(type(learner)) or preset.hyperparameters["model"]) and preset.bodies == BodySettings()
        is_simple = isinstance(preset.action_space, (Box, Discrete)) and learner.device.type == "cpu"
        if is_vector and is_ours and is_simple and not (learner.recall or preset.legend):
            self._shape = space.shape or ()
            with forked_random():
                self._play = taped(
                    lambda x: learner.exploit(StateArray({"observation": x}, (1,))), torch.zeros(1, *self._shape)
                )

    def __call__(self, observation: Any) -> Any:
        """`None` if the long way must answer, or explain what is wrong."""
        if not (self._play and type(observation) is np.ndarray and observation.shape == self._shape):
            return None
        if observation.dtype.kind != "f" or not np.vdot(observation, observation) < LARGEST**2:
            return None
        with torch.inference_mode():
            actions = self._play(torch.from_numpy(observation.astype(np.float32)[None]))
        return self._writer.convert(actions, 1)[0]
