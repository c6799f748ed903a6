"""Off-policy evaluation: a saved policy's value, from logged data alone."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from torch import Tensor
from torch.nn import functional

from all.core import Settings, setting
from all.core.random import derive_seed, forked_random
from all.core.tree import Tree, tree_map
from all.datasets import Dataset, read_dataset
from all.drivers.learner import Learner
from all.environments.source import EnvironmentSettings
from all.experiments.offline.collecting import logged_space
from all.experiments.offline.confidence import beyond_limits, interval
from all.experiments.offline.fitting import FittedValues
from all.experiments.offline.logged import logged_rows
from all.experiments.offline.logged_states import LoggedStates
from all.experiments.offline.support import action_support
from all.experiments.offline.training_data import unbounded
from all.experiments.offline.verdict import Estimate
from all.experiments.reporting.progress import Progress
from all.nn.layers import ActionRange
from all.policies.layout import ActionLayout
from all.presets.run_preset import RunPreset

HORIZONS = 4  # these hold 98% of the discount's weight
SHORTEST_PERIOD, USUAL_PERIOD = 10, 40  # updates; after each period, values look one step further ahead
FEWEST_UPDATES, MOST_UPDATES = 5_000, 200_000
LOGGED_STEPS = 10  # n of the behaviour policy's n-step returns, which need no off-policy correction
_log = logging.getLogger("all")


@dataclass(frozen=True)
class Estimation(Settings):
    """Estimating"""

    updates: int | None = setting(None, "gradient steps of fitted Q evaluation; auto suits the discount", at_least=1)
    discount_factor: float | None = setting(None, "γ of the estimate; auto is the run's own", at_least=0, at_most=1)


def read_for(preset: RunPreset, env: str, source: Any, columns: Any) -> Dataset:
    """In the policy's spaces, and by the names of the log that it learned from."""
    spec = gymnasium.registry.get(env)
    limit = preset.environment.max_episode_steps or (spec.max_episode_steps if spec else None)
    if preset.legend and not preset.legend.has_environment and isinstance(preset.action_space, Box):
        spaces, legend = (logged_space(preset), None), unbounded(preset.legend)
        dataset = read_dataset(source, columns, spaces, limit, legend=legend, amounts=True)
        if dataset.action_space.shape == preset.action_space.shape:
            return dataset
    return read_dataset(source, columns, (logged_space(preset), preset.action_space), limit, legend=preset.legend)


def estimate(
    preset: RunPreset, learner: Learner, dataset: Dataset, wanted: Estimation, seed: int, quiet: bool
) -> Estimate:
    estimator = Estimator(preset, dataset, wanted, seed)
    progress = Progress(0, estimator.updates, quiet, estimator.updates)
    try:
        return estimator.estimate(learner, progress.update)
    finally:
        progress.close(estimator.updates)


