"""Finds wrappers that learn, such as running normalizers, by what they do and not by their names.

Each wrapper is tried alone, over a stand-in for the simulator. One that learns shows an episode differently after
ordinary episodes than after extreme ones. Noise, schedules and frame stacks do not.
"""

import copy
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from all.core import InputError
from all.core.random import forked_random
from all.core.spaces import space_tree
from all.core.state import as_array
from all.core.tree import Tree, tree_leaves, tree_map
from all.environments.habits import unequal, values_in
from all.environments.names import batched_attribute, is_batched

AnyEnv = gymnasium.Env | VectorEnv
Episode = list[tuple[Tree, Any]]  # observations and rewards
STEPS, REPEATS = 4, 8  # of an episode, and of the one that is compared
MOST_EPISODES, SECONDS = 300, 0.5  # that come before it; some normalizers wait for a thousand steps
HARM = {
    "observations": "evaluation, predict and exports would not see what training saw",
    "rewards": "scores would not be in the task's own units",
}


def require_fixed_wrappers(env: AnyEnv, name: str) -> None:
    layers = list(_layers(env, set()))
    for layer in layers:
        if isinstance(vars(layer).get("env"), AnyEnv) and (learned := _learned_by(layer, layers)):
            raise InputError(
                f"the {learned} of {type(layer).__name__}, a wrapper of {name}, depend on those of earlier episodes, "
                f"so {HARM[learned]}. Remove it: agents standardize observations and rewards themselves, and the "
                "policy keeps their statistics. Or give it fixed constants, or have its reset() forget the past"
            )


def _layers(env: AnyEnv, seen: set[int]) -> Iterator[Any]:
    """Innermost first, whatever attribute holds them. Of a list of copies, the first stands for all."""
    seen.add(id(env))
    for value in vars(env).values():
        inner = value[0] if isinstance(value, list) and value else value
        if isinstance(inner, AnyEnv) and id(inner) not in seen:
            yield from _layers(inner, seen)
    yield env


def _learned_by(layer: Any, layers: list[Any]) -> str | None:
    for convert in (copy.copy, torch.tensor):
        # A wrapper may need more of a simulator than the stand-in has. That says nothing against it.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            return _compare_pasts(layer, layers, convert)
    return None


def _compare_pasts(layer: Any, layers: list[Any], convert: Callable[[Any], Any]) -> str | None:
    ordinary, extreme = (_episode(layer.env, scale) for scale in (1, 1_000))
    actions = copy.deepcopy(layer.action_space)
    actions.seed(0)
    action = tree_map(convert, actions.sample())

    def play(episode: Episode, steps: int = STEPS) -> Episode:
        layer.env.episode, layer.env.calls = episode, 0
        rows = [(copy.deepcopy(layer.reset()[0]), episode[0][1])]
        for _ in range(steps):
            observation, reward, terminated, truncated, _ = layer.step(action)
            rows.append(copy.deepcopy((observation, reward)))
            if as_array(terminated).any() or as_array(truncated).any():
                break
        return rows

    def kept() -> dict[str, Any]:
        """Counters aside, which hold nothing of what was observed."""
        own = vars(layer).items()
        return values_in({name: value for name, value in own if name != "env" and type(value) is not int})

    def kept_after(first: Tree) -> dict[str, Any]:
        """What the wrapper holds after two episodes, the earlier of which showed `first` at its first step."""
        with _over_a_stand_in(layer, layers, convert):
            play([ordinary[0], (first, ordinary[1][1]), *ordinary[2:]], STEPS - 1)
            play(ordinary, STEPS - 1)
            return kept()

    def remembers() -> bool:
        usual, again, startled = (kept_after(episode[1][0]) for episode in (ordinary, ordinary, extreme))
        return bool(unequal(again, startled) - unequal(usual, again))

    # Most wrappers only watch. They may write files or take time, so they are left after part of one episode.
    with _over_a_stand_in(layer, layers, convert):
        at_first, began = kept(), time.perf_counter()
        shown = play(ordinary, STEPS - 1)
        count = min(MOST_EPISODES, 1 + int(SECONDS / (time.perf_counter() - began + 1e-9)))
        has_state = at_first != kept()
    is_transform = hasattr(layer, "observation") or hasattr(layer, "reward")
    only_watches = not is_transform and np.array_equal(_numbers(shown), _numbers(ordinary[:STEPS]))
    if only_watches and not (has_state and remembers()):
        return None
    results = []
    for past in (ordinary, ordinary, extreme):
        with _over_a_stand_in(layer, layers, convert):
            for _ in range(count):
                play(past)
            results.append([play(ordinary) for _ in range(REPEATS)])
    for column, name in enumerate(HARM):
        first, second, third = (
            np.array([_numbers([row[column] for row in rows]) for rows in repeats]) for repeats in results
        )
        noise, change = np.abs(second - first).max(), np.abs(third - second).max(1).min()
        if not change <= 4 * noise + 1e-6 * np.abs(second).max() and np.isfinite(noise):
            return name
    return None


def _episode(env: AnyEnv, scale: float) -> Episode:
    """With a `scale` of 1, it keeps within the space's bounds."""
    random, space = np.random.default_rng(0), copy.deepcopy(env.observation_space)
    space.seed(0)

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, Box):
            return leaf.sample()
        values = np.clip(random.normal(size=leaf.shape), leaf.low, leaf.high)
        if scale > 1:
            values = scale * (1 + np.abs(values))
        return np.asarray(values if leaf.dtype.kind == "f" else np.clip(values, leaf.low, leaf.high), leaf.dtype)

    size = batched_attribute(env, "num_envs") if is_batched(env) else None
    return [(tree_map(value, space_tree(space)), scale * random.normal(size=size)) for _ in range(1 + STEPS)]


def _numbers(rows: list[Any]) -> np.ndarray:
    leaves = map(as_array, tree_leaves(tuple(rows)))
    return np.concatenate([leaf.ravel() for leaf in leaves if leaf.dtype.kind in "biuf"]).astype(float)


@contextmanager
def _over_a_stand_in(layer: Any, layers: list[Any], convert: Callable[[Any], Any]) -> Iterator[None]:
    """The wrapper works on copies of its attributes, so that the caller's environment is left as it was."""
    originals, stand_in = [dict(vars(each)) for each in layers], _StandIn(layer.env, convert)
    try:
        for name, value in vars(layer).items():
            with suppress(Exception):  # such as an open file
                vars(layer)[name] = copy.deepcopy(value, {id(each): each for each in layers})
        layer.env = stand_in
        with forked_random(0):
            yield
    finally:
        for each, original in zip(layers, originals, strict=True):
            vars(each).clear()
            vars(each).update(original)


class _StandIn:
    """Plays `episode`, whatever the actions. In all else it is `env`."""

    def __init__(self, env: AnyEnv, convert: Callable[[Any], Any]) -> None:
        self._env, self._convert, self._step = env, convert, 0
        self.np_random = np.random.default_rng(0)
        self.episode: Episode = []
        self.calls = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **options: Any) -> tuple[Any, ...]:
        self._step = 0
        return self._row()[0], defaultdict(float)

    def step(self, action: Any) -> tuple[Any, ...]:
        self._step = min(self._step + 1, STEPS)
        observation, reward = self._row()
        never = reward != reward
        return observation, reward, never, never | (self._step == STEPS), defaultdict(float)

    def _row(self) -> tuple[Tree, Any]:
        self.calls += 1
        if self.calls > 1_000:
            raise TimeoutError("the wrapper waits for something that only the real simulator shows")
        return tree_map(self._convert, self.episode[self._step])
