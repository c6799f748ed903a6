"""A few steps before training, to find the columns that need an offset, and a teacher that cannot be copied."""

import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from all.core import InputError, RunError
from all.core.offsets import Offsets, column_name, shiftable_leaves
from all.core.padding import EDGES, ITEMS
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
        if path[-1:] in ((ITEMS,), (EDGES,)):  # any row may hold any item, and an empty set's rows hold none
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

    def narrow() -> list[tuple[Path, tuple[int, ...]]]:
        ends = [(path, *ranges.ends[path]) for path in leaves if path in ranges.ends]
        return [
            (path, tuple(at))
            for path, low, high in ends
            if _is_precise(low)
            for at in np.argwhere(high - low < LEAST_SPAN * abs(high)).tolist()
        ]

    with suppress(RunError):  # training will meet the same fault, and report it with its step
        for call in range(EPISODES * (1 + STEPS)):
            episode, step = divmod(call, 1 + STEPS)
            if step:
                environment.step(layout.random(environment.num_envs, environment.state.get("action_mask")))
            else:
                environment.reset(episode)
            if (not narrow() and leaves.keys() <= ranges.ends.keys()) or (episode and time.monotonic() > deadline):
                break

    def span(path: Path, at: tuple[int, ...]) -> tuple[Any, Any]:
        """Where they can, a table's rows share one offset, so that they can share a network."""
        low, high = ranges.ends[path]
        if len(at) == 2 and np.ptp([low[:, at[1]], high[:, at[1]]]) < LEAST_SPAN * abs(high[at]):
            return low[:, at[1]].min(), high[:, at[1]].max()
        return low[at], high[at]

    found = {column_name(path, leaves[path], at): span(path, at) for path, at in narrow()}
    return {name: low.item() for name, (low, high) in found.items() if low < high}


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
