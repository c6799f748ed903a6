"""Logged episodes in memory."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from all.core.tree import Tree, tree_paths
from all.datasets.log import Field, Labels
from all.datasets.names import abridged, listed
from all.datasets.rows import assemble
from all.datasets.schema import Schema
from all.datasets.steps import positions, split_steps


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Concatenated episodes, as arrays. An episode of T transitions has T+1 rows: the last is its final observation."""

    observation_space: Space
    action_space: Space
    observations: Tree
    actions: Tree  # taken at the row, in the environment's units; on a last row, any legal one
    rewards: np.ndarray  # that led to the row; 0 on a first row
    done: np.ndarray  # true on each episode's last row
    mask: np.ndarray  # 0 on a terminated last row
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # `action_mask`, `lives`, and infos laid out as rewards
    schema: Schema | None = None  # None only if the constructor was called without one
    inferred: tuple[str, ...] = ()  # "observations" and "actions", where the space was taken from the values
    notes: tuple[str, ...] = ()  # what the reader dropped, sorted or filled in

    @classmethod
    def from_arrays(
        cls,
        observations: Tree,
        actions: Tree,
        rewards: ArrayLike,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        next_observations: Tree = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        *,
        episodes: ArrayLike | None = None,
        action_mask: ArrayLike | None = None,
        lives: ArrayLike | None = None,
        max_episode_steps: int | None = None,
        infos: Mapping[str, ArrayLike] | None = None,
        interleaved: bool | None = None,
    ) -> Self:
        """From flat arrays with one entry per step: an observation, its action, and the reward for it. They are copied.

        An episode ends at `terminals` (terminated) or `timeouts` (truncated), where its id in `episodes` changes, and
        where the next observation differs from `next_observations`. If only `terminals` marks ends, episodes are also
        truncated after `max_episode_steps`. `infos` has numeric entries of each step's info. `interleaved` says
        whether an id that reappears after others continues its episode.
        """
        arrays = {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "terminals": terminals,
            "timeouts": timeouts,
            "next_observations": next_observations,
            "episodes": episodes,
            "action_mask": action_mask,
            "lives": lives,
            "infos": dict(infos) if infos else None,
        }
        log = split_steps(arrays, Labels(), max_episode_steps, interleaved)
        return cls(**assemble(log, (observation_space, action_space)))

    @property
    def episodes(self) -> int:
        return int(np.count_nonzero(self.done))

    @property
    def transitions(self) -> int:
        return len(self.done) - self.episodes

    @property
    def lengths(self) -> np.ndarray:
        """The number of transitions in each episode."""
        return np.diff(np.flatnonzero(self.done), prepend=-1) - 1

    def returns(self, discount_factor: float = 1.0) -> np.ndarray:
        """Each episode's discounted return."""
        sizes = self.lengths + 1
        discounts = float(discount_factor) ** np.maximum(np.arange(sizes.max()) - 1, 0)
        return np.add.reduceat(self.rewards * discounts[positions(sizes)], np.cumsum(sizes) - sizes)

    def summary(self) -> str:
        returns, terminated = self.returns(), terminations(self)
        return (
            f"{_counted(self.episodes, 'episode')}, {_counted(self.transitions, 'transition')}; "
            f"{terminated:,} terminated, {self.episodes - terminated:,} truncated\n"
            f"returns: mean {returns.mean():.5g}, std {returns.std():.5g}, "
            f"lowest {returns.min():.5g}, highest {returns.max():.5g}\n"
        ) + "\n".join([self._side("observations"), self._side("actions"), *self.notes])

    def _side(self, role: str) -> str:
        space = self.action_space if role == "actions" else self.observation_space
        fields: tuple[Field, ...] = getattr(self.schema, role, ())
        text = f"{role}: {' '.join(str(space).split()):.200}"
        if role in self.inferred:
            text += ", inferred from the data"
        if shown := [_described(each) for each in fields if each != Field("")]:
            text += f"; from {abridged(shown)}"
        is_guess = role == "actions" and role in self.inferred and not isinstance(space, Box)
        if is_guess and not any(each.is_text for each in fields):
            text += "\nintegers are read as discrete; action_low and action_high in --columns make them continuous"
        return text

    def fingerprint(self) -> str:
        """A checksum of every array, to detect changed data. It is not cryptographic."""
        extras = dict(sorted(self.extras.items()))
        columns = (self.observations, self.actions, self.rewards, self.done, self.mask, extras)
        sums = [
            f"{path} {values.shape} {values.dtype} {zlib.crc32(np.ascontiguousarray(values).data)}"
            for path, values in tree_paths(columns)
        ]
        return hashlib.sha256("\n".join(sums).encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"Dataset({_counted(self.episodes, 'episode')}, {_counted(self.transitions, 'transition')})"


def terminations(dataset: Dataset) -> int:
    return int(np.count_nonzero(dataset.mask[dataset.done] == 0))


def _described(column: Field) -> str:
    name = column.name or "a column"
    if column.labels:
        return f"{name} ({listed(column.labels)})"
    return f"{name} minus {column.offset:.15g}" if column.offset else name


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
