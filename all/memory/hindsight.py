"""Hindsight experience replay (arXiv 1707.01495): replay a transition as if its goal were one that came later."""

from typing import Any, NamedTuple

import numpy as np

from all.memory.rows import Rows

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
FURTHEST = 128  # steps ahead from which a goal is taken


class Relabelled(NamedTuple):
    """`rewards` has one for each step of a return. A new goal may end the return sooner, or lift its termination."""

    goals: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    masks: np.ndarray


class Hindsight:
    """`judge` gives `rewards` and `terminations` for batches of achieved and desired goals.

    What does not depend on the goal is kept: any other part of the reward, and a termination such as a crash.
    """

    judge: Any = None

    def __init__(self, share: float) -> None:
        self.share = share

    def relabel(
        self, rows: Rows, starts: np.ndarray, lengths: np.ndarray, n_steps: int, draws: np.ndarray
    ) -> Relabelled:
        """For transitions at the positions `starts`. `draws` are uniform, and choose among the later steps."""
        columns, width, everyone = rows.columns, rows.width, np.arange(len(starts))
        ahead = starts[:, None] + width * np.arange(1, FURTHEST + 1)
        is_last = columns["done"].take(ahead) | (ahead >= (rows.count - 1) * width)
        is_last[:, -1] = True
        achieved, desired = (columns["observation"][key] for key in (ACHIEVED, DESIRED))
        goals = achieved.take(ahead[everyone, (draws * (is_last.argmax(1) + 1)).astype(np.int64)])

        steps = (starts[:, None] + width * np.minimum(np.arange(1, n_steps + 1), lengths[:, None])).ravel()
        reached, old, new = achieved.take(steps), desired.take(steps), goals.repeat(n_steps, 0)
        old_rewards = self.judge.rewards(reached, old)
        rewards = self.judge.rewards(reached, new) + (columns["reward"].take(steps) - old_rewards)
        ends = columns["mask"].take(steps) == 0
        if ends.any():
            ends[ends] = ~self.judge.explains_termination(reached[ends], old[ends])
        ends = (ends | self.judge.terminations(reached, new)).reshape(-1, n_steps)
        is_ended = ends.any(1)
        lengths = np.where(is_ended, np.minimum(ends.argmax(1) + 1, lengths), lengths)
        return Relabelled(goals, rewards.reshape(-1, n_steps), lengths, (~is_ended).astype(np.float32))
