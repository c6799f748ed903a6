"""A policy whose items share a network, for another number of items."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from all.core import InputError
from all.core.items import Items
from all.core.padding import Padded, Padding, replaced
from all.core.random import forked_random
from all.core.saving import find
from all.core.settings import convert
from all.core.spaces import all_choices, choices, leaf_spaces, lowest, space_tree, tree_space
from all.core.tree import Path, tree_at, tree_like, tree_paths
from all.drivers.learner import Learner
from all.optim import LinearScheduler
from all.presets.other_items import offsets_in, range_in
from all.presets.run_preset import RunPreset

Size = tuple[int, tuple[tuple[int, int], ...]]  # the number of items, and each padded set's room for items and edges


class Resizer:
    """No weight changes. The spaces do, and all that is built from them."""

    def __init__(self, preset: RunPreset, learner: Learner) -> None:
        self._preset, self._learner, self._padding = preset, learner, Padding(preset.observation_space)
        if not (items := preset.items):
            raise InputError("this policy has one number of items; one trained with --encoder set takes any")
        self._items, self._leaves = items, dict(tree_paths(space_tree(preset.observation_space)))
        self.own: Size = items.count, _capacities(self._padding)

    def size_of(self, observation: Any, mask: Any = None) -> Size:
        """What a caller's observation, or batch, needs. Sets keep their room unless they, or their mask, outgrow it."""
        items, (count, _), sizes = self._items, self.own, self._padding.sizes(observation)
        capacities: list[Any] = []
        for path, space in self._padding.sets:
            most = zip((space.capacity, space.edge_capacity), sizes.get(path, (0, 0)), strict=True)
            capacities.append(
                tuple(own if needed <= own else 2 ** math.ceil(math.log2(needed)) for own, needed in most)
            )
        with suppress(KeyError, IndexError, TypeError, ValueError):  # reading it will say what is wrong
            if not (items.padded and items.padded[:-1] in sizes):
                count = self._count_in(np.shape(tree_at(observation, next(iter(items.rows)))))
            elif items.is_acted_on:
                count = max(count, sizes[items.padded[:-1]][0])
                mask = observation.get("action_mask", mask) if isinstance(observation, Mapping) else mask
                count = count if mask is None else self._count_masked(mask, observation)
            else:
                count = capacities[[path for path, _ in self._padding.sets].index(items.padded[:-1])][0]
        return count, tuple(capacities)

    def size_in(self, observation_space: Space, action_space: Space, keeps_room: bool) -> Size:
        """That of an environment. A padded set that is acted on has the room that the actions give it. If it
        `keeps_room`, others have at least their own."""
        count, capacities = self.own[0], _capacities(Padding(observation_space))
        with suppress(KeyError, IndexError, TypeError):
            count = self._count_in(tree_at(space_tree(observation_space), next(iter(self._items.rows))).shape)
        if self._items.padded:
            pairs = zip(leaf_spaces(self._preset.action_space), leaf_spaces(action_space), strict=False)
            for (before, now), role in zip(pairs, self._items.roles, strict=False):
                if role and type(before) is type(now):
                    sizes = [leaf.shape[0] if role == "each" else choices(leaf)[role[0]] for leaf in (before, now)]
                    count = self._items.count + sizes[1] - sizes[0]
        if not keeps_room and len(capacities) == len(self.own[1]):
            return count, capacities
        if self._items.padded and not self._items.is_acted_on:
            count = max(count, self._items.count)
        rooms = zip(self.own[1], (*capacities, *self.own[1]), strict=False)
        return count, tuple((max(own[0], now[0]), max(own[1], now[1])) for own, now in rooms)

    def with_count(self, count: int) -> Size:
        """A graph may be as dense as before."""
        if count < 1:
            raise InputError(f"--items must be at least 1, not {count}")
        return count, tuple((items, math.ceil(edges * (count / self.own[0]) ** 2)) for items, edges in self.own[1])

    def resized(self, size: Size, actions: Space | None = None) -> tuple[RunPreset, Learner]:
        """`actions` are an environment's. They give the bounds, where the items' differ."""
        if size == self.own:
            return self._preset, self._learner
        preset, items, count, task = self._preset, self._items, size[0], self._preset.task()
        capacities = dict(zip((path for path, _ in self._padding.sets), size[1], strict=True))
        if items.padded and items.padded[:-1] in capacities:
            capacities[items.padded[:-1]] = count, capacities[items.padded[:-1]][1]
        action_space = _resized_actions(preset.action_space, items, count, actions)
        masks = {items.count: count, sum(all_choices(preset.action_space)): sum(all_choices(action_space))}

        def of_leaf(path: Path, leaf: Any) -> Space:
            if path[:1] == ("action_mask",) and leaf.shape and leaf.shape[0] in masks:
                return _filled(leaf, (masks[leaf.shape[0]], *leaf.shape[1:]))
            return _filled(leaf, self._shape(path, count)) if path in items.rows else leaf

        space = replaced(preset.observation_space, lambda path, own: Padded(own.own, *capacities[path]), of_leaf)
        room = [tuple(each[at] or 1 for each in capacities.values()) for at in (0, 1)]
        offsets, ends = offsets_in(space, items, preset.offsets), range_in(space, items, preset.range_of_items)
        preset = replace(
            preset,
            observation_space=space,
            action_space=action_space,
            environment=replace(preset.environment, max_items=room[0], max_edges=room[1], observation_offset=offsets),
            trained_spaces=task.trained_spaces or (task.observation_space, task.action_space),
            trained_range=ends,
            resized_items=replace(items, count=count),
            schema=None,
        ).with_frame_space()
        return preset, self._twin(preset, count)

    def _twin(self, preset: RunPreset, count: int) -> Learner:
        learner = self._learner
        with forked_random(preset.run.seed):
            twin = preset.learner()
        try:
            twin.networks().load_state_dict(learner.networks().state_dict())
        except RuntimeError:
            raise InputError(
                f"this policy cannot act on {count} items, since it also reads numbers that follow theirs, and are "
                "not in their rows"
            ) from None
        twin.take_facts(learner.reward_worth, learner.acts_by_sampling)
        for theirs, ours in zip(find(twin, LinearScheduler), find(learner, LinearScheduler), strict=True):
            theirs.seek(ours.steps)
        return twin

    def _shape(self, path: Path, count: int) -> tuple[int, ...]:
        shape, rows = self._leaves[path].shape, self._items.rows[path]
        if len(shape) == 1:
            return (rows.before + count * rows.width + rows.after,)
        return (count, shape[1]) if rows.by_item else (shape[0], count)

    def _count_in(self, shape: tuple[int, ...]) -> int:
        """From that of the first leaf with rows, or of a batch of it."""
        path, rows = next(iter(self._items.rows.items()))
        own = shape[-len(self._leaves[path].shape) :]
        count = rows.count(math.prod(own))
        return count if count > 0 and self._shape(path, count) == own else self._items.count

    def _count_masked(self, mask: Any, observation: Any) -> int:
        each, others = map(sum, zip(*self._items.choices, strict=True))
        shape = np.shape(mask)
        entries = math.prod(shape[1:] if self._padding.is_batch(observation) and len(shape) > 1 else shape)
        return (entries - others) // each if each and entries > others else self._items.count


