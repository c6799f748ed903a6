"""A user's function from one observation to one action, as a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from all.core import Agent, InputError, State
from all.core.imports import import_object
from all.core.offsets import Offsets
from all.core.spaces import as_chosen, choices, lowest, space_tree
from all.core.state import as_array
from all.core.tree import Tree, tree_map
from all.policies.layout import ActionLayout


class RulePolicy(Agent):
    """It gets and gives values as the environment does. `exploration` is the probability of a random action instead."""

    def __init__(self, rule: Any, observation_space: Space, action_space: Space, offsets: Offsets) -> None:
        self._rule: Callable[[Any], Any] = import_object(rule)
        if not callable(self._rule) or isinstance(self._rule, type):
            raise InputError(f"a rule must be a function from an observation to an action, not {self._rule!r:.60}")
        self._observations, self._actions = space_tree(observation_space), space_tree(action_space)
        self._action_space, self._layout, self._offsets = action_space, ActionLayout(action_space), offsets
        self.name, self.exploration = getattr(self._rule, "__name__", "rule"), 0.0

    def for_evaluation(self) -> "RulePolicy":
        return self

    def act(self, state: State) -> Tree:
        observations = self._offsets.restored(tree_map(as_array, state.observation))
        rows = [self._action(observations, row, done) for row, done in enumerate(state.done.tolist())]
        actions = tree_map(lambda *leaves: torch.from_numpy(np.stack(leaves)), *rows)
        return self._layout.sometimes_random(actions, self.exploration, state) if self.exploration else actions

    def _action(self, observations: Tree, row: int, done: bool) -> Tree:
        if done:  # this action is ignored, and a rule may not expect a last observation
            return tree_map(
                lambda leaf: np.zeros(leaf.shape, np.float32 if isinstance(leaf, Box) else np.int64), self._actions
            )
        observation = tree_map(lambda leaf, values: _as_given(leaf, values[row]), self._observations, observations)
        try:
            action = self._rule(observation)
        except Exception as error:
            raise InputError(f"the rule {self.name} raised {type(error).__name__}: {error}") from error
        try:
            return tree_map(_checked, self._actions, action)
        except (TypeError, ValueError, KeyError, IndexError):
            raise InputError(
                f"the rule {self.name} gave {action!r:.60}, which is not in {self._action_space}"
            ) from None


def _as_given(space: Any, value: np.ndarray) -> Any:
    if isinstance(space, Discrete):
        return int(value)
    return value.astype(np.float64 if value.dtype == np.float64 else space.dtype)


def _checked(space: Any, action: Any) -> np.ndarray:
    values = np.asarray(action, float).reshape(space.shape)
    numbers = (values - lowest(space)).ravel()
    is_choice = not choices(space) or np.all((numbers >= 0) & (numbers % 1 == 0) & (numbers < choices(space)))
    if not (np.isfinite(values).all() and is_choice):
        raise ValueError
    return as_chosen(space, np.clip(values, space.low, space.high) if isinstance(space, Box) else values)