class Estimator:
    """Estimates the evaluation policy's value, in unclipped rewards and over whole episodes, not lives.

    Every policy is fitted with the same random numbers, to make estimates comparable. The automatic number of
    updates stays within `budget`, unless the discount factor needs more.
    """

    def __init__(
        self, preset: RunPreset, dataset: Dataset, wanted: Estimation, seed: int, budget: int = MOST_UPDATES
    ) -> None:
        # Without those bodies that the data has been through, or that change its rewards.
        bodies, space = replace(preset.bodies, clip_rewards=False, episodic_lives=False), logged_space(preset)
        self._preset = replace(preset, observation_space=space, environment=EnvironmentSettings(), bodies=bodies)
        self._dataset, self._seed = dataset, seed
        self._discount = preset.discount_factor if wanted.discount_factor is None else wanted.discount_factor
        self._horizon = 1 / (1 - self._discount) if self._discount < 1 else float(dataset.lengths.max())
        self._steps = round(HORIZONS * self._horizon)
        enough = self._steps * USUAL_PERIOD
        most = min(max(budget, self._steps * SHORTEST_PERIOD), MOST_UPDATES)
        self.updates = wanted.updates or min(max(enough, FEWEST_UPDATES), most)
        self._period = max(SHORTEST_PERIOD, self.updates // self._steps)
        if (ahead := math.ceil(self.updates / self._period)) < self._steps / 2:
            message = "With %d updates the estimate looks at most %d steps ahead; this discount needs %d updates."
            _log.warning(message, self.updates, ahead, enough)
        self._logged: np.ndarray | None = None

    def estimate(self, learner: Learner, tick: Callable[[int], None]) -> Estimate:
        """`tick` is called often, with the number of updates so far."""
        preset, dataset = self._preset, self._dataset
        rows, layout = logged_rows(preset, dataset), ActionLayout(preset.action_space)
        observations, vectors = rows["observation"], _Vectors(layout)
        if self._logged is None:
            with forked_random(derive_seed(self._seed, 0)):
                self._logged = self._logged_values(rows, lambda _: tick(0))
        with forked_random(derive_seed(self._seed, 1)):
            states = LoggedStates(rows, dataset, preset.bodies.frame_stack)
            chosen, memories = states.replay(learner.for_evaluation(), vectors)
            if memories is not None:  # value depends on the policy's recurrent state, so Q sees that too
                rows["observation"] = observations, memories
                frame_space = Tuple([preset.frame_space, Box(-np.inf, np.inf, memories.shape[1:])])
                preset = replace(preset, frame_space=frame_space, parts=preset.parts.replace(model=None))
            logged = vectors(tree_map(torch.tensor, rows["actions"]), clip=False)
            choices = int(preset.action_space.n) if isinstance(preset.action_space, Discrete) else 0
            actions, taken = (each.argmax(1) if choices else each for each in (chosen, logged))
            rows |= {"actions": taken.numpy(), "next_actions": actions.roll(-1, 0).numpy()}
            q = FittedValues(preset, rows, choices, self._discount, self._horizon)
            q.fit(self.updates, self._period, tick)
            values, steps = q.of(states, states.firsts, actions), np.flatnonzero(~dataset.done)
            advantages = q.of(states, steps, actions) - q.of(states, steps, taken)
        distance, unsupported = action_support(observations, steps, chosen, logged)
        return Estimate(
            float(values.mean()),
            self._discount,
            float(self._logged.mean()),
            float(dataset.returns(self._discount).mean()),
            interval(values - self._logged, advantages, dataset, self._discount),
            dataset.episodes,
            distance / (len(layout.choices) + layout.size),
            unsupported,
        )

    def _logged_values(self, rows: dict[str, Tree], tick: Callable[[int], None]) -> np.ndarray:
        """Each episode's return, and where a time limit cut it, the behaviour policy's value from there on."""
        dataset, discount = self._dataset, self._discount
        returns, shares = dataset.returns(discount), beyond_limits(dataset, discount)
        if shares.mean() < 1e-6:
            return returns
        nothing = torch.zeros(len(dataset.done), dtype=torch.int64)
        rows = {name: rows[name] for name in ("observation", "reward", "done", "mask")}
        rows |= {"actions": nothing.numpy(), "next_actions": nothing.numpy()}
        states = LoggedStates(rows, dataset, self._preset.bodies.frame_stack)
        v = FittedValues(self._preset, rows, 1, discount, self._horizon)
        if discount == 1:  # an endless sum has no value, so it looks just as far as the policy's does
            v.fit(self.updates, self._period, tick)
            return v.of(states, states.firsts, nothing)
        n_steps = int(min(LOGGED_STEPS, np.median(dataset.lengths)))
        v.fit(math.ceil(self.updates / n_steps), self._period, tick, n_steps)
        return returns + shares * v.of(states, np.flatnonzero(dataset.done), nothing)


class _Vectors:
    """Any action as one vector: a one-hot code of each discrete dimension, then the continuous ones, scaled to ±1."""

    def __init__(self, layout: ActionLayout) -> None:
        self._layout, self._range = layout, ActionRange(layout.box)

    def __call__(self, actions: Tree, clip: bool = True) -> Tensor:
        layout, (indices, values) = self._layout, self._layout.split(actions)
        parts = [functional.one_hot(indices[:, control].long(), n).float() for control, n in enumerate(layout.choices)]
        if layout.size:  # a Gaussian's mean may lie outside the bounds, to which the environment clips it
            low, high = torch.from_numpy(layout.box.low), torch.from_numpy(layout.box.high)
            parts.append(self._range.inverse(values.clamp(low, high) if clip else values))
        return torch.cat(parts, -1)
