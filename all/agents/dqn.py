from dataclasses import dataclass

import torch

from all.approximation import QNetwork, optimize
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import DeepQSettings, DuelingSettings, ExplorationSettings, Kit
from all.policies import GreedyPolicy, best_legal


class DQN(ReplayAgent):
    """Deep Q-learning (Mnih et al., Nature 2015): Q(s, a) regresses on r + γ·max Q′(s′, ·).

    Q is `q`, and Q′ its target. The loss is the Q head's own, so with other heads this is C51 (arXiv 1707.06887),
    QR-DQN (1710.10044), IQN (1806.06923) or FQF (1911.02140).
    """

    @dataclass(frozen=True)
    class Config(ReplayAgent.Config):
        steps: int = 50_000
        hidden: tuple[int, ...] = (128, 128)
        minibatch_size: int = 128
        update_frequency: float = 4
        n_steps: int = 3  # longer returns would follow too many held random actions
        final_lr_fraction: float = 0.02  # keeps the last policy as good as the best
        clip_grad: float = 10
        target_update_frequency: int = 400
        exploration_fraction: float = 0.2

    capturable = True
    uses = DuelingSettings, DeepQSettings, ExplorationSettings
    q: QNetwork
    policy: GreedyPolicy

    def build(self, kit: Kit) -> None:
        self.q = kit.critics()
        self.policy = kit.greedy_policy(self.q)
        self.noise = kit.persistence(self.policy)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        returns = self.q.returns(batch.states, batch.actions)

        next_returns = self.q.target_returns(batch.next_states)
        next_actions = best_legal(next_returns.mean.mean(0), batch.next_states)
        targets = self.targets(batch, next_returns.of(next_actions))

        loss = batch.critic_loss(returns.loss(targets))
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": returns.mean.mean(), **returns.errors(targets)}