def with_items(preset: RunPreset, learner: Learner, count: int | None) -> tuple[RunPreset, Learner]:
    if count is None:
        return preset, learner
    resizer = Resizer(preset, learner)
    return resizer.resized(resizer.with_count(convert("items", int, count)))


def _capacities(padding: Padding) -> tuple[tuple[int, int], ...]:
    return tuple((space.capacity, space.edge_capacity) for _, space in padding.sets)


def _filled(leaf: Any, shape: tuple[int, ...]) -> Space:
    """A leaf of the observation, whose bounds nothing relies on."""
    if isinstance(leaf, Box):
        return Box(leaf.low.min(), leaf.high.max(), shape, leaf.dtype)
    return _repeated(leaf, shape)


def _repeated(leaf: Any, shape: tuple[int, ...]) -> Space:
    if isinstance(leaf, MultiBinary):
        return MultiBinary(shape if np.ndim(leaf.n) else shape[0])
    if isinstance(leaf, Box):
        return Box(np.resize(leaf.low, shape), np.resize(leaf.high, shape), dtype=leaf.dtype)
    return MultiDiscrete(np.resize(leaf.nvec, shape), leaf.dtype, start=np.resize(lowest(leaf), shape))


def _resized_actions(space: Space, items: Items, count: int, given: Space | None) -> Space:
    leaves: list[Space] = []
    for index, (leaf, role) in enumerate(zip(leaf_spaces(space), items.roles, strict=True)):
        if role == "each":
            shape = (count, *leaf.shape[1:])
            if not isinstance(leaf, Box) or all((end == end[0]).all() for end in (leaf.low, leaf.high)):
                leaf = _repeated(leaf, shape)
            elif given and [each.shape for each in leaf_spaces(given)[index : index + 1]] == [shape]:
                leaf = leaf_spaces(given)[index]
            elif count != items.count:
                raise InputError(
                    f"this policy's {items.count} items have bounds of their own, so those of {count} are unknown"
                )
        elif isinstance(leaf, Discrete) and role:
            leaf = Discrete(leaf.n + count - items.count, start=leaf.start, dtype=leaf.dtype)
        elif isinstance(leaf, MultiDiscrete) and role:
            sizes = leaf.nvec.copy()
            sizes.flat[list(role)] += count - items.count
            leaf = MultiDiscrete(sizes, leaf.dtype, start=leaf.start)
        leaves.append(leaf)
    return tree_space(tree_like(space_tree(space), leaves))
