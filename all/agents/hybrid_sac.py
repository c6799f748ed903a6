from dataclasses import dataclass

import torch

from all.agents.sac import SAC
from all.approximation import QContinuous, Temperature, optimize
from all.core import setting
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import ActorSettings, CriticOnlySettings, Kit, OwnCriticSettings, TemperatureSettings
from all.policies import SoftHybridPolicy


class HybridSAC(ReplayAgent):
    """Soft actor-critic for actions with a discrete part d and a continuous part c (arXiv 1912.11077).

    Q(s, c) has a value for each d, over which expectations are exact; c is sampled. Each part has its own temperature.
    """

    @dataclass(frozen=True)
    class Config(SAC.Config):
        entropy_ratio: float = setting(
            0.3, "target entropy of the discrete actions, as a fraction of the maximum", at_least=0, at_most=1
        )

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorSettings, TemperatureSettings
    q: QContinuous
    policy: SoftHybridPolicy
    temperature: Temperature
    discrete_temperature: Temperature

    def build(self, kit: Kit) -> None:
        self.q, self.policy, self.temperature = kit.critics(), kit.soft_policy(), kit.temperature()
        self.discrete_temperature = kit.temperature()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        config, alpha_c, alpha_d = self.config, self.temperature.value, self.discrete_temperature.value

        next_d, next_c, next_log_probs = self.policy.no_grad(batch.next_states)
        next_returns = self.q.target_returns(batch.next_states, next_c).reduce(
            config.target_reduction, config.target_mix
        )
        targets = batch.backup(
            next_returns.under(next_d.probs).plus(alpha_d * next_d.entropy() - alpha_c * next_log_probs)
        )
        taken_d, taken_c = self.policy.split(batch.actions)
        returns = self.q.returns(batch.states, taken_c).of(taken_d)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        d, c, log_probs = self.policy(batch.states)
        entropy_d, entropy_c = batch.mean(d.entropy()), -batch.mean(log_probs)
        value = batch.mean((d.probs * self.q.returns(batch.states, c).mean.amin(0)).sum(-1))
        policy_loss = -(value + alpha_d * entropy_d + alpha_c * entropy_c)
        optimize(policy_loss, self.policy)

        self.temperature.tune(entropy_c, config.target_entropy * c.shape[1])
        self.discrete_temperature.tune(entropy_d, config.entropy_ratio * batch.mean(d.greatest_entropy()))
        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "entropy": entropy_c, "discrete_entropy": entropy_d}
        return {**metrics, **returns.errors(targets)}
