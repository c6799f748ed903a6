"""EnvPool's pools, made to keep Gymnasium's conventions."""

import copy
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from all.core import InputError
from all.core.tree import Tree, tree_map


def with_conventional_pool(env: Any) -> Any:
    """`env` itself, unless there is a pool at its bottom. Its wrappers are the caller's, so those are then copied."""
    if not any(kind.__module__.startswith("envpool.") for kind in type(env.unwrapped).__mro__):
        return env
    if env is env.unwrapped:
        return _Pool(env)
    if not isinstance(env, VectorWrapper):
        raise InputError(
            f"{type(env).__name__} wraps a single environment; a pool needs one of gymnasium.wrappers.vector"
        )
    outer = copy.copy(env)
    outer.env = with_conventional_pool(env.env)
    return outer


class _Pool(VectorEnv):
    """A pool takes its seed only when it is built, and a partial reset gives only the chosen rows."""

    def __init__(self, pool: Any) -> None:
        if pool.is_async or pool.config["max_num_players"] > 1:
            raise InputError("a pool must have one player, and step all its copies together; leave out batch_size")
        self._pool, self.metadata, self.num_envs = pool, pool.metadata, pool.num_envs
        self.single_observation_space, self.single_action_space = pool.observation_space, pool.action_space
        self._shown: Tree = None  # the latest observations and info

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            spec, first = type(self._pool.spec), seed % (2**31 - self.num_envs)  # copy i gets first + i
            self._pool = type(self._pool)(spec(spec.gen_config(**self._pool.config | {"seed": first, "env_seed": []})))
        shown = self._pool.reset(options=options)
        if len(rows := shown[1]["env_id"]) < self.num_envs:
            shown = tree_map(lambda old, new: _with_rows(old, rows, new), self._shown, shown)
        self._shown = shown[0], dict(shown[1])
        return shown

    def step(self, actions: Any) -> Any:
        observations, *_, info = result = self._pool.step(actions)
        self._shown = observations, dict(info)  # a wrapper may add to it
        return result


def _with_rows(batch: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    batch = batch.copy()
    batch[rows] = values
    return batch
