from dataclasses import dataclass

import torch

from all.agents.configs import ActorCriticConfig
from all.approximation import Approximation, VNetwork, optimize
from all.core import InputError
from all.drivers.rollout import RolloutAgent
from all.functional import squared_error
from all.memory import Batch
from all.memory.rollout import EpisodeRollout
from all.parts import ActorCriticSettings, CriticOnlySettings, Kit, OwnCriticSettings


class VPG(RolloutAgent):
    """REINFORCE with a baseline (Williams, 1992; Sutton and Barto, section 13.4): ascend log π(a|s)·(G − V(s)).

    G is the return of a whole episode, so batches have no fixed shape, and the update stays eager.
    """

    @dataclass(frozen=True)
    class Config(ActorCriticConfig):
        n_steps: int = 500
        lam: float = 1.0
        lr: float = 5e-3

    uses = OwnCriticSettings, CriticOnlySettings, ActorCriticSettings
    policy: Approximation
    v: VNetwork
    memory: EpisodeRollout

    @staticmethod
    def check(kit: Kit) -> None:
        if (n := kit.task.n_envs) > 1:
            raise InputError(f"vpg learns from whole episodes of one environment, not {n}; a2c takes any --n-envs")

    def build(self, kit: Kit) -> None:
        self.features, self.policy, self.v = kit.actor_critic()
        self.memory = EpisodeRollout(self.config.n_steps)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        features = self.features(batch.states)
        baselines = self.v(features)

        log_probs = self.policy(features).log_prob(batch.actions)
        policy_loss = -batch.mean(log_probs * (batch.returns - baselines.detach()))
        value_loss = batch.mean(squared_error(baselines, batch.returns))

        optimize(policy_loss + value_loss, self.features, self.policy, self.v)
        return {"policy_loss": policy_loss, "value_loss": value_loss}
