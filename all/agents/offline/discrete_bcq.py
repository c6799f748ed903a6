from dataclasses import dataclass

import torch

from all.agents.offline.config import OfflineConfig
from all.approximation import Approximation, QNetwork, optimize
from all.core import State, StateArray, setting
from all.core.spaces import choices
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.nn.returns import Reduction
from all.parts import ActorSettings, DuelingSettings, FixedExplorationSettings, Kit, OwnCriticSettings, TargetSettings
from all.policies import GreedyPolicy
from all.policies.distributions import Categorical
from all.policies.selectors import masked


class DiscreteBCQ(ReplayAgent):
    """Batch-constrained Q-learning for discrete actions (arXiv 1910.01708): double DQN over the actions for which
    G(a|s) / max G(·|s) > τ, where G clones the data.

    `clone` gives G's logits, and τ is `flexibility`.
    """

    @dataclass(frozen=True)
    class Config(OfflineConfig):
        # Among few actions, the paper's 0.3 rules out hardly any.
        flexibility: float = setting(
            0.6, "τ: 0 allows every action, and near 1 only the data's likeliest", at_least=0, below=1
        )
        logit_penalty: float = setting(0.01, "L2 penalty on the behaviour cloning network's logits", at_least=0)
        n_steps: int = 5  # from one-step returns, it overrates actions that the data has but did not follow up
        target_reduction: Reduction = "mix"
        polyak_rate: float = 0.01

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, DuelingSettings, FixedExplorationSettings
    q: QNetwork
    clone: Approximation
    policy: GreedyPolicy

    def build(self, kit: Kit) -> None:
        self.clone = kit.network(choices(kit.action_space)[0])
        self.q = kit.critics()
        self.policy = kit.greedy_policy(self.q)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        targets = self.targets(batch, self.q.target_returns(batch.next_states, self.exploit(batch.next_states)))
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))

        logits = self.clone(batch.states)
        log_probs = Categorical(logits, batch.states.get("action_mask")).log_prob(batch.actions)
        cloning_loss = batch.mean(self.config.logit_penalty * logits.square().mean(-1) - log_probs)

        optimize(q_loss + cloning_loss, self.q, self.clone)
        metrics = {"q_loss": q_loss, "cloning_loss": cloning_loss, "q_mean": returns.mean.mean()}
        return {**metrics, "priorities": returns.error(targets)}

    def decide(self, states: StateArray) -> dict[str, torch.Tensor]:
        return {"actions": self.policy.choose(self._allowed(self.q.explore(states), states), states)}

    def exploit(self, states: StateArray) -> torch.Tensor:
        return self._allowed(self.q.eval(states), states).argmax(-1)

    def _allowed(self, values: torch.Tensor, states: State) -> torch.Tensor:
        """`values`, with those of unlikely and illegal actions below any other."""
        logits = masked(self.clone.eval(states), states.get("action_mask"))
        return masked(values, (logits - logits.amax(-1, keepdim=True)).exp() > self.config.flexibility)
