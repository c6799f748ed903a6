from dataclasses import dataclass

import torch

from all.agents.sac import SAC
from all.approximation import QContinuous, Temperature, optimize
from all.core import InputError, setting
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.nn import Returns
from all.parts import ActorSettings, CriticOnlySettings, CriticSettings, Kit, OwnCriticSettings, TemperatureSettings
from all.policies import SoftDeterministicPolicy


class TQC(ReplayAgent):
    """Truncated quantile critics (arXiv 2005.04269): SAC in which the target pools all N critics' quantiles and drops
    the largest d·N, and the policy ascends the critics' mean.

    d is `dropped_quantiles`.
    """

    @dataclass(frozen=True)
    class Config(SAC.Config):
        dropped_quantiles: int = setting(1, "largest quantiles left out of the target, for each critic", at_least=0)
        q_head: str = "qr"
        n_quantiles: int | None = 15

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorSettings, TemperatureSettings
    q: QContinuous
    policy: SoftDeterministicPolicy
    temperature: Temperature

    @staticmethod
    def check(kit: Kit) -> None:
        own = kit.settings[CriticSettings]
        if own.q_head not in ("qr", "iqn"):
            raise InputError(f"tqc needs equally likely quantiles, so --q-head {own.q_head} cannot work; qr and iqn do")
        if getattr(kit.config, "dropped_quantiles", 0) >= own.quantiles:
            raise InputError(f"--dropped-quantiles must be below --n-quantiles, {own.quantiles}")
        if kit.config.target_reduction != "min":
            raise InputError("tqc pools its critics, so --target-reduction cannot apply; sac with --q-head qr takes it")

    def build(self, kit: Kit) -> None:
        self.q, self.policy, self.temperature = kit.critics(), kit.soft_policy(), kit.temperature()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        alpha = self.temperature.value

        next_actions, next_log_probs = self.policy.no_grad(batch.next_states)
        quantiles = self.q.target_returns(batch.next_states, next_actions).values
        pooled = quantiles.transpose(0, 1).flatten(1).sort(-1).values
        kept = pooled[:, : pooled.shape[1] - len(quantiles) * self.config.dropped_quantiles]
        targets = batch.backup(Returns(kept, torch.full_like(kept, 1 / kept.shape[1])).plus(-alpha * next_log_probs))
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        actions, log_probs = self.policy(batch.states)
        policy_loss = batch.mean(alpha * log_probs - self.q(batch.states, actions))
        optimize(policy_loss, self.policy)

        entropy = -batch.mean(log_probs)
        self.temperature.tune(entropy, self.config.target_entropy * actions[0].numel())
        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "entropy": entropy, "temperature": alpha}
        return {**metrics, **returns.errors(targets)}
