import math
from dataclasses import dataclass

import torch
from torch.nn.functional import softplus

from all.agents.offline.candidates import with_logged
from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, Temperature, optimize
from all.approximation.multiplier import Multiplier
from all.core import setting
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import ActorSettings, ConstraintSettings, Kit, OwnCriticSettings, TargetSettings
from all.policies.drawing import DrawingPolicy, SquashedGaussian


class CQL(ReplayAgent):
    """Conservative Q-learning (arXiv 2006.04779, appendix F): SAC, whose critics also minimize α·(w·gap − τ), while α
    maximizes it. gap = logsumexp(Q(s, a′) − log density(a′)) − Q(s, a), with a′ from π(s), π(s′) and a uniform.

    α is `multiplier`, w is `conservative_weight`, and τ is `gap_threshold`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        conservative_weight: float = setting(20.0, "weight of the conservative penalty on Q values", at_least=0)
        gap_threshold: float = setting(10.0, "τ: the Lagrange multiplier rises while the penalty is above this")
        n_samples: int = setting(3, "samples from each of π(s), π(s′) and a uniform", at_least=1, at_most=1_000)
        # On noiseless data the gap would fall for ever in the commonest states, and rare ones would never be fitted.
        bounded_gap: bool = setting(True, "the logged action is in the logsumexp too, so the gap stays above 0")
        soft_backup: bool = setting(False, "TD targets use a sampled action and its entropy bonus, as in sac")
        target_entropy: float = setting(-1.0, "target entropy, in nats for each continuous action dimension")
        lr: float = 3e-3
        initial_temperature: float = 0.1
        multiplier_lr: float = 0  # the paper's threshold is out of all scale here, and would let α sink

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, ConstraintSettings
    q: QContinuous
    policy: DrawingPolicy
    temperature: Temperature
    multiplier: Multiplier

    def build(self, kit: Kit) -> None:
        self.policy = kit.squashed_policy()
        self.q, self.memory = kit.critics(), kit.replay()
        self.temperature, self.multiplier = kit.multipliers()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        config, temperature, alpha = self.config, self.temperature.value, self.multiplier.value
        pi, next_pi = self.policy(batch.states), self.policy.no_grad(batch.next_states)

        next_actions, bonus = next_pi.mode, torch.zeros_like(batch.rewards)
        if config.soft_backup:
            draws, log_probs = next_pi.unsquashed(self.policy.noise(batch.states))
            next_actions, bonus = next_pi.squash(draws[:, 0]), -temperature * log_probs[:, 0]
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions).plus(bonus))

        others, log_densities = self._others(batch, pi, next_pi)
        compared = self.q.compare(batch.states, with_logged(batch.actions, others))
        returns = compared.of(torch.zeros_like(batch.rewards))
        gaps = (compared.mean[..., 1:] - log_densities).logsumexp(-1) - returns.mean
        gaps = softplus(gaps) if config.bounded_gap else gaps
        excess = batch.critic_loss(config.conservative_weight * gaps - config.gap_threshold)
        q_loss = batch.critic_loss(returns.loss(targets)) + alpha * excess
        optimize(q_loss, self.q)
        self.multiplier.ascend(excess)

        draws, log_probs = (x[:, 0] for x in pi.unsquashed(self.policy.noise(batch.states)))
        policy_loss = batch.mean(temperature * log_probs - self.q.returns(batch.states, pi.squash(draws)).mean.amin(0))
        optimize(policy_loss, self.policy)
        self.temperature.tune(-batch.mean(log_probs), config.target_entropy * self.policy.size)

        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "q_mean": returns.mean.mean(), "gap": gaps.mean()}
        return {**metrics, "temperature": temperature, "multiplier": alpha, "priorities": returns.error(targets)}

    @torch.no_grad()
    def _others(self, batch: Batch, *policies: SquashedGaussian) -> tuple[torch.Tensor, torch.Tensor]:
        """Actions from each of `policies` and from the uniform distribution, with their log-densities."""
        drawn = [pi.unsquashed(self.policy.noise(batch.states, self.config.n_samples)) for pi in policies]
        draws, log_probs = (torch.cat(each, 1) for each in zip(*drawn, strict=True))
        uniform = 2 * torch.rand(drawn[0][0].shape, device=draws.device) - 1
        log_uniform = torch.full_like(uniform[..., 0], -self.policy.size * math.log(2))
        return policies[0].range(torch.cat([draws.tanh(), uniform], 1)), torch.cat([log_probs, log_uniform], 1)
