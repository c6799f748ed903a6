from dataclasses import dataclass
from typing import Any

import torch

from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, optimize
from all.core import setting
from all.drivers.replay import Phase, ReplayAgent
from all.memory import Batch
from all.nn.layers import ActionRange
from all.parts import ActorSettings, Kit, NoiseSettings, OwnCriticSettings
from all.policies import DeterministicPolicy, GaussianNoise


class TD3BC(ReplayAgent):
    """TD3 with behaviour cloning (arXiv 2106.06860): TD3's critics, and π minimizes (π(s) − a)² − α·Q₁ / mean |Q₁|.

    α is `q_weight`. The mean is taken at π's actions, and has no gradient.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        q_weight: float = setting(2.5, "α: weight of normalized Q against behaviour cloning", at_least=0)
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
        self.q = kit.critics(kit.target(self.config.policy_delay))
        self.policy, self.noise = kit.deterministic_policy(), kit.noise()

    def __init__(self, config: Any = None, **parts: Any) -> None:
        super().__init__(config, **parts)
        self._scaled = ActionRange(self.policy.space).to(self.device).inverse
        self.smooth = GaussianNoise(self.policy.space, self.config.smoothing, self.config.smoothing_clip, self.device)

    def phases(self) -> list[Phase]:
        return [(self.update, 1), (self.update_policy, self.config.policy_delay)]

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_actions = self.smooth(self.policy.target(batch.next_states))
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))
        returns = self.q.returns(batch.states, batch.actions)
        loss = batch.critic_loss(returns.loss(targets))
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": returns.mean.mean(), "priorities": returns.error(targets)}

    def update_policy(self, batch: Batch) -> dict[str, torch.Tensor]:
        actions = self.policy(batch.states)
        values = self.q.returns(batch.states, actions).mean[0]
        cloning_loss = batch.mean((self._scaled(actions) - self._scaled(batch.actions)).square().mean(-1))
        scale = batch.mean(values.detach().abs()).clamp(min=1e-8)
        loss = cloning_loss - self.config.q_weight * batch.mean(values) / scale
        optimize(loss, self.policy)
        return {"policy_loss": loss, "cloning_loss": cloning_loss}
