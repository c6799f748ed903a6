from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from all.agents.configs import ContinuousControlConfig
from all.approximation import Approximation, QContinuous, Temperature, optimize
from all.core import InputError, setting
from all.core.saving import find
from all.drivers.replay import Phase, ReplayAgent
from all.memory import Batch
from all.nn import Returns
from all.parts import ActorSettings, CriticOnlySettings, Kit, OwnCriticSettings, TemperatureSettings
from all.parts.cores import CoreSettings
from all.parts.weights import to_unit_norm


class XQC(ReplayAgent):
    """Soft actor-critic with well-conditioned critics (arXiv 2509.25174): batch normalization, a categorical loss on
    scaled rewards, and each unit's weights projected to norm 1 after every step.

    Each Q learns r + γ·(Z′(s′, a′) − α·log π(a′|s′)), where Z′ is the target critic with the lower mean. Critics see
    (s, a) and (s′, a′) as one batch, so that its statistics fit both.
    """

    @dataclass(frozen=True)
    class Config(ContinuousControlConfig):
        target_entropy: float = setting(-0.5, "target entropy, in nats for each continuous action dimension")
        policy_delay: int = setting(2, "critic updates for each policy update", at_least=1)
        n_critics: int = 2
        critic_hidden: tuple[int, ...] | None = (128, 128)
        norm: str = "batch"
        q_head: str = "categorical"
        n_atoms: int = 101
        v_min: float = -5
        v_max: float = 5
        reward_scaler: str = "adaptive"  # type: ignore[assignment]
        initial_temperature: float = 0.01
        final_lr_fraction: float = 0.1
        polyak_rate: float = 0.01
        replay_start_size: int = 250

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorSettings, TemperatureSettings
    q: QContinuous
    temperature: Temperature

    @staticmethod
    def check(kit: Kit) -> None:
        if kit.settings[CoreSettings].core != "none":
            raise InputError("xqc's batch statistics cannot go with a --core; --frame-stack can, and so can sac")

    def build(self, kit: Kit) -> None:
        self.q, self.policy, self.temperature = kit.critics(), kit.soft_policy(), kit.temperature()
        condition(self.q, self.policy)

    def phases(self) -> list[Phase]:
        return [(self.update, 1), (self.update_policy, self.config.policy_delay)]

    def update(self, batch: Batch) -> dict[str, Tensor]:
        next_actions, next_log_probs = self.policy.explore(batch.next_states)
        returns, next_returns = both_returns(self.q, batch, batch.actions, next_actions)
        targets = self.targets(batch, next_returns.plus(-self.temperature.value * next_log_probs))
        loss = batch.critic_loss(returns.loss(targets))
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": returns.mean.mean(), **returns.errors(targets)}

    def update_policy(self, batch: Batch) -> dict[str, Tensor]:
        alpha = self.temperature.value
        actions, log_probs = self.policy(batch.states)
        loss = batch.mean(alpha * log_probs - self.q.returns(batch.states, actions).mean.amin(0))
        optimize(loss, self.policy)

        entropy = -batch.mean(log_probs)
        self.temperature.tune(entropy, self.config.target_entropy * actions[0].numel())
        return {"policy_loss": loss, "entropy": entropy, "temperature": alpha}


class HybridXQC(ReplayAgent):
    """For actions with a discrete part d and a continuous part c. As in `HybridSAC`, expectations over d are exact."""

    @dataclass(frozen=True)
    class Config(XQC.Config):
        entropy_ratio: float = setting(
            0.3, "target entropy of the discrete actions, as a fraction of the maximum", at_least=0, at_most=1
        )

    capturable = True
    uses, check = XQC.uses, staticmethod(XQC.check)
    q: QContinuous
    temperature: Temperature

    def build(self, kit: Kit) -> None:
        self.q, self.policy, self.temperature = kit.critics(), kit.soft_policy(), kit.temperature()
        self.discrete_temperature = kit.temperature()
        condition(self.q, self.policy)

    def phases(self) -> list[Phase]:
        return [(self.update, 1), (self.update_policy, self.config.policy_delay)]

    def update(self, batch: Batch) -> dict[str, Tensor]:
        (d, c), (next_d, next_c, next_log_probs) = (
            self.policy.split(batch.actions),
            self.policy.explore(batch.next_states),
        )
        returns, next_returns = both_returns(self.q, batch, c, next_c)
        bonus = self.discrete_temperature.value * next_d.entropy() - self.temperature.value * next_log_probs
        next_returns = next_returns.reduce(self.config.target_reduction, self.config.target_mix)
        returns, targets = returns.of(d), batch.backup(next_returns.under(next_d.probs).plus(bonus))
        loss = batch.critic_loss(returns.loss(targets))
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": returns.mean.mean(), **returns.errors(targets)}

    def update_policy(self, batch: Batch) -> dict[str, Tensor]:
        d, c, log_probs = self.policy(batch.states)
        entropy_d, entropy_c = batch.mean(d.entropy()), -batch.mean(log_probs)
        value = batch.mean((d.probs * self.q.returns(batch.states, c).mean.amin(0)).sum(-1))
        loss = -(value + self.discrete_temperature.value * entropy_d + self.temperature.value * entropy_c)
        optimize(loss, self.policy)

        self.temperature.tune(entropy_c, self.config.target_entropy * c.shape[1])
        self.discrete_temperature.tune(entropy_d, self.config.entropy_ratio * batch.mean(d.greatest_entropy()))
        return {"policy_loss": loss, "entropy": entropy_c, "discrete_entropy": entropy_d}


def condition(q: QContinuous, policy: Approximation) -> None:
    for part in (q, policy):
        part.projection = to_unit_norm(part.model)
        for norm in find(part.model, nn.BatchNorm1d):
            norm.momentum = 0.01
    target: Any = q.target_network
    target.reset()


def both_returns(q: QContinuous, batch: Batch, actions: Tensor, next_actions: Tensor) -> tuple[Returns, Returns]:
    """Z(s, a) and Z′(s′, a′)."""
    pairs, rows = (batch.both_states, torch.cat([actions, next_actions])), actions.shape[0]
    with torch.no_grad():
        target: Any = q.target_network
        next_returns = target.model(*pairs, whole=True).rows(slice(rows, None))
    return q.returns(*pairs).rows(slice(rows)), next_returns
