from dataclasses import dataclass

import torch

from all.agents.offline.config import OfflineConfig
from all.approximation import QNetwork, optimize
from all.core import setting
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import ActorSettings, DuelingSettings, FixedExplorationSettings, Kit, OwnCriticSettings, TargetSettings
from all.policies import GreedyPolicy, best_legal
from all.policies.selectors import masked


class DiscreteCQL(ReplayAgent):
    """Conservative Q-learning with the exact gap (arXiv 2006.04779, equation 4): double DQN's loss plus
    α·(logsumexp Q(s, ·) − Q(s, a)), over the legal actions.

    α is `conservative_weight`.
    """

    @dataclass(frozen=True)
    class Config(OfflineConfig):
        conservative_weight: float = setting(1.0, "weight of the conservative penalty on Q values", at_least=0)
        polyak_rate: float = 0.01

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, DuelingSettings, FixedExplorationSettings
    q: QNetwork
    policy: GreedyPolicy

    def build(self, kit: Kit) -> None:
        self.q = kit.critics()
        self.policy = kit.greedy_policy(self.q)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_actions = best_legal(self.q.explore(batch.next_states), batch.next_states)
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))

        all_returns = self.q.returns(batch.states)
        returns = all_returns.of(batch.actions)
        gaps = masked(all_returns.mean, batch.states.get("action_mask")).logsumexp(-1) - returns.mean

        loss = batch.critic_loss(returns.loss(targets) + self.config.conservative_weight * gaps)
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": returns.mean.mean(), "gap": gaps.mean(), "priorities": returns.error(targets)}
