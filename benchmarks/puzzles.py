"""Small tasks with a goal, a limit or useless columns, whose best scores are known."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class BitFlip(gymnasium.Env):
    """Flip one bit a step until all match the goal (arXiv 1707.01495, section 3.1)."""

    def __init__(self, bits: int = 12) -> None:
        self.bits, self.action_space = bits, Discrete(bits)
        self.observation_space = Dict(
            dict.fromkeys(("observation", "achieved_goal", "desired_goal"), MultiBinary(bits))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        (self.state, self.goal), self.time = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8), 0
        return self._observation(), {}

    def step(self, action: Any) -> Any:
        self.state[action] ^= 1
        self.time += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self._observation(), reward, reward == 0, self.time >= self.bits, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def _observation(self) -> dict[str, Any]:
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}


class Furnace(gymnasium.Env):
    """For 20 steps, a power a earns price·a and makes unit·a² of heat. The price is 1 or 2, at random.

    Under a limit of 5·unit, the best power is price / √10, which earns 50 / √10.
    """

    observation_space, action_space = Box(1, 2, (1,)), Box(0, 1, (1,))
    BEST = 50 / 10**0.5

    def __init__(self, unit: float = 1.0) -> None:
        self.unit = unit

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.prices = self.np_random.permutation([1.0, 2.0] * 10).tolist()
        return np.array(self.prices[-1:], np.float32), {}

    def step(self, action: Any) -> Any:
        power, price = float(action[0]), self.prices.pop()
        observation = np.array(self.prices[-1:] or [1], np.float32)
        return observation, price * power, False, not self.prices, {"heat": self.unit * power**2}


class SpeedLimit(gymnasium.Wrapper):
    """Safety-Gymnasium's cost for Hopper: 1 for each step faster than 0.7402."""

    def step(self, action: Any) -> Any:
        *rest, info = super().step(action)
        return *rest, {**info, "speeding": float(info["x_velocity"] > 0.7402)}


class NoiseColumns(gymnasium.ObservationWrapper):
    """60 more sensors, which say nothing."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = Box(-np.inf, np.inf, (env.observation_space.shape[0] + 60,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.append(observation, self.np_random.normal(size=60)).astype(np.float32)


class PlainActions(gymnasium.ActionWrapper):
    """For peers, which expect continuous actions within ±1, and take no Dict or Tuple of them."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.flat = gymnasium.spaces.flatten_space(env.action_space)
        if not isinstance(env.action_space, (gymnasium.spaces.Discrete, gymnasium.spaces.MultiDiscrete)):
            self.action_space = gymnasium.spaces.Box(-1, 1, self.flat.shape)

    def action(self, action: Any) -> Any:
        if self.action_space is self.env.action_space:
            return action
        values = self.flat.low + (action + 1) / 2 * (self.flat.high - self.flat.low)
        return self._from(self.env.action_space, list(values))

    def _from(self, space: Any, values: list[float]) -> Any:
        """A choice is the greatest of its numbers."""
        if isinstance(space, gymnasium.spaces.Dict):
            return {key: self._from(each, values) for key, each in space.items()}
        if isinstance(space, gymnasium.spaces.Tuple):
            return tuple(self._from(each, values) for each in space)
        if isinstance(space, gymnasium.spaces.MultiDiscrete):
            return np.array([self._from(each, values) for each in space])
        own = np.array([values.pop(0) for _ in range(gymnasium.spaces.flatdim(space))])
        if isinstance(space, gymnasium.spaces.Discrete):
            return int(space.start + own.argmax())
        return own.reshape(space.shape).astype(space.dtype)
