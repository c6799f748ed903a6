"""What a saved policy is worth, from logged data alone."""

import dataclasses
import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from torch import Tensor
from torch.nn import functional

from all.agents.offline.fqe import FQE
from all.approximation import FixedTarget, QContinuous, QNetwork
from all.core import Settings, setting
from all.core.tree import Tree, tree_map
from all.datasets import Dataset, read_dataset
from all.drivers.learner import Learner
from all.environments.source import EnvironmentSettings
from all.experiments.offline.collecting import logged_space
from all.experiments.offline.logged import logged_rows
from all.experiments.offline.reenactment import LoggedStates
from all.experiments.reporting.progress import Progress
from all.memory import ExperienceReplayBuffer
from all.nn.layers import ActionRange
from all.parts import Kit
from all.parts.critics import ensemble
from all.parts.networks import NetworkSettings
from all.parts.optimizers import OptimizerSettings
from all.parts.task import PartSettings, has_images
from all.policies.layout import ActionLayout
from all.presets.run_preset import UPDATES_THAT_REPAY_COMPILING, RunPreset

TARGET_PERIOD = 100  # updates; with each copy, values look one step further ahead
HORIZONS, FEWEST_UPDATES, MOST_UPDATES = 4, 5_000, 200_000  # four horizons hold 98% of the discount's weight
LARGEST_VALUE = 10  # what a typical reward, received for ever, is scaled to
_log = logging.getLogger("all")


@dataclass(frozen=True)
class Estimation(Settings):
    """Estimating"""

    updates: int | None = setting(None, "updates of Q; auto is enough for the discount factor", at_least=1)
    discount_factor: float | None = setting(None, "of the value; auto is the run's own", at_least=0, at_most=1)


@dataclass(frozen=True)
class Estimate:
    """Discounted returns from the dataset's first states: the policy's `value`, and the data's own."""

    value: float
    discount_factor: float
    logged_value: float

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        return (
            f"estimated value {self.value:.4g}, against the data's own {self.logged_value:.4g}, "
            f"at discount factor {self.discount_factor:g}"
        )


def read_for(preset: RunPreset, env: str, source: Any, columns: Any) -> tuple[RunPreset, Dataset]:
    """The dataset, and the preset without those bodies that the data has been through, or that change its rewards."""
    spec = gymnasium.registry.get(env)
    limit = preset.environment.max_episode_steps or (spec.max_episode_steps if spec else None)
    bodies = replace(preset.bodies, clip_rewards=False, episodic_lives=False)
    preset = replace(preset, observation_space=logged_space(preset), environment=EnvironmentSettings(), bodies=bodies)
    return preset, read_dataset(source, columns, (preset.observation_space, preset.action_space), limit)


