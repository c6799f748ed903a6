"""Atari games. ALE's C++ does no-ops, FIRE, repeat, pooling and resizing; bodies do lives, clipping and stacking."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from all.core import StateArray
from all.core.threads import usable_cores
from all.core.tree import Tree
from all.environments.vector import Seeds, VectorEnvironment

FRAMES_PER_STEP = 4
# Seeding a game reloads it, which takes 0.2 s, so it is done rarely. Resuming replays about this many calls.
RESEED_EVERY = 10_000


def emulators(game: str, n: int, frame_size: int = 84, **options: Any) -> Any:
    """ALE's vector environment. Its `episodic_life` would restart the whole game at each lost life."""
    from ale_py.vector_env import AtariVectorEnv

    _silence()
    ours = {"stack_num": 1, "reward_clipping": False, "episodic_life": False, "life_loss_info": False}
    sizes = {"img_height": frame_size, "img_width": frame_size, "num_threads": _threads_for(n)}
    return AtariVectorEnv(game, n, **{**sizes, **options}, **ours)


def raw_game(game: str, **options: Any) -> gymnasium.Env:
    """One game, frame by frame, in colour."""
    from ale_py.env import AtariEnv

    _silence()
    return AtariEnv(game, **options, frameskip=1)


class AtariGames(VectorEnvironment):
    """Copies of one game, on ALE's own threads."""

    can_seed_each = True
    reseed_every = RESEED_EVERY

    def __init__(self, name: str, games: Any, **options: Any) -> None:
        super().__init__(name, games.num_envs, games.single_observation_space, games.single_action_space, **options)
        self._games = games
        self.background_threads = _threads_for(games.num_envs)
        self._never = np.zeros(games.num_envs, bool)

    def _reset(self, seeds: Seeds) -> StateArray:
        chosen = np.array([index in seeds for index in range(self.num_envs)])
        numbers = np.array([-1 if seeds[index] is None else seeds[index] for index in sorted(seeds)])
        frames, info = self._games.reset(seed=numbers, options=None if chosen.all() else {"reset_mask": chosen})
        return self.reader.from_batch(frames, self._never, self._never, self._never, {"lives": info["lives"].tolist()})

    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        return self._start(actions, held, {})()

    def _start(self, actions: Tree, held: list[bool], seeds: Seeds) -> Callable[[], StateArray]:
        if seeds:
            return super()._start(actions, held, seeds)
        self._games.send(actions)
        return self._receive

    def _receive(self) -> StateArray:
        frames, rewards, terminated, truncated, info = self._games.recv()
        return self.reader.from_batch(frames, rewards, terminated, truncated, {"lives": info["lives"].tolist()})


class AtariGame(gymnasium.Env):
    """One preprocessed game as a plain environment, for wrappers and worker processes."""

    def __init__(self, game: str, **options: Any) -> None:
        self._games = emulators(game, 1, **options)
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        frames, info = self._games.reset(seed=seed)
        return frames[0], {"lives": int(info["lives"][0])}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = np.array([action])
        if not self.action_space.contains(actions[0]):  # ALE would hang
            raise ValueError(f"action {action} is outside {self.action_space}")
        frames, rewards, terminated, truncated, info = self._games.step(actions)
        return frames[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), {"lives": int(info["lives"][0])}


def _threads_for(games: int) -> int:
    return min(games, usable_cores())


def _silence() -> None:
    from ale_py import ALEInterface, LoggerMode

    ALEInterface.setLoggerMode(LoggerMode.Error)
