"""How a simulator takes its seeds, found by trying it. That decides how a run seeds it, and what resuming replays."""

import pickle
import random
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

from all.core.random import GENERATORS, forked_random
from all.core.state import as_array

MOST_VALUES, MOST_ITEMS = 5_000, 256  # that are read from one simulator, and from one list or dictionary in it
MOST_SEEDS = 9
TRIED_STEPS = 2 + 2 * MOST_SEEDS  # at most, at one for each episode


class Habits(NamedTuple):
    may_differ: bool = False  # in a replay, so every row is checked
    global_generators: tuple[str, ...] = ()  # that it draws from, or seeds
    seed_once: bool = False  # a seed would also rewind it, as to the first day of its data
    seed_every_episode: bool = False
    carries_over: str = ""  # the name of something that outlives a seeded reset


def find_habits(env: gymnasium.Env, begin: Callable[[int | None], Any], is_quick: bool) -> Habits:
    """By six short episodes, or a few more. `begin(seed)` starts one in `env`, and gives what it showed.

    A simulator that `is_quick` can replay many episodes, so it is spared a seed for each, unless it needs one.
    """
    used: set[str] = set()

    def tried(seed: int | None) -> dict[str, Any]:
        with forked_random(seed or 0):
            before = _global_random()
            shown = begin(seed)
            used.update(unequal(before, _global_random()))
        return values_in({"state": shown, "env": env})

    first, after_first, other, after_other, again, after_again = map(tried, (1, None, 2, None, 1, None))
    # What every seed sets alike, and only episodes without one move on, may be chance at first.
    moves = Counter([*unequal(other, after_other), *unequal(again, after_again)])
    rewound = moves.keys() - unequal(other, again)
    for seed in range(3, 1 + MOST_SEEDS):
        if rewound:
            rewound -= unequal(again, seeded := tried(seed))
            moves.update(unequal(seeded, tried(None)))
    rewound = {name for name in rewound if moves[name] > MOST_SEEDS / 2}
    kept = unequal(first, again)
    needs_seeds = bool(unequal(after_first, after_again) - kept)
    name = min(kept, default="").rpartition("env.")[2]
    return Habits(True, tuple(sorted(used)), bool(rewound), needs_seeds or not is_quick, name)


def _global_random() -> dict[str, Any]:
    _, keys, *rest = np.random.get_state()
    return {
        "numpy": (np.asarray(keys).tobytes(), rest),
        "python": random.getstate(),
        "torch": torch.get_rng_state().numpy().tobytes(),
    }


def unequal(one: dict[str, Any], other: dict[str, Any]) -> set[str]:
    return {name for name in one.keys() & other.keys() if one[name] != other[name]}


def values_in(root: dict[str, Any]) -> dict[str, Any]:
    """Numbers, text, lengths and checksums of arrays, by the names of the attributes that lead to them."""
    values: dict[str, Any] = {}
    for name, value in _reachable(root):
        if isinstance(value, (int, float, str, np.generic)):
            values[name] = repr(value)
        elif isinstance(value, (np.ndarray, torch.Tensor)):
            array = as_array(value)
            values[name] = zlib.crc32(array.flat[:: 1 + array.size // 100_000].tobytes())
        elif isinstance(value, (Mapping, list, tuple, deque)):
            values[name] = len(value)
    return values


def generator_states(env: gymnasium.Env) -> dict[str, Any]:
    """Of the simulator's own generators. Those of its spaces are for whoever samples them."""
    found = {name: each for name, each in _reachable({"env": env}) if isinstance(each, GENERATORS)}
    return {
        name: each.get_state().tolist() if isinstance(each, torch.Generator) else pickle.dumps(each)
        for name, each in found.items()
        if "_space." not in name and not isinstance(each, random.SystemRandom)
    }


def _reachable(root: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    waiting, seen = deque(root.items()), set()
    for _ in range(MOST_VALUES):
        if not waiting:
            return
        name, value = waiting.popleft()
        yield name, value
        if isinstance(value, (Mapping, list, tuple, deque)):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            waiting += ((f"{name}[{key!r}]", item) for key, item in islice(items, MOST_ITEMS))
        elif isinstance(value, gymnasium.wrappers.PassiveEnvChecker):  # its memory of what it has checked is harmless
            waiting.append((f"{name}.env", value.env))
        elif hasattr(value, "__dict__") and id(value) not in seen and not isinstance(value, (type, ModuleType)):
            seen.add(id(value))
            waiting += ((f"{name}.{key}", item) for key, item in vars(value).items())
