from dataclasses import dataclass
from typing import Literal

import torch

from all.agents.offline.candidates import scores, with_logged
from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, optimize
from all.core import setting
from all.drivers.replay import ReplayAgent
from all.functional.statistics import unit_scaled
from all.memory import Batch
from all.parts import ActorSettings, GaussianSettings, Kit, OwnCriticSettings, TargetSettings
from all.policies.drawing import DrawingPolicy


class AWAC(ReplayAgent):
    """Advantage-weighted actor-critic (arXiv 2006.09359): each Q regresses on r + γ·min Q′(s′, a′ ~ π), and π maximizes
    Σ w·log π(a|s), where w is the minibatch's softmax of A/λ, and A = min Q(s, a) − mean min Q(s, a′ ~ π).

    λ is `advantage_temperature`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        advantage_temperature: float = setting(1.0, "λ: lower follows the best actions more closely", above=0)
        weighting: Literal["softmax", "exp"] = setting("exp", "softmax of A/λ over the minibatch, or exp(A/λ)")
        max_weight: float = setting(5.0, "bound on exp(A/λ), for --weighting exp", above=0)
        n_samples: int = setting(1, "actions sampled for the advantage's baseline", at_least=1, at_most=1_000)
        normalize_advantages: bool = setting(True, "divide advantages by their root mean square in each minibatch")

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, GaussianSettings
    q: QContinuous
    policy: DrawingPolicy

    def build(self, kit: Kit) -> None:
        self.q, self.memory = kit.critics(), kit.replay()
        self.policy = kit.gaussian_policy()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_actions = self.policy.sample(batch.next_states)
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        pi = self.policy(batch.states)
        samples = pi.draw(self.policy.noise(batch.states, self.config.n_samples))
        values = scores(self.q, batch.states, with_logged(batch.actions, samples)).amin(0)
        weights = self.weigh(values[:, 0] - values[:, 1:].mean(-1), batch)
        policy_loss = -batch.mean(weights * pi.log_prob(batch.actions))
        optimize(policy_loss, self.policy)

        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "q_mean": returns.mean.mean()}
        return {**metrics, "priorities": returns.error(targets)}

    def weigh(self, advantages: torch.Tensor, batch: Batch) -> torch.Tensor:
        """The softmax is scaled to a mean of 1, since the loss is a mean where the paper's is a sum."""
        config = self.config
        advantages = unit_scaled(advantages, batch.weights) if config.normalize_advantages else advantages
        exponents = advantages / config.advantage_temperature
        if config.weighting == "exp":
            return exponents.exp().clamp(max=config.max_weight)
        shares = exponents.softmax(0)
        return shares / batch.mean(shares)
