from dataclasses import dataclass

import torch

from all.approximation import QNetwork, Temperature, optimize
from all.core import setting
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import ActorSettings, CriticOnlySettings, Kit, OwnCriticSettings, TemperatureSettings
from all.policies import SoftmaxPolicy


class DiscreteSAC(ReplayAgent):
    """Soft actor-critic with exact expectations over actions (arXiv 1910.07207): each Q regresses on
    r + γ·(π(s′)·min Q′(s′, ·) + α·H(π(s′))), and π maximizes π·min Q + α·H(π).
    """

    @dataclass(frozen=True)
    class Config(ReplayAgent.Config):
        # With less than this, a policy can settle early on one that drifts away. The paper has 0.98.
        entropy_ratio: float = setting(0.75, "target entropy, as a fraction of the maximum", at_least=0, at_most=1)
        hidden: tuple[int, ...] = (128, 128)
        minibatch_size: int = 128
        update_frequency: float = 4
        n_steps: int = 5
        n_critics: int = 2
        final_lr_fraction: float = 0.02
        polyak_rate: float = 0.01
        initial_temperature: float = 0.2  # any colder, and the softmax may saturate before the critics know anything

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorSettings, TemperatureSettings
    q: QNetwork
    policy: SoftmaxPolicy
    temperature: Temperature

    def build(self, kit: Kit) -> None:
        self.q, self.policy, self.temperature = kit.critics(), kit.soft_policy(), kit.temperature()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        config, alpha = self.config, self.temperature.value

        next_pi = self.policy.no_grad(batch.next_states)
        next_returns = self.q.target_returns(batch.next_states).reduce(config.target_reduction, config.target_mix)
        targets = batch.backup(next_returns.under(next_pi.probs).plus(alpha * next_pi.entropy()))
        all_returns = self.q.returns(batch.states)
        returns = all_returns.of(batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        pi = self.policy(batch.states)
        entropy = batch.mean(pi.entropy())
        policy_loss = -batch.mean((pi.probs * all_returns.mean.detach().amin(0)).sum(-1)) - alpha * entropy
        optimize(policy_loss, self.policy)

        self.temperature.tune(entropy, config.entropy_ratio * batch.mean(pi.greatest_entropy()))
        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "entropy": entropy, "temperature": alpha}
        return {**metrics, **returns.errors(targets)}
