"""Fitted Q evaluation with cross-fitting: each critic of an ensemble scores the episodes that it was not fitted on."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from all.agents.offline.fqe import FQE
from all.approximation import FixedTarget, QContinuous, QNetwork
from all.core.spaces import all_choices
from all.core.tree import Tree
from all.experiments.offline.logged_states import LoggedStates
from all.memory import ExperienceReplayBuffer
from all.parts import CriticSettings, Kit
from all.parts.critics import ensemble
from all.parts.networks import SET_ENCODERS, NetworkSettings
from all.parts.optimizers import OptimizerSettings
from all.parts.task import PartSettings, has_images
from all.presets.run_preset import UPDATES_THAT_REPAY_COMPILING, RunPreset

MEMBERS = 4
LARGEST_VALUE = 10  # what a typical reward, received for ever, is scaled to


def scoring_critics(episodes: int) -> np.ndarray:
    """For each episode, the critic that never learns from it."""
    return np.arange(episodes) % MEMBERS


class FittedValues:
    """Q, for the policy whose actions are `rows["next_actions"]`: vectors, or indices below `choices`.

    It sees observations through the same kind of encoder as the run's policy, and has layers of its own.
    """

    def __init__(self, preset: RunPreset, rows: dict[str, Tree], choices: int, discount: float, horizon: float) -> None:
        self._preset, self._choices, self._discount = preset, choices, discount
        results = np.append(False, ~rows["done"][:-1])
        rewards, stops = rows["reward"].astype(float), 1 - discount * rows["mask"].astype(float)
        # Q is learned as its distance from the one constant that fits best. Otherwise, with rewards of 100 ± 1, the
        # last percent of that constant would outweigh all that tells two policies apart.
        self._level = rewards[results].sum() / stops[results].sum() if discount < 1 else 0.0
        shifted = rewards - self._level * stops
        size = max(math.sqrt(np.square(shifted[results]).mean()), 1e-6 * abs(self._level) / horizon)
        self._scale = LARGEST_VALUE / horizon / (size or 1.0)
        # A tenth wider than need be, since clipping the noise round a value that lies on a bound would bias it.
        least, most = min(0.0, rewards[results].min()), max(0.0, rewards[results].max())
        bounds = (least - (most - least) / 10, most + (most - least) / 10) if discount < 1 else (-math.inf, math.inf)
        self._bounds = tuple((bound * horizon - self._level) * self._scale for bound in bounds)
        episodes = np.cumsum(~results) - 1
        weights = np.ones((len(rewards), MEMBERS), np.float32)
        if episodes[-1] > 0:
            weights[np.arange(len(rewards)), scoring_critics(episodes[-1] + 1)[episodes]] = 0
        self._rows = {**rows, "reward": (shifted * self._scale).astype(np.float32), "critic_masks": weights}

    def fit(self, updates: int, period: int, tick: Callable[[int], object], n_steps: int = 1) -> None:
        """Values look `n_steps` further ahead after each `period` updates, when `tick` hears how many are done."""
        agent = self._agent(updates, period, n_steps)
        agent.fill(self._rows, self._preset.bodies.frame_stack)
        for update in range(updates):
            agent.learn_offline()
            if update % period == 0:
                tick(update)
        self._q = agent.q

    def of(self, states: LoggedStates, at: np.ndarray, actions: Tensor) -> np.ndarray:
        """Each member's values of those rows, in the log's own units. `actions` has one for every row."""
        q, device = self._q, self._q.device
        with torch.no_grad():
            parts = [q.returns(states.at(x).to(device), actions[x].to(device)).mean.cpu() for x in states.parts(at)]
        return torch.cat(parts, 1).double().numpy() / self._scale + self._level

    def _agent(self, updates: int, period: int, n_steps: int) -> FQE:
        task = replace(self._preset.task(), schedule_steps=updates)
        sees_images = has_images(task.observation_space, task.frames)
        theirs = self._preset.parts[NetworkSettings]
        is_wide = max(theirs.hidden, default=0) >= 256
        hidden = (256,) if sees_images else (256, 256) if is_wide else (64, 64)
        networks = replace(theirs, hidden=hidden, activation="relu", norm="none", observation_scaler="standard")
        is_by_state, is_joint = self._choices == 1, not self._choices and all_choices(task.action_space)
        if (is_by_state or is_joint) and theirs.encoder in SET_ENCODERS:  # neither value is split among the items
            networks = replace(networks, encoder="mlp")
        if is_by_state:
            task = replace(task, action_space=Discrete(1))
        optimizer = OptimizerSettings(lr=3e-4 if sees_images or is_wide else 1e-3, final_lr_fraction=0.02)
        config = FQE.Config(discount_factor=self._discount, n_steps=n_steps, minibatch_size=64 if sees_images else 128)
        kit = Kit(task, PartSettings([networks, optimizer, CriticSettings(share_encoder=sees_images)]), config)
        q: QNetwork | QContinuous
        if self._choices:
            q = QNetwork(**ensemble(kit, MEMBERS, self._choices, 0), target=FixedTarget(period))
        else:
            q = QContinuous(**ensemble(kit, MEMBERS, 1, self._rows["actions"].shape[1]), target=FixedTarget(period))
        memory = ExperienceReplayBuffer(int(np.count_nonzero(~self._rows["done"])))
        repays = updates * MEMBERS >= 2 * UPDATES_THAT_REPAY_COMPILING
        return FQE(config, compile=repays, q=q, bounds=self._bounds, memory=memory)
