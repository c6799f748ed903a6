from dataclasses import dataclass

import torch

from all.agents.configs import ContinuousControlConfig
from all.approximation import QContinuous, Temperature, optimize
from all.core import setting
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import ActorSettings, CriticOnlySettings, Kit, OwnCriticSettings, TemperatureSettings
from all.policies import SoftDeterministicPolicy


class SAC(ReplayAgent):
    """Soft actor-critic (arXiv 1812.05905): each Q regresses on r + γ·(min Q′(s′, a′) − α·log π(a′|s′)), π minimizes
    α·log π − min Q, and α holds π's entropy at a target.

    Q is `q`, π is `policy`, and α is `temperature`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousControlConfig):
        target_entropy: float = setting(-1.0, "target entropy, in nats for each continuous action dimension")
        n_critics: int = 2
        initial_temperature: float = 0.1  # from 1, it would take thousands of updates to fall
        polyak_rate: float = 0.01

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorSettings, TemperatureSettings
    q: QContinuous
    policy: SoftDeterministicPolicy
    temperature: Temperature

    def build(self, kit: Kit) -> None:
        self.q, self.policy, self.temperature = kit.critics(), kit.soft_policy(), kit.temperature()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        alpha = self.temperature.value

        next_actions, next_log_probs = self.policy.no_grad(batch.next_states)
        next_returns = self.q.target_returns(batch.next_states, next_actions).plus(-alpha * next_log_probs)
        targets = self.targets(batch, next_returns)
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        actions, log_probs = self.policy(batch.states)
        policy_loss = batch.mean(alpha * log_probs - self.q.returns(batch.states, actions).mean.amin(0))
        optimize(policy_loss, self.policy)

        entropy = -batch.mean(log_probs)
        self.temperature.tune(entropy, self.config.target_entropy * actions[0].numel())
        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "entropy": entropy, "temperature": alpha}
        return {**metrics, **returns.errors(targets)}
