from dataclasses import dataclass

import torch

from all.agents.configs import ActorCriticConfig
from all.approximation import Approximation, VNetwork, optimize
from all.core import setting
from all.drivers.rollout import RolloutAgent
from all.functional import clipped_surrogate, normalize, squared_error
from all.memory import Batch
from all.parts import ActorCriticSettings, CriticOnlySettings, Kit, OwnCriticSettings


class PPO(RolloutAgent):
    """Proximal policy optimization (arXiv 1707.06347, equation 9): maximize L^CLIP − c₁·L^VF + c₂·S.

    ε is `clip`, c₁ is `value_weight`, and c₂ is `entropy_weight`.
    """

    @dataclass(frozen=True)
    class Config(ActorCriticConfig):
        clip: float = setting(0.2, "clip range ε of the probability ratio", above=0)
        value_weight: float = setting(0.5, "weight of the value loss", at_least=0)
        entropy_weight: float = setting(0.0, "weight of the entropy bonus", at_least=0)
        normalize_advantages: bool = setting(False, "standardize advantages in each minibatch")
        advantage_rollouts: int = 20  # a minibatch's own deviation would make a rare disaster look worth risking
        n_envs: int = 8
        n_steps: int = 64
        epochs: int = 8
        minibatches: int = 2

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorCriticSettings
    policy: Approximation
    v: VNetwork

    def build(self, kit: Kit) -> None:
        self.features, self.policy, self.v = kit.actor_critic()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        config = self.config
        features = self.features(batch.states)
        distribution = self.policy(features)

        log_ratios = distribution.log_prob(batch.actions) - batch.log_probs
        ratios = log_ratios.exp()
        advantages = normalize(batch.advantages, batch.weights) if config.normalize_advantages else batch.advantages
        policy_loss = batch.mean(clipped_surrogate(ratios, advantages, config.clip))
        value_loss = batch.mean(squared_error(self.v(features), batch.returns))
        entropy = batch.mean(distribution.entropy())

        loss = policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy
        optimize(loss, self.features, self.policy, self.v)
        kl = batch.mean(ratios - 1 - log_ratios)
        return {"total_loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": kl}
