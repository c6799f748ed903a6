from dataclasses import dataclass

import torch

from all.agents.configs import ActorCriticConfig
from all.approximation import Approximation, VNetwork, optimize
from all.core import setting
from all.drivers.rollout import RolloutAgent
from all.functional import squared_error
from all.memory import Batch
from all.parts import ActorCriticSettings, CriticOnlySettings, Kit, OwnCriticSettings


class A2C(RolloutAgent):
    """Advantage actor-critic (arXiv 1602.01783, made synchronous): ascend log π(a|s)·(R − V(s)) + β·H(π).

    R is the n-step return, and β is `entropy_weight`. With rollouts of one step, this is the one-step actor-critic of
    Sutton and Barto, section 13.5.
    """

    @dataclass(frozen=True)
    class Config(ActorCriticConfig):
        value_weight: float = setting(0.5, "weight of the value loss", at_least=0)
        entropy_weight: float = setting(0.01, "weight of the entropy bonus", at_least=0)
        steps: int = 200_000
        n_envs: int = 16
        n_steps: int = 8
        lam: float = 1.0

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorCriticSettings
    policy: Approximation
    v: VNetwork

    def build(self, kit: Kit) -> None:
        self.features, self.policy, self.v = kit.actor_critic()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        features = self.features(batch.states)
        distribution = self.policy(features)

        policy_loss = -batch.mean(distribution.log_prob(batch.actions) * batch.advantages)
        value_loss = batch.mean(squared_error(self.v(features), batch.returns))
        entropy = batch.mean(distribution.entropy())

        loss = policy_loss + self.config.value_weight * value_loss - self.config.entropy_weight * entropy
        optimize(loss, self.features, self.policy, self.v)
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
