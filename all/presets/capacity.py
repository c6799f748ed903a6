"""How much room a simulator's Sequence and Graph observations need, found by playing at random."""

import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space

from all.core.items import MOST_EXTRA_ACTIONS, is_acted_on
from all.core.padding import Padding
from all.core.spaces import all_choices, choices, leaf_spaces
from all.core.tree import Path
from all.environments import VectorEnvironment
from all.environments.copies import Copies, Restart
from all.environments.settings import EnvironmentSettings
from all.policies.layout import ActionLayout

STEPS, SECONDS = 2_000, 10.0
LENGTHS = (4, 4, 4, 500)  # of the episodes in turn: sets are drawn at a reset, or grow
ROOM = 2  # times the largest set seen
OFTEN = 0.05  # a set that is at its largest in this share of the steps has met the simulator's own limit


class Seen(NamedTuple):
    sizes: dict[Path, tuple[int, int]]
    legal: np.ndarray | None


def make_room(
    environment: VectorEnvironment, settings: EnvironmentSettings, budget: int | None = None
) -> dict[str, tuple[int, ...]]:
    """Gives `environment` the `max_items` and `max_edges` that `settings` leave open, and returns those.

    What it plays counts in the environment's `steps`, and is at most a tenth of a `budget`.
    """
    sets = Padding(environment.state_space).sets
    has_edges = any(space.edge_capacity for _, space in sets)
    if not (sets and isinstance(environment, Copies)) or (settings.max_items and (settings.max_edges or not has_edges)):
        return {}
    seen, items, edges = _play(environment, min(STEPS, budget // 10) if budget else STEPS), [], []
    environment.steps += len(seen)
    sizes = {path: np.array([each.sizes.get(path, (0, 0)) for each in seen]).reshape(-1, 2) for path, _ in sets}
    acted_on = {path: _acted_on(environment.action_space, own[:, 0], seen) for path, own in sizes.items()}
    chosen = min(sizes, key=lambda path: (not acted_on[path], acted_on[path] - sizes[path][:, 0].max(initial=0)))
    for path, own in sizes.items():
        room = [_room(column) for column in own.T]
        others = (count for count in itertools.count(room[0]) if not is_acted_on(environment.action_space, count))
        items.append(acted_on[path] if path == chosen and acted_on[path] else next(others))
        edges.append(room[1])
    environment.hold_sets(settings.max_items or tuple(items), settings.max_edges or tuple(edges))
    found = {"max_items": tuple(items), **({"max_edges": tuple(edges)} if has_edges else {})}
    return {name: value for name, value in found.items() if not getattr(settings, name)}


def _room(counts: np.ndarray) -> int:
    most = max(1, int(counts.max(initial=0)))
    return most if len(counts) >= STEPS and (counts == most).all() else ROOM * most


def _acted_on(actions: Space, counts: np.ndarray, seen: list[Seen]) -> int:
    """The fewest items that the actions have an entry or a choice for, if every set fitted. Otherwise 0."""
    most, found = max(2, int(counts.max(initial=0))), []
    for leaf in leaf_spaces(actions):
        found += [size for size in leaf.shape[:1] if size >= most]
        for size in {size for size in choices(leaf) if size >= most and leaf.shape[:1] < (most,)}:
            if all_choices(actions) == [size] and seen and seen[0].legal is not None:
                pairs = zip(seen, counts, strict=True)
                extra = max(
                    (int(x.legal[count:].sum()) for x, count in pairs if count and x.legal is not None), default=0
                )
            else:
                extra = size - most if len(counts) and (counts == most).mean() >= OFTEN else 0
            found.append(size - extra if extra <= min(MOST_EXTRA_ACTIONS, size - most) else size)
    return min(found, default=0)


def _play(environment: Copies, steps: int) -> list[Seen]:
    """Past the environment's reader, which has no room yet."""
    padding, layout, seen = Padding(environment.state_space), ActionLayout(environment.action_space), list[Seen]()
    writer, deadline = environment.writer, time.monotonic() + SECONDS
    with suppress(Exception, SystemExit):  # training will meet the same fault, and report it with its step
        for episode, length in enumerate(itertools.cycle(LENGTHS)):
            action: Any = Restart(episode)
            for _ in range(1 + length):
                observation, _, terminated, truncated, info = environment.group.step([action])[0]
                has_mask = isinstance(observation, Mapping) and "action_mask" in observation
                mask = (observation if has_mask else info).get("action_mask") if layout.choices else None
                legal = None if mask is None else environment.reader.action_masks([mask], [terminated], [truncated])
                is_last = terminated or truncated
                seen.append(Seen(padding.sizes(observation), None if legal is None else legal[0] & (not is_last)))
                if len(seen) >= steps or time.monotonic() > deadline:
                    return seen
                if is_last:
                    break
                drawn = layout.random(1, None if legal is None else torch.from_numpy(legal))
                action = writer.rows(writer.convert(drawn, 1), 1)[0]
    return seen
