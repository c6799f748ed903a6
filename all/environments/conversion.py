"""Values on their way in from an environment, and actions on their way out. Both are checked here, once."""

import logging
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary

from all.core import InputError, State, StateArray
from all.core.offsets import Offsets
from all.core.padding import Padding, Unfit
from all.core.spaces import all_choices, choices, lowest, require_supported, space_tree, tensor_dtype
from all.core.state import STANDARD_FIELDS, as_array
from all.core.tree import Path, Tree, arranger, path_name, tree_at, tree_map, tree_paths
from all.environments.text import FLAGS, as_flags

LARGEST = 1e15  # scalers and losses sum squares, and float32 ends at 3e38
_FLAG_TYPES = frozenset({bool, np.bool_})
_NUMBER_TYPES = _FLAG_TYPES | {int, float, np.float32, np.float64}
_log = logging.getLogger("all")


class Misfit(ValueError):
    """A value that does not fit its space."""


class _Leaf:
    def __init__(self, root: str, path: tuple[Any, ...], space: Any) -> None:
        self.path, self.name, self.space = path, path_name(root, path), space
        self.shape, self.dtype = space.shape, tensor_dtype(space)
        self.is_float, self._is_text = self.dtype.kind == "f", isinstance(space, MultiBinary) and self.shape == (FLAGS,)
        self.before_rounding: list[Callable[[np.ndarray], Any]] = []  # each gives other values, or `None`
        self.is_box = isinstance(space, Box)  # asking an abstract class is slow
        if not self.is_box:
            self.low = lowest(space)
            self.high = self.low + np.reshape(choices(space), space.shape) - 1
            self.last = int(self.high.min())

    def find(self, value: Any) -> Any:
        try:
            return tree_at(value, self.path)
        except (KeyError, IndexError, TypeError):
            came = f"keys {list(value)}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
            raise Misfit(f"{self.name} is missing: expected {self.space}, got {came}") from None

    def as_array(self, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except ValueError:
            raise Misfit(f"{self.name} has the wrong shape: expected {self.shape}, got a ragged sequence") from None
        return as_flags(array) if self._is_text and array.dtype.kind == "U" else array

    def checked(self, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        array = self.as_array(value)
        if array.dtype.kind not in "biuf":
            raise Misfit(f"{self.name} has the wrong type: expected {self.space.dtype}, got {value!r:.60}")
        if array.shape != shape:
            raise Misfit(f"{self.name} has the wrong shape: expected {shape}, got {array.shape}")
        if not self.is_float and array.dtype != self.dtype:
            with np.errstate(invalid="ignore"):
                if not np.array_equal(array.astype(self.dtype), array):
                    raise Misfit(f"{self.name} has the wrong type: expected {self.space.dtype}, got {array.dtype}")
        return array

    def copied(self, batch: Any, n: int) -> Any:
        """A checked copy of a batch. A tensor of floats stays one, on its device."""
        if self.before_rounding:
            return self._rounded(self.checked(as_array(batch) if torch.is_tensor(batch) else batch, (n, *self.shape)))
        if isinstance(batch, torch.Tensor):
            if self.is_float and batch.shape == (n, *self.shape):
                return batch.detach().to(torch.float32, copy=True)
            if batch.dtype == torch.uint8 and self.dtype == np.uint8 and batch.shape == (n, *self.shape):
                return batch.clone()
            batch = as_array(batch)
        return self.checked(batch, (n, *self.shape)).astype(self.dtype)

    def stacked(self, values: Sequence[Any]) -> np.ndarray:
        """A checked copy of one value from each environment."""
        try:
            batch = np.array(values)
        except ValueError:
            batch = None  # `checked` says which value is ragged
        if batch is None or batch.shape[1:] != self.shape or batch.dtype.kind not in "biuf":
            batch = np.array([self.checked(value, self.shape) for value in values])
        if batch.dtype == self.dtype and not self.before_rounding:
            return batch
        return self._rounded(self.checked(batch, batch.shape))

    def _rounded(self, batch: np.ndarray) -> np.ndarray:
        for function in self.before_rounding:
            batch = batch if (changed := function(batch)) is None else changed
        return batch.astype(self.dtype)

    def require_in_range(self, values: np.ndarray) -> None:
        outside = (values < self.low) | (values > self.high)
        if outside.any():
            raise Misfit(f"{self.name} is outside its space: expected {self.space}, got {values[outside][0]}")


class StateReader:
    """Copies what environments return into a `StateArray`. This is the only copy that observations get."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        require_supported(observation_space, "observation")
        self._tree, self._padding = space_tree(observation_space), Padding(observation_space)
        self._leaves = [_Leaf("observation", path, leaf) for path, leaf in tree_paths(self._tree)]
        self._arrange, self._choices = arranger(self._tree), all_choices(action_space)
        actions = tree_paths(space_tree(action_space))
        self._discrete_actions = [_Leaf("action_mask", path, leaf) for path, leaf in actions if choices(leaf)]
        self._observes_mask = isinstance(self._tree, dict) and "action_mask" in self._tree
        self._running: dict[int, dict[str, torch.Tensor]] = {}  # the flags of most rows, which their states share
        self.is_masked: bool | None = None  # the first rows decide, since memory needs the same fields in every row
        self.began_unmasked = self._has_warned = False

    @cached_property
    def _blanks(self) -> list[np.ndarray]:
        return [np.full(x.shape, getattr(x, "low", 0), x.dtype) for x in self._leaves]

    def subtract(self, offsets: Offsets) -> None:
        for leaf in self._leaves:
            if leaf.path in offsets.by_path:
                leaf.before_rounding.append(partial(np.add, -offsets.by_path[leaf.path]))
        self._blanks = [offsets.by_path.get(x.path, own) for x, own in zip(self._leaves, self._blanks, strict=True)]

    def watch(self, watcher: Callable[[Path, np.ndarray], None]) -> None:
        """It gets each batch of each Box as the environment gave it."""
        for leaf in self._leaves:
            if leaf.is_box:
                leaf.before_rounding.insert(0, partial(watcher, leaf.path))

    def from_rows(self, rows: Sequence[Any]) -> StateArray:
        """From each environment's five step values. `None` stands for a row that will be replaced."""
        if None in rows:
            blank = self._arrange(self._blanks)
            rows = [row or (blank, 0.0, True, False, {}) for row in rows]
        observations, rewards, terminated, truncated, infos = zip(*rows, strict=True)
        if self._padding.sets:
            observations = tuple(map(self._padded, observations))
        leaves = [leaf.stacked([*map(leaf.find, observations)] if leaf.path else observations) for leaf in self._leaves]
        keys = {key: 0 for each in infos for key in each} if any(infos) else ()
        info = {key: [each.get(key) for each in infos] for key in keys}
        ends = terminated + truncated
        if not _FLAG_TYPES.issuperset(map(type, ends)) or any(ends):
            return self._state(leaves, rewards, _flags(terminated, truncated), info)
        if len(rows) not in self._running:
            self._running[len(rows)] = _flags(terminated, truncated)
        return self._state(leaves, rewards, self._running[len(rows)], info)

    def from_batch(self, observations: Any, rewards: Any, terminated: Any, truncated: Any, info: Any) -> StateArray:
        """From values that are batched already."""
        leaves = [leaf.copied(leaf.find(observations), len(rewards)) for leaf in self._leaves]
        return self._state(leaves, rewards, _flags(terminated, truncated), info)

    def from_caller(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Mapping[str, Any], mask: Any = None
    ) -> tuple[StateArray, bool]:
        """From a user's own call, with one observation or a batch; and whether it was a batch."""
        leaf = self._leaves[0]
        try:
            observation = self._padded(observation, may_be_batch=True)
            is_pair = isinstance(observation, tuple) and len(observation) in (2, 5)
            if is_pair and isinstance(observation[-1], Mapping) and not self._ends_in_a_dictionary(len(observation)):
                call = "reset" if len(observation) == 2 else "step"
                raise Misfit(f"expected an observation, got the whole tuple of {call}(); pass its first item")
            value = leaf.find(observation)
            if leaf.as_array(value).ndim <= len(leaf.shape):
                info = info if mask is None else {**info, "action_mask": mask}
                return self.from_rows([(observation, reward, terminated, truncated, info)]), False
            n = len(value)
            # A vector environment says under _key which rows have a key.
            columns = {
                key: [item if has else None for item, has in zip(column, info.get(f"_{key}", [True] * n), strict=True)]
                for key, column in info.items()
                if not (str(key).startswith("_") or isinstance(column, Mapping))
            }
            if mask is not None:
                columns["action_mask"] = [mask] * n if np.ndim(mask) == 1 else mask
            reward, terminated, truncated = (np.broadcast_to(each, n) for each in (reward, terminated, truncated))
            return self.from_batch(observation, reward, terminated, truncated, columns), True
        except Misfit as error:
            raise InputError(str(error)) from None

    def _padded(self, observation: Any, may_be_batch: bool = False) -> Any:
        try:
            return self._padding.pad(observation, may_be_batch)
        except Unfit as error:
            raise Misfit(str(error)) from None

    def _ends_in_a_dictionary(self, length: int) -> bool:
        return isinstance(self._tree, tuple) and len(self._tree) == length and isinstance(self._tree[-1], dict)

    def _state(self, leaves: list[Any], rewards: Any, flags: dict[str, Any], info: Any) -> StateArray:
        tensors = []
        for leaf, batch in zip(self._leaves, leaves, strict=True):
            is_array = type(batch) is np.ndarray
            if leaf.is_float:
                if not (np.vdot(batch, batch) if is_array else batch.square().sum()) < LARGEST**2:  # the quickest test
                    _require_ordinary(leaf.name, as_array(batch))
            elif not leaf.is_box:
                leaf.require_in_range(as_array(batch))
            tensors.append(torch.from_numpy(batch) if is_array else batch)
        rewards = _numbers("reward", rewards)
        if not sum(map(abs, rewards.tolist())) < LARGEST:
            _require_ordinary("reward", rewards)
        observation = self._arrange(tensors)
        fields = {"observation": observation, "reward": torch.from_numpy(rewards), **flags}
        if info:
            info = info if self._choices else {key: value for key, value in info.items() if key != "action_mask"}
            fields |= {key: value for key, value in info.items() if key not in STANDARD_FIELDS}
        has_mask = bool(self._choices) and (self._observes_mask or "action_mask" in fields)
        if self.is_masked is None:
            self.is_masked = has_mask
        if has_mask and not self.is_masked and self.began_unmasked:
            del fields["action_mask"]
            if not self._has_warned:
                self._has_warned = True
                _log.warning("This run began without action masks, so it ignores them. A new run would use them.")
        elif has_mask and not self.is_masked:
            raise Misfit("info has an action_mask, but had none at the first reset; give it there too")
        if self.is_masked:
            done, terminated = flags["done"].numpy(), flags["mask"].numpy() == 0
            masks = fields.get("action_mask", [None] * len(done))
            if self._observes_mask:
                masks = [tree_map(operator.itemgetter(row), observation["action_mask"]) for row in range(len(done))]
            fields["action_mask"] = torch.from_numpy(self.action_masks(masks, terminated, done))
        return State.wrap(fields, rewards.shape)

    def action_masks(self, masks: Any, terminated: Any, done: Any) -> np.ndarray:
        """A boolean mask for each environment, with an entry for each option of each discrete action dimension."""
        legal = np.ones((len(masks), sum(self._choices)), bool)
        for row, (mask, is_over) in enumerate(zip(masks, np.asarray(terminated).tolist(), strict=True)):
            if mask is not None and not is_over:
                flags = mask if type(mask) is np.ndarray and mask.ndim == 1 else self._flat_mask(mask)
                if len(flags) != legal.shape[1]:
                    raise Misfit(f"action_mask has the wrong size: expected {legal.shape[1]} entries, got {len(flags)}")
                legal[row] = flags
        can_choose = np.logical_or.reduceat(legal, [0, *accumulate(self._choices[:-1])], 1)
        for row in () if can_choose.all() else np.flatnonzero(~can_choose.all(1)).tolist():
            if not done[row]:
                raise Misfit(
                    f"action_mask leaves no legal action: expected at least one 1, got {legal[row].astype(int)}"
                )
            legal[row] = (
                True  # at a time limit the mask is kept if it can be, since the target looks only at legal ones
            )
        return legal

    def _flat_mask(self, mask: Any) -> np.ndarray:
        """A mask laid out as a nested action space is read by its keys, whatever their order. `None` allows all."""
        is_nested = isinstance(mask, (Mapping, tuple)) and self._discrete_actions[0].path
        parts = (
            [(leaf.find(mask), sum(choices(leaf.space))) for leaf in self._discrete_actions]
            if is_nested
            else [(mask, 0)]
        )
        pieces = [np.ones(size) if part is None else part for part, size in parts]
        return np.concatenate(
            [np.ravel(x) for piece in pieces for x in (piece if isinstance(piece, (list, tuple)) else [piece])]
        )


class ActionWriter:
    """Turns agents' actions into an environment's own types: clipped to bounds, and numbered from its `start`."""

    def __init__(self, space: Space) -> None:
        require_supported(space, "action")
        self._tree = space_tree(space)
        self._leaves = [_Leaf("action", path, leaf) for path, leaf in tree_paths(self._tree)]
        self._arrange = arranger(self._tree)
        self._is_one_choice = isinstance(self._tree, Discrete) and self._tree.start == 0

    def convert(self, actions: Tree, n: int) -> Tree:
        """A batch of NumPy values."""
        if self._is_one_choice and type(actions) is torch.Tensor and actions.ndim == 1:
            numbers = actions.tolist()
            if len(numbers) == n and 0 <= min(numbers) <= max(numbers) <= self._leaves[0].last:
                return np.array(numbers, self._tree.dtype)
        return self._arrange([self._converted(leaf, leaf.find(actions), n) for leaf in self._leaves])

    def gather(self, actions: Sequence[Any]) -> Tree:
        """A list of actions as one batch. A held environment's `None` becomes any legal action."""
        columns = [
            np.array([np.zeros(leaf.shape, int) if one is None else as_array(leaf.find(one)) for one in actions])
            for leaf in self._leaves
        ]
        return self._arrange(columns)

    def rows(self, batch: Tree, n: int) -> list[Any]:
        """Each environment's own action, which it is free to change."""
        if type(batch) is np.ndarray:  # indexing is quicker than iterating, which ends in an exception
            return list(map((batch if batch.ndim == 1 else batch.copy()).__getitem__, range(n)))
        return [tree_map(lambda leaf, row=row: leaf[row].copy(), batch) for row in range(n)]

    @staticmethod
    def _converted(leaf: _Leaf, value: Any, n: int) -> np.ndarray:
        values, space = as_array(value), leaf.space
        if values.shape != (n, *leaf.shape):
            if values.size != n * math.prod(leaf.shape):
                raise ValueError(f"{leaf.name} has shape {values.shape}, but {n} of {space} are needed")
            values = values.reshape(n, *leaf.shape)
        if leaf.is_box:
            values = values if leaf.is_float else values.round()
            return np.minimum(np.maximum(values, space.low), space.high).astype(space.dtype, copy=False)
        values = (values + leaf.low).astype(space.dtype, copy=False)
        leaf.require_in_range(values)  # ALE hangs on an action that it does not have
        return values


def legal_action(space: Space, mask: np.ndarray | torch.Tensor | None) -> Tree:
    """The first that `mask` allows."""
    flags = iter(() if mask is None else mask.tolist())

    def legal(leaf: Any) -> Any:
        if not choices(leaf):
            return np.clip(np.zeros(leaf.shape, leaf.dtype), leaf.low, leaf.high)
        firsts = [np.argmax([next(flags, True) for _ in range(count)]) for count in choices(leaf)]
        return (lowest(leaf) + np.reshape(firsts, leaf.shape)).astype(leaf.dtype)[()]

    return tree_map(legal, space_tree(space))


def _require_ordinary(name: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise Misfit(f"{name} is not finite: got {values[~np.isfinite(values)][0]} (NaN or infinity)")
    if (largest := np.abs(values).max()) > LARGEST:
        raise Misfit(f"{name} holds {largest:.3g}, which is too large to learn from; scale or clip it in a --wrapper")


def _flags(terminated: Any, truncated: Any) -> dict[str, torch.Tensor]:
    terminated = _numbers("terminated", terminated, np.bool_)
    done = terminated | _numbers("truncated", truncated, np.bool_)
    return {"done": torch.from_numpy(done), "mask": torch.from_numpy((~terminated).astype(np.float32))}


def _numbers(field: str, values: Any, dtype: Any = np.float32) -> np.ndarray:
    """One number for each environment. An array of one element passes for a number."""
    if type(values) is tuple and _NUMBER_TYPES.issuperset(map(type, values)):
        return np.array(values, dtype)
    try:
        array = np.array(values)
    except ValueError:
        array = np.array([np.ravel(value)[0] if np.size(value) == 1 else None for value in values])
    if array.dtype.kind not in "biuf" or array.size != len(values):
        odd = next((value for value in values if not isinstance(value, (int, float, np.number, np.bool_))), values)
        raise Misfit(f"{field} has the wrong type: expected one number, got {odd!r:.60}")
    return (array if array.ndim == 1 else array.reshape(-1)).astype(dtype, copy=False)
