"""Small simulators that are seen through a camera, in which few pixels change. A perfect policy scores 1."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Catch(gymnasium.Env):
    """A ball falls towards a paddle, which is in the image's last rows."""

    observation_space, action_space = Box(0, 255, (1, 24, 24), np.uint8), Discrete(3)

    def image(self) -> np.ndarray:
        cells = np.zeros((12, 12), np.uint8)
        cells[self.row, self.column], cells[11, self.paddle] = 255, 128
        return cells.repeat(2, 0).repeat(2, 1)[None]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(12)), 6
        return self.image(), {}

    def step(self, action: int) -> tuple:
        self.row, self.paddle = self.row + 1, min(11, max(0, self.paddle + int(action) - 1))
        has_landed = self.row == 11
        return self.image(), float(has_landed and self.paddle == self.column), has_landed, False, {}


class Forage(gymnasium.Env):
    """A robot has 20 steps to reach its food on a grey floor. The camera is noisy."""

    observation_space, action_space = Box(0, 255, (40, 40, 3), np.uint8), Discrete(4)
    MOVES = (0, 1), (1, 0), (0, -1), (-1, 0)

    def image(self) -> np.ndarray:
        cells = np.full((8, 8, 3), 150, np.uint8)
        cells[tuple(self.food)], cells[tuple(self.robot)] = (90, 200, 90), (200, 80, 80)
        return cells.repeat(5, 0).repeat(5, 1) + self.np_random.integers(0, 8, (40, 40, 1), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.robot, self.food = np.transpose(np.divmod(self.np_random.choice(64, 2, replace=False), 8))
        self.steps = 0
        return self.image(), {}

    def step(self, action: int) -> tuple:
        self.robot, self.steps = np.clip(self.robot + self.MOVES[action], 0, 7), self.steps + 1
        has_eaten = bool((self.robot == self.food).all())
        return self.image(), float(has_eaten), has_eaten, self.steps >= 20, {}


PIXELS = {kind.__name__: kind for kind in (Catch, Forage)}
