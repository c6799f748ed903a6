"""A few random steps before training, to find the observation columns that need an offset."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from all.core import RunError
from all.core.offsets import Path, column_name, shiftable_leaves
from all.environments import VectorEnvironment
from all.parts.task import ACHIEVED, DESIRED
from all.policies.layout import ActionLayout

LEAST_SPAN = 2.0**-16  # of a column's magnitude; float32 has at most 256 values in it
EPISODES, STEPS, SECONDS = 32, 4, 2.0
GOALS = (ACHIEVED,), (DESIRED,)  # the environment's own functions judge these


class Ranges:
    """From now on, the least and the greatest value of each column of `environment`, before any rounding."""

    def __init__(self, environment: VectorEnvironment) -> None:
        self.ends: dict[Path, tuple[np.ndarray, np.ndarray]] = {}
        environment.reader.watch(self._note)

    def _note(self, path: Path, batch: np.ndarray) -> None:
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
            if not narrow() or (episode and time.monotonic() > deadline):
                break
    found = {column_name(path, leaves[path], at): [end[at] for end in ranges.ends[path]] for path, at in narrow()}
    return {name: low.item() for name, (low, high) in found.items() if low < high}


def _is_precise(values: Box | np.ndarray) -> bool:
    return not np.can_cast(values.dtype, np.float32)
