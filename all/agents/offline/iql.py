from dataclasses import dataclass

import torch

from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, VNetwork, optimize
from all.core import InputError, setting
from all.drivers.replay import ReplayAgent
from all.functional import expectile_loss
from all.functional.statistics import unit_scaled
from all.memory import Batch
from all.nn.returns import MeanReturns
from all.parts import ActorSettings, GaussianSettings, Kit, OwnCriticSettings, TargetSettings
from all.policies.drawing import DrawingPolicy


class IQL(ReplayAgent):
    """Implicit Q-learning (arXiv 2110.06169): V regresses on the τ-expectile of min Q′(s, a), each Q on r + γ·V(s′),
    and π maximizes exp(A/λ)·log π(a|s), where A = min Q′ − V. No action outside the data is ever valued.

    τ is `expectile`, and λ, the paper's 1/β, is `advantage_temperature`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        expectile: float = setting(0.7, "expectile τ of V: 0.5 is the mean, near 1 the maximum", above=0, below=1)
        advantage_temperature: float = setting(1.0, "λ: lower follows the best actions more closely", above=0)
        # On noiseless data, advantages are only the critics' errors, and a few rows would outweigh the rest.
        max_weight: float = setting(10.0, "bound on exp(A/λ)", above=0)
        # One action's advantage shrinks with the time step, which no scale of the rewards can know.
        normalize_advantages: bool = setting(True, "divide advantages by their root mean square in each minibatch")

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, GaussianSettings
    q: QContinuous
    v: VNetwork
    policy: DrawingPolicy

    @staticmethod
    def check(kit: Kit) -> None:
        if kit.config.target_reduction == "none":
            raise InputError("iql has one V for all its critics, so --target-reduction none cannot work; min does")

    def build(self, kit: Kit) -> None:
        self.v = kit.value()
        self.q, self.memory = kit.critics(), kit.replay()
        self.policy = kit.gaussian_policy()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        config = self.config

        logged = self.q.target_returns(batch.states, batch.actions).reduce(config.target_reduction, config.target_mix)
        values = self.v(batch.states)
        v_loss = batch.mean(expectile_loss(values, logged.mean, config.expectile))

        targets = batch.backup(MeanReturns.around(self.v.eval(batch.next_states)))
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))

        advantages = logged.mean - values.detach()
        advantages = unit_scaled(advantages, batch.weights) if config.normalize_advantages else advantages
        weights = (advantages / config.advantage_temperature).exp().clamp(max=config.max_weight)
        policy_loss = -batch.mean(weights * self.policy(batch.states).log_prob(batch.actions))

        optimize(v_loss + q_loss + policy_loss, self.v, self.q, self.policy)
        metrics = {"q_loss": q_loss, "v_loss": v_loss, "policy_loss": policy_loss, "q_mean": returns.mean.mean()}
        return {**metrics, "priorities": returns.error(targets)}
