import torch

from all.agents.dqn import DQN
from all.approximation import QNetwork, optimize
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import DeepQSettings, DuelingSettings, ExplorationSettings, Kit
from all.policies import GreedyPolicy, best_legal


class DDQN(ReplayAgent):
    """Double DQN (arXiv 1509.06461): Q(s, a) regresses on r + γ·Q′(s′, argmax Q(s′, ·)).

    Q is `q`, and Q′ its target. With noisy, dueling and categorical networks, prioritized replay and n-step returns,
    this is Rainbow (arXiv 1710.02298).
    """

    Config = DQN.Config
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

        next_actions = best_legal(self.q.chooser_returns(batch.next_states).mean.mean(0), batch.next_states)
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))

        loss = batch.critic_loss(returns.loss(targets))
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": returns.mean.mean(), **returns.errors(targets)}
