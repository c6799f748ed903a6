"""PettingZoo's Atari games, with the frames that agents get from single-player ones."""

from pathlib import Path
from typing import Any

import ale_py
import cv2
import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from all.core import InputError
from all.environments.atari import FRAMES_PER_STEP

MOST_NOOPS = 30
MARKED_ROWS = 2


class AtariFrames(ParallelEnv):
    """A step is four frames, the last two pooled into one grey image. A game starts with 0 to 29 no-op frames.

    All players see one screen, so its top rows are replaced by a bar whose place tells each player which it is.
    """

    def __init__(self, create: Any, frame_size: int, sticky_actions: float, **options: Any) -> None:
        if "obs_type" in options:
            raise InputError("obs_type cannot be set: Atari games give grey frames, of --frame-size")
        roms = {"auto_rom_install_path": str(Path(ale_py.__file__).parent)}
        # Unwrapped, since PettingZoo converts to turns and back, and so copies each frame for each player.
        self._game = create(**{**roms, **options}, obs_type="grayscale_image").unwrapped
        self.possible_agents = self._game.possible_agents
        self.metadata = {**self._game.metadata, "render_fps": 60 / FRAMES_PER_STEP}
        self._size, self._sticky_actions = frame_size, sticky_actions
        self._space = Box(0, 255, (1, frame_size, frame_size), np.uint8)

    def observation_space(self, agent: str) -> Box:
        return self._space

    def action_space(self, agent: str) -> Any:
        return self._game.action_space(agent)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self._random, self._pressed = np.random.default_rng(seed), dict.fromkeys(self.possible_agents, 0)
        screens, infos = self._game.reset(seed=seed)
        for _ in range(self._random.integers(MOST_NOOPS)):
            screens = self._game.step(self._pressed)[0] or screens
        self.agents = list(self._game.agents)
        return self._observations([next(iter(screens.values()))], self.agents), infos

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        rewards, terminations, screens = dict.fromkeys(actions, 0.0), dict.fromkeys(actions, False), []
        for _ in range(FRAMES_PER_STEP):
            for name, action in actions.items():
                if self._random.random() >= self._sticky_actions:
                    self._pressed[name] = action
            seen, earned, ended, truncations, infos = self._game.step(self._pressed)
            screens.append(next(iter(seen.values())))
            terminations |= ended
            for name, reward in earned.items():
                rewards[name] += float(reward)
            self.agents = [name for name in self._game.agents if not truncations[name]]
            if not self.agents:
                break
        return self._observations(screens[-2:], list(actions)), rewards, terminations, truncations, infos

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        self._game.close()

    def _observations(self, screens: list[np.ndarray], names: list[str]) -> dict[str, np.ndarray]:
        pooled = np.maximum(screens[0], screens[-1])
        frame = cv2.resize(pooled, (self._size, self._size), interpolation=cv2.INTER_AREA)
        owners = np.arange(self._size) * len(self.possible_agents) // self._size
        observations = {}
        for name in names:
            frame[:MARKED_ROWS] = 255 * (owners == self.possible_agents.index(name))
            observations[name] = frame[None].copy()
        return observations
