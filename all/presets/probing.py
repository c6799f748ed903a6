"""A few steps before training, to find the columns that need an offset, and a teacher that cannot be copied."""

import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from all.core import InputError, RunError
from all.core.items import Rows, find_items, has_items
from all.core.offsets import Offsets, by_column_name, shiftable_leaves
from all.core.padding import marks_in
from all.core.random import forked_random
from all.core.tree import Path
from all.environments import VectorEnvironment
from all.environments.habits import unequal, values_in
from all.parts.task import ACHIEVED, DESIRED
from all.policies.layout import ActionLayout
from all.policies.rule import RulePolicy
from all.policies.snapshot import is_users_module

LEAST_SPAN = 2.0**-16  # of a column's magnitude; float32 has at most 256 values in it
EPISODES, STEPS, SECONDS = 32, 4, 2.0
GOALS = (ACHIEVED,), (DESIRED,)  # the environment's own functions judge these


class Ranges:
    """From now on, the least and the greatest value of each column of `environment`, before any rounding."""

    def __init__(self, environment: VectorEnvironment) -> None:
        self.ends: dict[Path, tuple[np.ndarray, np.ndarray]] = {}
        environment.reader.watch(self._note)

    def _note(self, path: Path, batch: np.ndarray) -> None:
        if marks_in(path):  # any row may hold any item, and an empty set's rows hold none
            items = batch[batch[:, :, 0] > 0]
            if not len(items):
                return
            batch = np.broadcast_to(np.stack([items.min(0), items.max(0)])[:, None], (2, *batch.shape[1:]))
        rows = np.concatenate([batch, np.stack(self.ends[path])]) if path in self.ends else batch
        self.ends[path] = rows.min(0), rows.max(0)


def find_offsets(environment: VectorEnvironment, is_spare: bool) -> dict[str, Any]:
    """Stops once every column is known to be safe, which most show at the first observation or the second.

    A simulator may give float64 whatever it declares, but only a spare copy is disturbed to find that out.
    """
    leaves = {
        path: leaf
        for path, leaf in shiftable_leaves(environment.state_space).items()
        if path not in GOALS and (is_spare or _is_precise(leaf))
    }
    if not leaves:
        return {}
    ranges, layout, deadline = Ranges(environment), ActionLayout(environment.action_space), time.monotonic() + SECONDS

    def narrow() -> list[Path]:
        ends = [(path, *ranges.ends[path]) for path in leaves if path in ranges.ends]
        return [path for path, low, high in ends if _is_precise(low) and _is_narrow(low, high).any()]

    with suppress(RunError):  # training will meet the same fault, and report it with its step
        for call in range(EPISODES * (1 + STEPS)):
            episode, step = divmod(call, 1 + STEPS)
            if step:
                environment.step(layout.random(environment.num_envs, environment.state.get("action_mask")))
            else:
                environment.reset(episode)
            if (not narrow() and leaves.keys() <= ranges.ends.keys()) or (episode and time.monotonic() > deadline):
                break

    spaces = environment.state_space, environment.action_space
    items, found = find_items(*spaces) if has_items(*spaces) else None, dict[str, Any]()
    for path in narrow():
        leaf = leaves[path]
        rows = (items and items.rows.get(path)) or (Rows(leaf.shape[1]) if len(leaf.shape) == 2 else None)
        low, high = ranges.ends[path]
        found |= by_column_name(path, leaf, _offsets(low.ravel(), high.ravel(), rows))
    return found


def _offsets(low: np.ndarray, high: np.ndarray, rows: Rows | None) -> np.ndarray:
    """Items share one wherever it serves them all, so that they can share a network."""
    is_needed = (low < high) & _is_narrow(low, high)
    own = np.where(is_needed, low, 0)
    if not rows:
        return own
    spread = partial(rows.spread, size=len(low))
    least, most = spread(low, np.min), spread(high, np.max)
    is_wanted = spread(is_needed, np.any) | ((least < most) & _is_narrow(least, most))
    serves = (low == high) | ~_is_narrow(low - least, high - least)
    return np.where(is_wanted & spread(serves, np.all), least, own)


def _is_narrow(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high - low < LEAST_SPAN * abs(high)


def shares_memory(rule: object, environment: VectorEnvironment) -> bool:
    """Whether acting changes an attribute of a user's module or class, which no copy of the rule has to itself."""
    policy = RulePolicy(rule, environment.state_space, environment.action_space, Offsets(environment.state_space, {}))
    modules = [each for each in list(sys.modules.values()) if is_users_module(each)]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    owners = {*modules, *(each for each in classes if sys.modules.get(each.__module__) in modules)}

    def attributes() -> list[dict[str, Any]]:
        return [values_in({key: each for key, each in vars(owner).items() if key[:2] != "__"}) for owner in owners]

    # The simulator may have globals of its own, so it takes all its steps before the rule is asked.
    with suppress(RunError, InputError), forked_random():  # training will meet the same fault
        rows, layout = [environment.reset(0)], ActionLayout(environment.action_space)
        while len(rows) < STEPS:
            rows.append(environment.step(layout.random(environment.num_envs, rows[-1].get("action_mask"))))
        before = attributes()
        for stretch in (rows[:1], rows[1:]):  # what toggles may be as it began after all of them
            for states in stretch:
                policy.act(states)
            if any(map(unequal, before, attributes())):
                return True
    return False


def _is_precise(values: Box | np.ndarray) -> bool:
    return not np.can_cast(values.dtype, np.float32)
