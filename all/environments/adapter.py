"""Gymnasium's vector environments, in any autoreset mode."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from all.core import InputError, StateArray
from all.core.state import Device
from all.core.tree import Tree, tree_leaves, tree_map
from all.environments.copies import Copies
from all.environments.vector import Seeds, VectorEnvironment


def GymVectorEnvironment(
    env: VectorEnv, name: str | None = None, device: Device = "cpu", **options: Any
) -> VectorEnvironment:
    """Adapt a Gymnasium vector environment. It stays the caller's to close."""
    name = name or getattr(env.spec, "id", type(env.unwrapped).__name__)
    if type(env) is SyncVectorEnv:
        # Its own loop adds nothing, and in SAME_STEP mode lets a reset overwrite the final observation.
        return Copies(name, [partial(_itself, one) for one in env.envs], borrowed=True, device=device, **options)
    return _Adapter(env, name, device=device, **options)


class _Adapter(VectorEnvironment):
    """NEXT_STEP is our own convention. The other modes leave no call free for an episode's last row, and cannot skip
    one environment, so there the ignored action is played and that environment is then reset again.
    """

    def __init__(self, env: VectorEnv, name: str, **options: Any) -> None:
        super().__init__(name, env.num_envs, env.single_observation_space, env.single_action_space, **options)
        self._env = env
        # The attribute comes first, because all vector environments share one `metadata` dictionary.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._mode = AutoresetMode(mode)
        self._ended = np.zeros(env.num_envs, bool)
        self._latest: Tree = None

    def _reset(self, seeds: Seeds) -> StateArray:
        seed = next(iter(seeds.values()))
        chosen = np.array([index in seeds for index in range(self.num_envs)])
        self._ended &= ~chosen
        if chosen.all():
            observations, info = self._env.reset(seed=seed)
        else:
            observations, info = self._env.reset(options={"reset_mask": chosen})
            for now, before in zip(tree_leaves(observations), tree_leaves(self._latest), strict=True):
                if not np.array_equal(now[~chosen], before[~chosen]):
                    raise InputError(
                        f"{self.name} ignores reset_mask, so pass a factory of single environments instead"
                    )
        self._latest = tree_map(np.copy, observations)
        never = np.zeros(self.num_envs, bool)
        return self.reader.from_batch(observations, never, never, never, _columns(info, self.num_envs))

    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        restart = self._ended.copy() if self._mode is not AutoresetMode.NEXT_STEP else np.zeros_like(self._ended)
        seeds: Seeds = dict.fromkeys(np.flatnonzero(restart).tolist())
        if restart.all():
            return self._reset(seeds)
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self._reset(seeds)
        observations, rewards, terminated, truncated, info = self._env.step(tree_map(np.copy, actions))
        self._latest, self._ended = tree_map(np.copy, observations), terminated | truncated
        columns = _columns(info, self.num_envs)
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            observations, final_columns = (
                tree_map(np.copy, observations),
                _columns(info.get("final_info", {}), self.num_envs),
            )
            for index in np.flatnonzero(self._ended).tolist():
                tree_map(partial(_assign, index), observations, info["final_obs"][index])
                for key in columns | final_columns:
                    value = final_columns[key][index] if key in final_columns else None
                    columns.setdefault(key, [None] * self.num_envs)[index] = value
        state = self.reader.from_batch(observations, rewards, terminated, truncated, columns)
        return state.with_rows(restart.tolist(), self._reset(seeds)) if seeds else state


def _columns(info: dict[str, Any], n: int) -> dict[str, list[Any]]:
    """Gymnasium's batched info as lists, with `None` where an environment gave no value."""
    columns = {}
    for key, values in info.items():
        if not key.startswith("_") and key not in ("final_obs", "final_info"):
            if isinstance(values, dict):
                inner = _columns(values, n)
                values = [{name: column[row] for name, column in inner.items()} for row in range(n)]
            if isinstance(values, (list, np.ndarray)) and len(values) == n:
                given = info.get(f"_{key}", [True] * n)
                columns[key] = [value if is_given else None for value, is_given in zip(values, given, strict=True)]
    return columns


def _assign(index: int, batch: np.ndarray, value: Any) -> None:
    batch[index] = value


def _itself(env: Any) -> Any:
    return env
