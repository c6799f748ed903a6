"""Rollouts that work out advantages themselves, for agents that are written without a driver."""

from typing import Any

import torch
from torch import Tensor

from all.core import State, StateArray, Stateful
from all.core.tree import Tree, tree_map
from all.functional import gae


class GeneralizedAdvantageBuffer(Stateful):
    """A rollout buffer with GAE, for `n_steps` steps of `n_envs` environments. Values are `v` on top of `features`."""

    saved = ("_states", "_actions", "_rewards")

    def __init__(
        self,
        v: Any,
        features: Any,
        n_steps: int,
        n_envs: int,
        discount_factor: float = 1,
        lam: float = 1,
        compute_batch_size: int = 256,
    ) -> None:
        self._value = lambda states: v.target(features.target(states))
        self.n_steps, self.n_envs, self.discount_factor, self.lam = n_steps, n_envs, discount_factor, lam
        self.compute_batch_size = compute_batch_size
        self.weights: Tensor | None = None  # of the rows that `advantages` last gave
        self._states: list[State] = []
        self._actions: list[Tree] = []
        self._rewards: list[Tensor] = []

    def __len__(self) -> int:
        return len(self._states) * self.n_envs

    def store(self, states: State | None, actions: Tree, rewards: Any) -> None:
        """Add each environment's next state, the action taken there, and the reward that this action earned."""
        if states is None:
            return
        if len(self._states) == self.n_steps:
            raise RuntimeError(f"the buffer already holds its {self.n_steps} steps; call advantages() first")
        rows = states.flatten()
        if len(rows) != self.n_envs:
            raise ValueError(f"expected states of {self.n_envs} environments, but got {len(rows)}")
        actions = tree_map(torch.as_tensor, actions)
        self._states.append(rows)
        self._actions.append(actions if states.shape else tree_map(lambda leaf: leaf.unsqueeze(0), actions))
        self._rewards.append(torch.as_tensor(rewards, dtype=torch.float32, device=rows.device).reshape(self.n_envs))

    def advantages(self, next_states: State) -> tuple[StateArray, Tree, Tensor]:
        """Empty the buffer, and give states, actions and advantages, time-major.

        An episode's final state has advantage 0, and 0 in `weights`.
        """
        if len(self._states) < self.n_steps:
            raise RuntimeError(f"the buffer holds {len(self._states)} of its {self.n_steps} steps")
        rows = State.array([*self._states, next_states.flatten()])
        # A row after a lost life starts a transition with its own value; `gae` applies the mask to successors.
        unmasked = rows.update("mask", rows.mask.where(rows.done, 1.0))
        flat, size = unmasked.flatten(), self.compute_batch_size
        values = torch.cat([self._value(flat[at : at + size]) for at in range(0, len(flat), size)]).reshape(rows.shape)
        advantages = gae(torch.stack(self._rewards), values, rows.done, rows.mask, self.discount_factor, self.lam)
        states, actions = unmasked[:-1].flatten(), tree_map(lambda *leaves: torch.cat(leaves), *self._actions)
        self.weights = (~states.done).float()
        self._states, self._actions, self._rewards = [], [], []
        return states, actions, advantages.flatten()


class NStepAdvantageBuffer(GeneralizedAdvantageBuffer):
    """Each return runs to the rollout's end, or its episode's: the case λ = 1."""

    def __init__(self, v: Any, features: Any, n_steps: int, n_envs: int, discount_factor: float = 1) -> None:
        super().__init__(v, features, n_steps, n_envs, discount_factor, lam=1)
