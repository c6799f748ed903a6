from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, optimize
from all.core import setting
from all.core.tree import Tree
from all.drivers.replay import Phase, ReplayAgent
from all.memory import Batch
from all.nn.layers import ActionRange
from all.parts import ActorSettings, Kit, NoiseSettings, OwnCriticSettings
from all.policies import DeterministicPolicy, GaussianNoise


class ReBRAC(ReplayAgent):
    """Revisited BRAC (arXiv 2305.09836): TD3 with layer norm in its critics, and the distance from the data in both
    losses. Each Q regresses on r + γ·(min Q′(s′, a′) − β₂·|a′ − â′|²), where a′ is TD3's target action and â′ the
    logged one, and π minimizes β₁·|π(s) − a|² − min Q / mean |min Q|.

    β₁ is `actor_penalty`, and β₂ is `critic_penalty`. Distances are between actions scaled to ±1.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        # The paper tunes both for each dataset. Much less than this lets values diverge on a log with no noise.
        actor_penalty: float = setting(0.2, "β₁: weight of the actor's behaviour cloning penalty", at_least=0)
        critic_penalty: float = setting(0.2, "β₂: weight of the behaviour cloning penalty in TD targets", at_least=0)
        smoothing: float = setting(
            0.2, "standard deviation of the target policy noise, in units of half the action range", at_least=0
        )
        smoothing_clip: float = setting(0.5, "clip on that noise, in the same units", at_least=0)
        policy_delay: int = setting(2, "critic updates for each policy update", at_least=1)
        critic_hidden: tuple[int, ...] | None = (128, 128)
        polyak_rate: float = 0.02

    capturable = True
    uses = OwnCriticSettings, ActorSettings, NoiseSettings
    q: QContinuous
    policy: DeterministicPolicy

    def build(self, kit: Kit) -> None:
        self.q = kit.using(norm="layer").critics(kit.target(self.config.policy_delay))
        self.policy, self.noise = kit.deterministic_policy(), kit.noise()
        # As state fields, logged actions reach the end of an n-step return. Online steps have none, so no penalty.
        self.optional_info = {"logged_action": np.zeros(self.policy.space.shape), "is_logged": 0.0}

    def __init__(self, config: Any = None, **parts: Any) -> None:
        super().__init__(config, **parts)
        self._scaled = ActionRange(self.policy.space).to(self.device).inverse
        self.smooth = GaussianNoise(self.policy.space, self.config.smoothing, self.config.smoothing_clip, self.device)

    def fill(self, rows: dict[str, Tree], frames: int = 1) -> None:
        info = {**rows.get("info", {}), "logged_action": rows["actions"], "is_logged": ~rows["done"]}
        super().fill({**rows, "info": info}, frames)

    def phases(self) -> list[Phase]:
        return [(self.update, 1), (self.update_policy, self.config.policy_delay)]

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        following = batch.next_states
        next_actions = self.smooth(self.policy.target(following))
        distances = self._distances(next_actions, following["logged_action"]) * following["is_logged"]
        next_returns = self.q.target_returns(following, next_actions).plus(-self.config.critic_penalty * distances)
        targets = self.targets(batch, next_returns)
        returns = self.q.returns(batch.states, batch.actions)
        loss = batch.critic_loss(returns.loss(targets))
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": returns.mean.mean(), "priorities": returns.error(targets)}

    def update_policy(self, batch: Batch) -> dict[str, torch.Tensor]:
        actions = self.policy(batch.states)
        values = self.q.returns(batch.states, actions).mean.amin(0)
        cloning_loss = batch.mean(self._distances(actions, batch.actions))
        scale = batch.mean(values.detach().abs()).clamp(min=1e-8)
        loss = self.config.actor_penalty * cloning_loss - batch.mean(values) / scale
        optimize(loss, self.policy)
        return {"policy_loss": loss, "cloning_loss": cloning_loss}

    def _distances(self, actions: torch.Tensor, logged: torch.Tensor) -> torch.Tensor:
        return (self._scaled(actions) - self._scaled(logged)).square().sum(-1)