def estimate(preset: RunPreset, learner: Learner, dataset: Dataset, wanted: Estimation, quiet: bool) -> Estimate:
    """Of the policy that evaluation plays, in the data's own rewards and over whole games."""
    discount = preset.config.discount_factor if wanted.discount_factor is None else wanted.discount_factor
    horizon = 1 / (1 - discount) if discount < 1 else float(dataset.lengths.max())
    enough = round(HORIZONS * horizon) * TARGET_PERIOD
    updates = wanted.updates or min(max(enough, FEWEST_UPDATES), MOST_UPDATES)
    if updates < enough / 2:
        message = "With %d updates the estimate looks at most %d steps ahead; this discount needs --updates %d."
        _log.warning(message, updates, math.ceil(updates / TARGET_PERIOD), enough)

    rows, frames = logged_rows(preset, dataset), preset.bodies.frame_stack
    states, layout = LoggedStates(rows, dataset, frames), ActionLayout(preset.action_space)
    encode = (lambda actions: actions) if isinstance(preset.action_space, Discrete) else _Vectors(layout)
    actions, memories = states.reenact(learner.for_evaluation(), encode)
    if memories is not None:  # a row's value depends on what the policy remembers there, so Q sees that too
        rows["observation"] = rows["observation"], memories
        frame_space = Tuple([preset.frame_space, Box(-np.inf, np.inf, memories.shape[1:])])
        preset = replace(preset, frame_space=frame_space, parts=preset.parts.replace(model=None))
    rows["actions"] = encode(tree_map(torch.tensor, rows["actions"])).numpy()
    rows["next_actions"] = actions.roll(-1, 0).numpy()

    rewards = dataset.rewards[1:][~dataset.done[:-1]].astype(float)
    scale = LARGEST_VALUE / horizon / (math.sqrt(np.square(rewards).mean()) or 1.0)
    # A tenth wider than need be, since clipping the noise round a value that lies on a bound would bias it.
    least, most = min(0.0, rewards.min()), max(0.0, rewards.max())
    margin = (most - least) / 10
    bounds = ((least - margin) * scale * horizon, (most + margin) * scale * horizon)
    agent = _agent(preset, updates, FQE.Config(discount_factor=discount, reward_scale=scale), actions, dataset, bounds)
    agent.fill(rows, frames)

    progress = Progress(0, updates, quiet, updates)
    try:
        for update in range(updates):
            agent.learn_offline()
            if update % TARGET_PERIOD == 0:
                progress.update(update)
    finally:
        progress.close(agent.updates)
    values = torch.cat([agent.q.eval(states.at(part), actions[part]) for part in states.parts(states.firsts)])
    return Estimate(values.double().mean().item() / scale, discount, float(dataset.returns(discount).mean()))


def _agent(
    preset: RunPreset, updates: int, config: Any, actions: Tensor, dataset: Dataset, bounds: tuple[float, float]
) -> FQE:
    """It sees observations through the same kind of encoder as the policy, and has layers of its own."""
    task = replace(preset.task(), schedule_steps=updates)
    sees_images = has_images(task.observation_space, task.frames)
    theirs = preset.parts[NetworkSettings]
    is_wide = max(theirs.hidden, default=0) >= 256
    hidden = (256,) if sees_images else (256, 256) if is_wide else (64, 64)
    networks = replace(theirs, hidden=hidden, activation="relu", norm="none", observation_scaler="standard")
    optimizer = OptimizerSettings(lr=3e-4 if sees_images or is_wide else 1e-3, final_lr_fraction=0.02)
    kit, target = Kit(task, PartSettings([networks, optimizer]), config), FixedTarget(TARGET_PERIOD)
    q: QNetwork | QContinuous
    if isinstance(task.action_space, Discrete):
        q = QNetwork(**ensemble(kit, 1, int(task.action_space.n), 0), target=target)
    else:
        q = QContinuous(**ensemble(kit, 1, 1, actions.shape[1]), target=target)
    return FQE(
        replace(config, minibatch_size=64 if sees_images else 256),
        compile=updates >= UPDATES_THAT_REPAY_COMPILING,
        q=q,
        bounds=bounds if config.discount_factor < 1 else (-math.inf, math.inf),
        memory=ExperienceReplayBuffer(dataset.transitions),
    )


class _Vectors:
    """Any action as one vector: a one-hot code of each discrete control, then the continuous values, scaled to ±1."""

    def __init__(self, layout: ActionLayout) -> None:
        self._layout, self._range = layout, ActionRange(layout.box)

    def __call__(self, actions: Tree) -> Tensor:
        layout, (indices, values) = self._layout, self._layout.split(actions)
        parts = [functional.one_hot(indices[:, control].long(), n).float() for control, n in enumerate(layout.choices)]
        if layout.size:  # a Gaussian's mean may lie outside the bounds, to which the environment clips it
            low, high = torch.from_numpy(layout.box.low), torch.from_numpy(layout.box.high)
            parts.append(self._range.inverse(values.clamp(low, high)))
        return torch.cat(parts, -1)
