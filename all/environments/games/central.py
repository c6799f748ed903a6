"""A parallel game whose players' observations also hold the whole game's state, for a central critic."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo.utils.wrappers import BaseParallelWrapper

from all.core import InputError
from all.environments.settings import STATE


class WithState(BaseParallelWrapper):
    """The state is the game's `state()` or else all players' observations, with 0 for those who are out."""

    def __init__(self, game: Any) -> None:
        super().__init__(game)
        self._spaces = {name: game.observation_space(name) for name in game.possible_agents}
        if any(isinstance(space, spaces.Dict) and STATE in space.keys() for space in self._spaces.values()):  # noqa: SIM118
            raise InputError(f"its observations have a {STATE!r} already; ppo --critic-only {STATE} hides it")
        self._has_state = isinstance(getattr(game, "state_space", None), Space)
        parts = [game.state_space] if self._has_state else self._spaces.values()
        self._state_space = spaces.Box(-np.inf, np.inf, (sum(map(spaces.flatdim, parts)),))

    def observation_space(self, name: Any) -> Space:
        own = self._spaces[name]
        return spaces.Dict(
            {**(own.spaces if isinstance(own, spaces.Dict) else {"observation": own}), STATE: self._state_space}
        )

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._with_state(observations), infos

    def step(self, actions: Any) -> Any:
        observations, *rest = self.env.step(actions)
        return self._with_state(observations), *rest

    def _with_state(self, observations: dict[Any, Any]) -> dict[Any, Any]:
        state = self._state(observations).astype(np.float32)
        return {
            name: {**(own if isinstance(self._spaces[name], spaces.Dict) else {"observation": own}), STATE: state}
            for name, own in observations.items()
            if name in self._spaces
        }

    def _state(self, observations: dict[Any, Any]) -> np.ndarray:
        if self._has_state:
            return np.asarray(spaces.flatten(self.env.state_space, self.env.state()))
        return np.concatenate(
            [
                spaces.flatten(space, observations[name]) if name in observations else np.zeros(spaces.flatdim(space))
                for name, space in self._spaces.items()
            ]
        )
