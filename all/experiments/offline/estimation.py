"""Off-policy evaluation: a saved policy's value, from logged data alone."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from torch import Tensor
from torch.nn import functional

from all.core import InputError, Settings, setting
from all.core.random import derive_seed, forked_random
from all.core.tree import Tree, tree_map
from all.datasets import Dataset, read_dataset
from all.datasets.splitting import independent_episodes, standardized
from all.drivers.learner import Learner
from all.environments.source import EnvironmentSettings
from all.experiments.offline.confidence import interval
from all.experiments.offline.doubly_robust import beyond_limits, correction_weights, episode_gains, step_weights
from all.experiments.offline.fitting import FittedValues, scoring_critics
from all.experiments.offline.logged import logged_rows, logged_space
from all.experiments.offline.logged_states import LoggedStates
from all.experiments.offline.seen import Seen, read_seen, remember, unseen
from all.experiments.offline.support import Support
from all.experiments.offline.training_data import unbounded, with_days_ended
from all.experiments.offline.verdict import Estimate
from all.experiments.progress import Progress
from all.extensions import Durations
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
    if preset.schema and not preset.schema.has_environment and isinstance(preset.action_space, Box):
        schema = unbounded(preset.schema)
        dataset = read_dataset(source, columns, (logged_space(preset), None), limit, schema=schema, amounts=True)
        if dataset.action_space.shape == preset.action_space.shape:
            return dataset
    spaces = logged_space(preset), preset.action_space
    return read_dataset(source, columns, spaces, limit, schema=preset.schema, offsets=preset.offsets)


def seen_by(path: Path, preset: RunPreset, record: dict[str, Any]) -> list[Seen]:
    """What a run lists at `path`; or, if it has no such file, all of the log that its `record` names."""
    source, columns = record["settings"].get("dataset"), record["settings"].get("columns")
    if path.exists() or source is None:
        return read_seen(path)
    try:
        return remember(read_for(preset, record["env"], source, columns))
    except InputError:
        _log.warning("This run's own log is gone. The verdict holds only if this one has none of its episodes.")
        return []


def estimate(
    preset: RunPreset,
    learner: Learner,
    dataset: Dataset,
    wanted: Estimation,
    seed: int,
    quiet: bool,
    seen: Sequence[Seen] = (),
) -> Estimate:
    """On the episodes that the policy has not `seen`. If there are none it uses all, and gives no verdict."""
    dataset, fresh = with_days_ended(preset, dataset), unseen(dataset, seen)
    estimator = Estimator(preset, independent_episodes(dataset, fresh if fresh.any() else ~fresh), wanted, seed)
    progress = Progress(0, estimator.updates, quiet, estimator.updates)
    try:
        if fresh.any() and not fresh.all():
            progress.say(f"Leaving out {(~fresh).sum():,} transitions that the policy was trained or chosen on")
        return estimator.estimate(learner, progress.update, is_fresh=bool(fresh.any()))[0]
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
        if preset.parts[Durations.Config].duration:
            raise InputError(
                "an estimate discounts by the step, so it cannot judge a policy that learned with --duration"
            )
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
        self._logged: float | None = None

    def estimate(
        self, learner: Learner, tick: Callable[[int], object], is_fresh: bool = True
    ) -> tuple[Estimate, np.ndarray]:
        """And the policy's gain in each episode. `tick` is called often, with the number of updates so far.

        `is_fresh` says that the policy was neither trained nor chosen on these episodes.
        """
        dataset, rows = self._dataset, logged_rows(self._preset, self._dataset)
        rows |= {"reward": dataset.rewards, "mask": dataset.mask}  # whatever a user's body makes of them
        layout = ActionLayout(self._preset.action_space)
        if self._logged is None:
            with forked_random(derive_seed(self._seed, 0)):
                self._logged = self._logged_value(rows, lambda _: tick(0))
        with forked_random(derive_seed(self._seed, 1)):
            vectors = _Vectors(layout)
            states = LoggedStates(rows, dataset, self._preset.bodies.frame_stack)
            chosen, memories = states.replay(learner.for_evaluation(), vectors, self._preset.change_limit)
            logged = vectors(tree_map(torch.tensor, rows["actions"]), clip=False)
            of_chosen, of_logged = self._action_values(rows, memories, chosen, logged, tick)

        steps, matrix = np.flatnonzero(~dataset.done), standardized(rows["observation"])
        discounts, deviations = self._discount * rows["mask"][steps + 1], (logged - chosen).numpy()[steps]
        rewards, advantages = rows["reward"][steps + 1], (of_chosen - of_logged)[:, steps]
        errors = rewards + discounts * of_chosen[:, steps + 1] - of_logged[:, steps]
        weights = step_weights(dataset, self._discount)
        corrections = correction_weights(matrix, deviations, steps, discounts, weights)
        of_critics = episode_gains(dataset, advantages, errors, weights, corrections)
        from_starts, gains = of_critics[:, scoring_critics(dataset.episodes), np.arange(dataset.episodes)]
        difference, (low, high) = float(from_starts.mean()), interval(gains, of_critics[1].mean(-1))

        support = Support(dataset, matrix, chosen, logged)
        asked, untried = support.untried_actions()
        unvisited, total = support.unvisited_states(), weights[1].sum() / dataset.episodes
        # Beyond the log the critics only guess. An untried action's advantage may as well have the other sign, and an
        # unvisited state may pay as little or as much as any logged one, or nothing if episodes can terminate.
        guessed = 2 * (np.abs(advantages[:, asked]) * untried).mean()
        extremes = np.append(rewards, rewards * rows["mask"][steps + 1]) - rewards.mean()
        low = min(low, difference) - total * (guessed - unvisited * extremes.min())
        high = max(high, difference) + total * (guessed + unvisited * extremes.max())
        estimate = Estimate(
            value=self._logged + difference,
            discount_factor=self._discount,
            logged_value=self._logged,
            logged_return=float(dataset.returns(self._discount).mean()),
            interval=(float(low), float(high)),
            episodes=dataset.episodes if is_fresh else 0,
            distance=float(np.abs(deviations).sum(1).mean() / 2 / (len(layout.choices) + layout.size)),
            unsupported=max(float(untried.mean()), unvisited),
        )
        return estimate, gains

    def _action_values(
        self,
        rows: dict[str, Tree],
        memories: np.ndarray | None,
        chosen: Tensor,
        logged: Tensor,
        tick: Callable[[int], object],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each critic's Q, in every row, of the policy's action and of the logged one."""
        preset = self._preset
        if memories is not None:  # value depends on the policy's recurrent state, so Q sees that too
            rows = {**rows, "observation": (rows["observation"], memories)}
            frame_space = Tuple([preset.frame_space, Box(-np.inf, np.inf, memories.shape[1:])])
            preset = replace(preset, frame_space=frame_space, parts=preset.parts.replace(model=None))
        choices = 0
        if isinstance(preset.action_space, Discrete):
            choices, chosen, logged = int(preset.action_space.n), chosen.argmax(1), logged.argmax(1)
        rows = {**rows, "actions": logged.numpy(), "next_actions": chosen.roll(-1, 0).numpy()}
        q = FittedValues(preset, rows, choices, self._discount, self._horizon)
        q.fit(self.updates, self._period, tick)
        states, every = LoggedStates(rows, self._dataset, preset.bodies.frame_stack), np.arange(len(chosen))
        return q.of(states, every, chosen), q.of(states, every, logged)

    def _logged_value(self, rows: dict[str, Tree], tick: Callable[[int], object]) -> float:
        """The mean return, and where a time limit cut an episode, the behaviour policy's value from there on."""
        dataset, discount = self._dataset, self._discount
        returns, shares = dataset.returns(discount), beyond_limits(dataset, discount)
        if shares.mean() < 1e-6:
            return float(returns.mean())
        nothing = torch.zeros(len(dataset.done), dtype=torch.int64)
        rows = {name: rows[name] for name in ("observation", "reward", "done", "mask")}
        rows |= {"actions": nothing.numpy(), "next_actions": nothing.numpy()}
        states = LoggedStates(rows, dataset, self._preset.bodies.frame_stack)
        v = FittedValues(self._preset, rows, 1, discount, self._horizon)
        n_steps = int(min(LOGGED_STEPS, np.median(dataset.lengths)))
        v.fit(math.ceil(self.updates / n_steps), self._period, tick, n_steps)
        return float((returns + shares * v.of(states, np.flatnonzero(dataset.done), nothing)).mean())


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
