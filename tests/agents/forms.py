"""Every registered agent, so that a new one is covered by being added."""

import gymnasium
import numpy as np
import pytest

from all.core.tree import tree_map
from all.datasets import Dataset
from all.presets.registry import RECIPES


def is_replay(name):
    return "replay" in RECIPES[name].sections


def is_offline(name):
    return RECIPES[name].offline


def forms(kinds=("discrete", "continuous"), distinct=False):
    """Each agent with each of these kinds of action. With `distinct`, an agent class comes only once for each name."""
    for name, recipe in RECIPES.items():
        if name == "mappo":  # it is ppo, and needs a game
            continue
        classes = {kind: recipe.forms[kind] for kind in kinds if kind in recipe.forms}
        for kind, agent in classes.items():
            if not distinct or kind == next(first for first in classes if classes[first] is agent):
                yield pytest.param(name, kind, id=f"{name}-{kind}")


def small(name):
    """Settings under which a few dozen steps reach every part of an agent."""
    if not is_replay(name):
        rollout = {} if name in ("vac", "vqn", "vsarsa") else {"n_steps": 8}
        rollout |= {"epochs": 2, "minibatches": 2} if name in ("ppo", "mappo", "pqn") else {}
        return {"hidden": [8], "n_envs": 1 if name == "vpg" else 2, **rollout}
    settings = {
        "hidden": [8],
        "replay_start_size": 10,
        "minibatch_size": 8,
        "update_frequency": 4,
        "replay_buffer_size": 50,
    }
    targets = {"target_update_frequency": 12} if "dqn" in RECIPES[name].sections else {}
    if name in ("bcq", "cql", "crr"):
        targets = {"target_update_frequency": 3}
    return {**settings, **targets, "n_quantiles": 4, "n_atoms": 5}


def logged(env, steps, policy=None):
    """A dataset of `policy`, a function of the observation, or else of random legal actions."""
    env = gymnasium.make(env) if isinstance(env, str) else env
    env.action_space.seed(0)
    rows, (observation, info) = [], env.reset(seed=0)
    for _ in range(steps):
        mask = {"mask": info["action_mask"]} if "action_mask" in info else {}
        action = policy(observation) if policy else env.action_space.sample(**mask)
        following, reward, terminated, truncated, next_info = env.step(action)
        row = {"observations": observation, "actions": action, "rewards": reward, "next_observations": following}
        extras = {name: info[name] for name in ("lives", "action_mask") if name in info}
        rows.append({**row, "terminals": terminated, "timeouts": truncated, **extras})
        observation, info = env.reset() if terminated or truncated else (following, next_info)
    columns = tree_map(lambda *leaves: np.array(leaves), *rows)
    return Dataset.from_arrays(**columns, observation_space=env.observation_space, action_space=env.action_space)
