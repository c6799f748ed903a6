"""A user's scripted controller, as a policy."""

import copy
import inspect
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from all.core import Agent, InputError, State
from all.core.imports import import_object
from all.core.offsets import Offsets
from all.core.padding import Padding
from all.core.random import forked_random
from all.core.saving import decode, encode
from all.core.spaces import as_chosen, choices, lowest, space_tree
from all.core.state import as_array
from all.core.tree import Tree, tree_map
from all.policies.layout import ActionLayout
from all.policies.snapshot import Snapshot

_log = logging.getLogger("all")


class RulePolicy(Agent):
    """A rule is a function, a class, or an object with `__call__` or `predict`. It gets and gives values as the
    environment does. Each episode of each environment has a new instance or copy of it, on which `reset()` is called.

    With `plain_loop`, a function that serves one environment is not copied, so whatever it keeps lasts as it would in
    the user's own loop. `exploration` is the probability of a random action instead.
    """

    def __init__(
        self, rule: object, observation_space: Space, action_space: Space, offsets: Offsets, plain_loop: bool = False
    ) -> None:
        self._rule = rule = import_object(rule)
        if not is_controller(rule):
            raise InputError(
                f"a rule must be a function, a class, or an object with __call__ or predict, not {rule!r:.60}"
            )
        self._observations, self._actions = space_tree(observation_space), space_tree(action_space)
        self._action_space, self._layout, self._offsets = action_space, ActionLayout(action_space), offsets
        self.name, self.exploration = getattr(rule, "__name__", type(rule).__name__), 0.0
        self._plain_loop, self._unpad = plain_loop, Padding(observation_space).unpad
        self._snapshot: Snapshot | None = None
        self._controllers: dict[int, Callable[[Tree], Any]] = {}  # of the running episodes, by environment
        self._shown: dict[int, list[Tree]] = {}  # what each has observed, from which its memory can be rebuilt

    def for_evaluation(self) -> "RulePolicy":
        self.cut()
        return self

    def for_trial(self) -> "RulePolicy":
        """One whose episodes leave nothing behind in the user's function."""
        twin = copy.copy(self)
        twin._plain_loop = False
        return twin

    def cut(self) -> None:
        """All running episodes were cut short, and the next row starts new ones."""
        self._controllers, self._shown = {}, {}

    def act(self, state: State) -> Tree:
        observations, rows = self._offsets.restored(tree_map(as_array, state.observation)), []
        for row, done in enumerate(state.done.tolist()):
            if done:  # this action is ignored, and a rule may not expect a last observation
                self._controllers.pop(row, None)
                self._shown.pop(row, None)
                rows.append(tree_map(_ignored_action, self._actions))
            else:
                rows.append(self._action(row, _row_of(observations, row), len(state)))
        actions = tree_map(lambda *leaves: torch.from_numpy(np.stack(leaves)), *rows)
        return self._layout.sometimes_random(actions, self.exploration, state) if self.exploration else actions

    def state_dict(self) -> dict[str, Any]:
        episodes = {row: tree_map(lambda *steps: np.stack(steps), *self._shown[row]) for row in sorted(self._shown)}
        return {"episodes": [[row, len(self._shown[row]), encode(each)] for row, each in episodes.items()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Shows each running episode to a new rule, which then remembers what the old one did."""
        self.cut()
        with forked_random():
            for row, length, observations in decode(state["episodes"]):
                for step in range(length):
                    self._action(row, _row_of(observations, step), len(state["episodes"]))

    def _action(self, row: int, observation: Tree, n_envs: int) -> Tree:
        if not self._plain_loop:
            self._shown.setdefault(row, []).append(observation)
        try:
            if row not in self._controllers:
                self._controllers[row] = self.new_controller(n_envs)
            action = self._controllers[row](self._unpad(tree_map(_as_given, self._observations, observation)))
        except Exception as error:
            raise InputError(f"the rule {self.name} raised {type(error).__name__}: {error}") from error
        if (checked := checked_action(self._actions, action)) is None:
            raise InputError(f"the rule {self.name} gave {action!r:.60}, which is not in {self._action_space}")
        return checked

    def new_controller(self, n_envs: int) -> Callable[[Tree], Any]:
        """The rule, for one episode of one of `n_envs` environments."""
        rule = self._rule
        if isinstance(rule, type):
            rule = rule()
        elif not (self._plain_loop and n_envs == 1 and (inspect.isfunction(rule) or isinstance(rule, partial))):
            rule = self._copy(n_envs)
        owner = rule.__self__ if inspect.ismethod(rule) else rule
        if callable(reset := getattr(owner, "reset", None)):
            reset()
        if inspect.ismethod(rule) and rule.__name__ == "predict":
            return _Predictor(rule, self._actions)
        # Calling a network gives its layers' outputs, and not an action.
        if not callable(rule) or (isinstance(rule, torch.nn.Module) and hasattr(rule, "predict")):
            return _Predictor(rule.predict, self._actions)
        return rule.__call__  # a network here would be taken for a part of the agent

    def _copy(self, n_envs: int) -> Any:
        if self._snapshot is None:
            self._snapshot = Snapshot(self._rule)
            if self._snapshot.uncopied and n_envs > 1:
                _log.warning(
                    "All episodes share the rule's %s, which cannot be copied. If that remembers, pass a class.",
                    ", ".join(sorted(self._snapshot.uncopied)),
                )
        return self._snapshot.copy()


def is_controller(rule: object) -> bool:
    """Whether `rule` can be asked for actions or, if it is a class, its instances."""
    if isinstance(rule, type):
        return bool({"__call__", "predict"} & set(dir(rule)))
    return callable(rule) or callable(getattr(rule, "predict", None))


class _Predictor:
    """Calls a `predict` that gives an action or, as Stable-Baselines3's does, an action and its next call's `state`."""

    def __init__(self, predict: Callable[..., Any], actions: Tree) -> None:
        self._predict, self._actions = predict, actions
        parameters = dict(list(inspect.signature(predict).parameters.items())[1:])
        self._options: dict[str, Any] = {"state": None} if "state" in parameters else {}
        if "deterministic" in parameters and parameters["deterministic"].default is False:
            self._options["deterministic"] = True

    def __call__(self, observation: Tree) -> Any:
        answer = self._predict(observation, **self._options)
        if isinstance(answer, tuple) and len(answer) == 2 and checked_action(self._actions, answer) is None:
            answer, state = answer
            if "state" in self._options:
                self._options["state"] = state
        return answer


def _row_of(batch: Tree, row: int) -> Tree:
    return tree_map(lambda values: np.array(values[row]), batch)


def _ignored_action(space: Space) -> np.ndarray:
    return np.zeros(space.shape or (), np.float32 if isinstance(space, Box) else np.int64)


def _as_given(space: Space, value: np.ndarray) -> np.ndarray | int:
    if isinstance(space, Discrete):
        return int(value)
    return value.astype(np.float64 if value.dtype == np.float64 else space.dtype)


def checked_action(spaces: Tree, action: object) -> Tree | None:
    """As agents give actions, or `None` if it is not one."""
    try:
        return tree_map(_checked_leaf, spaces, action)
    except (TypeError, ValueError, KeyError, IndexError):
        return None


def _checked_leaf(space: Any, action: object) -> np.ndarray:
    values = np.asarray(action, float).reshape(space.shape)
    if isinstance(space, Box):
        if not np.isfinite(values).all():
            raise ValueError
        return as_chosen(space, values.clip(space.low, space.high))
    numbers = values - lowest(space)
    if not all(x.is_integer() and 0 <= x < n for x, n in zip(numbers.ravel().tolist(), choices(space), strict=True)):
        raise ValueError
    return np.asarray(numbers, np.int64)
