"""Every registered agent, so that a new one is covered by being added."""

import pytest

from all.presets.registry import RECIPES


def is_replay(name):
    return "replay" in RECIPES[name].sections


def forms(kinds=("discrete", "continuous"), distinct=False):
    """Each agent with each of these kinds of action. With `distinct`, an agent class comes only once for each name."""
    for name, recipe in RECIPES.items():
        classes = {kind: recipe.forms[kind] for kind in kinds if kind in recipe.forms}
        for kind, agent in classes.items():
            if not distinct or kind == next(first for first in classes if classes[first] is agent):
                yield pytest.param(name, kind, id=f"{name}-{kind}")


def small(name):
    """Settings under which a few dozen steps reach every part of an agent."""
    if not is_replay(name):
        rollout = {} if "n_steps" in RECIPES[name].numbers else {"n_steps": 8}
        return {"hidden": [8], "n_envs": 1 if name == "vpg" else 2, **rollout}
    settings = {
        "hidden": [8],
        "replay_start_size": 10,
        "minibatch_size": 8,
        "update_frequency": 4,
        "replay_buffer_size": 50,
    }
    targets = {"target_update_frequency": 12} if "dqn" in RECIPES[name].sections else {}
    return {**settings, **targets, "n_quantiles": 4, "n_atoms": 5}
