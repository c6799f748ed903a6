from dataclasses import dataclass
from typing import Any

import torch

from all.agents.configs import ContinuousControlConfig
from all.approximation import QContinuous, optimize
from all.core import setting
from all.drivers.replay import Phase, ReplayAgent
from all.memory import Batch
from all.parts import ActorSettings, CriticOnlySettings, Kit, NoiseSettings, OwnCriticSettings
from all.policies import DeterministicPolicy, GaussianNoise


class TD3(ReplayAgent):
    """Twin delayed DDPG (arXiv 1802.09477): each Q regresses on r + γ·min Q′(s′, π′(s′) + clip(ε, ±c)), and on every
    d-th update π ascends Q₁.

    ε has standard deviation `smoothing`, c is `smoothing_clip`, and d is `policy_delay`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousControlConfig):
        smoothing: float = setting(
            0.2, "standard deviation of the target policy noise, in units of half the action range", at_least=0
        )
        smoothing_clip: float = setting(0.5, "clip on that noise, in the same units", at_least=0)
        policy_delay: int = setting(2, "critic updates for each policy update", at_least=1)
        n_critics: int = 2
        noise_scale: float = 0.2
        polyak_rate: float = 0.02

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorSettings, NoiseSettings
    q: QContinuous
    policy: DeterministicPolicy

    def build(self, kit: Kit) -> None:
        # The critics' targets follow on every update, so with a delayed policy they take smaller steps.
        self.q = kit.critics(kit.target(getattr(self.config, "policy_delay", 1)))
        self.policy, self.noise = kit.deterministic_policy(), kit.noise()

    def __init__(self, config: Any = None, **parts: Any) -> None:
        super().__init__(config, **parts)
        self.smooth = GaussianNoise(self.policy.space, self.config.smoothing, self.config.smoothing_clip, self.device)

    def phases(self) -> list[Phase]:
        return [(self.update, 1), (self.update_policy, self.config.policy_delay)]

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_actions = self.smooth(self.policy.target(batch.next_states))
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))
        returns = self.q.returns(batch.states, batch.actions)
        loss = batch.critic_loss(returns.loss(targets))
        optimize(loss, self.q)
        return {"q_loss": loss, **returns.errors(targets)}

    def update_policy(self, batch: Batch) -> dict[str, torch.Tensor]:
        loss = -batch.mean(self.q.returns(batch.states, self.policy(batch.states)).mean[0])
        optimize(loss, self.policy)
        return {"policy_loss": loss}
