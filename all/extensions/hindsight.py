"""Replaying a transition as if its goal were one that came later."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from all.core import InputError, Settings, setting
from all.core.tree import Tree
from all.drivers.extension import Extension
from all.drivers.replay import ReplayAgent
from all.environments.goals import GoalJudge
from all.memory import Batch, Window
from all.parts import Kit
from all.parts.cores import CoreSettings
from all.parts.task import ACHIEVED, DESIRED, has_goals

FURTHEST = 128  # steps ahead from which a goal is taken


class Hindsight(Extension):
    """Hindsight experience replay (arXiv 1707.01495), with goals from later in the same episode.

    What does not depend on the goal is kept: any other part of the reward, and a termination such as a crash.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        hindsight: float = setting(
            0.0, "hindsight experience replay: share of each batch relabelled with a future goal", at_least=0, at_most=1
        )

    needs_environment = True

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        return bool(kit.settings[Hindsight.Config].hindsight)

    def prepare(self, kit: Kit) -> None:
        if not isinstance(kit.config, ReplayAgent.Config):
            raise InputError("--hindsight cannot go with an agent that has no replay buffer")
        if not has_goals(kit.observation_space):
            raise InputError(f"--hindsight cannot go with observations that lack {ACHIEVED} or {DESIRED}")
        if kit.settings[CoreSettings].core != "none" or kit.task.frames > 1:
            raise InputError("--hindsight cannot go with a --core or --frame-stack")
        if kit.task.has_bodies:
            raise InputError("--hindsight needs the environment's own observations, so no --body")
        if kit.task.offsets.by_path.keys() & {(ACHIEVED,), (DESIRED,)}:
            raise InputError("--hindsight needs the environment's own goals, so they can have no --observation-offset")
        kit.share_scaler((DESIRED,), (ACHIEVED,))  # any that was achieved may be replayed as desired

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        reached, ends = rows["observation"][ACHIEVED], np.flatnonzero(rows["mask"] == 0)
        if len(ends) and np.array_equal(reached[ends], reached[ends - 1]):
            raise InputError("--hindsight needs the goal that an episode ended on; log next observations, or pass 0")

    @cached_property
    def judge(self) -> GoalJudge:
        return GoalJudge(self.environment)

    def transform(self, batch: Batch) -> Batch:
        assert batch.window
        draws = torch.rand(len(batch.window), dtype=torch.float64).numpy() / self.config.hindsight
        goals = later_goals(batch.window, draws.clip(max=1 - 1e-9)).repeat(batch.window.length - 1, 0)
        chosen = (draws < 1).repeat(batch.window.length - 1)
        if not chosen.any():
            return batch
        states, next_states = batch.fields["states"], batch.fields["next_states"]
        reached, old = (next_states["observation"][key].numpy()[chosen] for key in (ACHIEVED, DESIRED))
        goals, rewards = goals[chosen], batch.rewards.numpy()[chosen]

        rewards = self.judge.rewards(reached, goals) + (rewards - self.judge.rewards(reached, old))
        ends = next_states["mask"].numpy()[chosen] == 0
        if ends.any():
            ends[ends] = ~self.judge.explains_termination(reached[ends], old[ends])
        ends |= self.judge.terminations(reached, goals)

        def changed(column: torch.Tensor, values: np.ndarray) -> torch.Tensor:
            column = column.clone()
            column.numpy()[chosen] = values
            return column

        states, next_states = (
            {**each, "observation": {**each["observation"], DESIRED: changed(each["observation"][DESIRED], goals)}}
            for each in (states, next_states)
        )
        next_states["mask"] = changed(next_states["mask"], ~ends)
        return batch.replace(states=states, next_states=next_states, rewards=changed(batch.rewards, rewards))


def later_goals(window: Window, draws: np.ndarray) -> np.ndarray:
    """For each start, what a later step of its episode achieved. `draws` are uniform, and choose the step."""
    ahead = window.resized(1 + FURTHEST)
    steps_left = np.logical_and.accumulate(ahead.follows[1:]).sum(0)
    return ahead.take("observation", 1 + (draws * steps_left).astype(np.int64)[None])[ACHIEVED][0]
