"""Telling a day that really ends from an endless process that a time limit cuts (arXiv 1712.00378)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from all.core import Settings, StateArray, setting
from all.core.state import as_array
from all.core.tree import Tree, tree_leaves
from all.drivers.extension import Extension
from all.parts import Kit
from all.parts.task import has_images

EPISODES = 6  # that decide
SHORTEST = 4  # steps; in fewer, chance would often look like a clock or a pay
MOST_ROWS = 20_000  # that are watched for them


class Played(NamedTuple):
    """A whole episode."""

    observations: np.ndarray  # [row, column]
    rewards: np.ndarray  # one for each step
    is_truncated: bool


def find_days(episodes: Sequence[Played]) -> tuple[bool | None, bool]:
    """Whether the task is over when an episode has run its course, if that shows; and whether its last step then pays.

    Episodes that terminate are days too, if most are equally long and none is longer.
    """
    truncated = [each for each in episodes if each.is_truncated]
    if len(truncated) > 1:
        pays_late = pays_at_the_end([each.rewards for each in truncated])
        return pays_late or tells_the_time([each.observations for each in truncated]), pays_late
    most = max((len(each.rewards) for each in episodes), default=0)
    longest = [each.rewards for each in episodes if len(each.rewards) == most]
    return (True, pays_at_the_end(longest)) if len(longest) > max(len(episodes) / 2, 1) else (None, False)


def columns_of(observation: Tree) -> np.ndarray:
    """Those of the first environment."""
    return np.concatenate([as_array(leaf[0]).ravel() for leaf in tree_leaves(observation)], dtype=float)


def tells_the_time(episodes: Sequence[np.ndarray]) -> bool:
    """Whether the end shows in the observations, which are [row, column] for each episode."""
    acted_on, last = np.concatenate([each[:-1] for each in episodes]), np.stack([each[-1] for each in episodes])
    if len(acted_on) < SHORTEST * len(episodes):
        return False
    if ((last.min(0) > acted_on.max(0)) | (last.max(0) < acted_on.min(0))).any():
        return True
    # A clock may wrap round or stop at the end. Then it reads alike before each last step, and at no other time.
    before = np.stack([each[-2] for each in episodes])
    clock = (before == before[0]).all(0)
    return len(episodes) == int((acted_on[:, clock] == before[0, clock]).all(1).sum())


def pays_at_the_end(episodes: Sequence[np.ndarray]) -> bool:
    """Whether several episodes' rewards jump at the last step, as they do nowhere else."""
    jumps = [abs(np.diff(rewards)) for rewards in episodes if len(rewards) >= SHORTEST]
    if not jumps:
        return False
    usual = np.sqrt(np.concatenate([each[:-1] ** 2 for each in jumps]).mean())
    return sum(bool(each[-1] > max(2 * each[:-1].max(), 4 * usual)) for each in jumps) > 1


class Days(Extension):
    """Nothing follows a day's last step, so no value is bootstrapped there. A day is known by its first episodes: the
    observation tells the time, or the last step pays."""

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        truncation: Literal["auto", "ends", "cuts"] = setting(
            "cuts", "whether a time limit really ends the task, or cuts an endless one; auto finds out where γ is auto"
        )

    unsaved = ("_past",)
    reads_observations = False  # it copies the few that it needs

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        truncation = kit.settings[Days.Config].truncation
        is_open = truncation == "auto" and kit.config.adapt_discount and not has_images(kit.task.observation_space)
        return truncation == "ends" or bool(is_open)

    def build(self, kit: Kit) -> None:
        self.is_day, self.pays_late = self.config.truncation == "ends", False
        self.rows_left = 0 if self.is_day else MOST_ROWS
        # The first environment's episodes, with the reward as the last column.
        self.truncated: list[np.ndarray] = []
        self.terminated: list[np.ndarray] = []
        self.rows: list[np.ndarray] = []
        self._past = kit.task.past

    def revise(self, states: StateArray) -> StateArray:
        if self.rows_left:
            self._watch(self._past.own_part(states) if self._past else states)  # averages tell the time in any task
        if self.is_day and True in states.done.tolist():
            return states.update("mask", states.mask * ~states.done)
        return states

    def cut(self) -> None:
        self.rows = []

    def _watch(self, states: StateArray) -> None:
        self.rows_left -= 1
        self.rows.append(columns_of((states.observation, states.reward)))
        if as_array(states.done)[0]:
            self._note(np.stack(self.rows), is_truncated=bool(states.mask[0]))
            self.rows = []
        if not self.rows_left:
            self.truncated, self.terminated, self.rows = [], [], []

    def _note(self, episode: np.ndarray, is_truncated: bool) -> None:
        """Of those that terminate, only a run of equally long ones is kept, and only their pay matters."""
        if not is_truncated:
            self.terminated = [each for each in self.terminated if len(each) == len(episode)]
        episodes = self.truncated if is_truncated else self.terminated
        if len(episode) > 1:
            episodes.append(episode)
        if len(episodes) == EPISODES:
            is_day, self.pays_late = find_days([Played(x[:, :-1], x[1:, -1], is_truncated) for x in episodes])
            self.is_day, self.rows_left = is_truncated and bool(is_day), 0
