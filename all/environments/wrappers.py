"""Gymnasium wrappers that come with the library."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from all.core import InputError

_POSITIONS = {
    "CartPoleEnv": [0, 2],
    "PendulumEnv": [0, 1],
    "AcrobotEnv": [0, 1, 2, 3],
    "MountainCarEnv": [0],
    "Continuous_MountainCarEnv": [0],
}


class HideVelocity(gymnasium.ObservationWrapper):
    """Keeps only the positions of a classic-control task, so that an agent must remember them to know the speeds."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        name, space = type(env.unwrapped).__name__, env.observation_space
        if name not in _POSITIONS or not isinstance(space, Box):
            raise InputError(f"HideVelocity knows CartPole, Pendulum, Acrobot and MountainCar, but not {name}")
        self._kept = _POSITIONS[name]
        self.observation_space = Box(space.low[self._kept], space.high[self._kept])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._kept]
