from dataclasses import dataclass

import torch

from all.agents.configs import OnlineQConfig
from all.approximation import QNetwork, optimize
from all.core import StateArray
from all.drivers.rollout import RolloutAgent
from all.functional.losses import half_squared_error
from all.memory import Batch
from all.parts import ExplorationSettings, Kit
from all.policies import GreedyPolicy
from all.policies.selectors import masked


class PQN(RolloutAgent):
    """Parallelised Q-network (arXiv 2407.04811): Q(s, a) regresses on G = r + γ·((1 − λ)·max Q(s′, ·) + λ·G′).

    Layer normalization and parallel environments stand in for the target network and replay. With rollouts of one step,
    this is Watkins's Q-learning.
    """

    @dataclass(frozen=True)
    class Config(OnlineQConfig):
        hidden: tuple[int, ...] = (128, 128)
        n_steps: int = 16
        epochs: int = 4
        minibatches: int = 4
        lam: float = 0.9

    capturable = True
    uses = (ExplorationSettings,)
    q: QNetwork
    policy: GreedyPolicy

    def build(self, kit: Kit) -> None:
        self.q = kit.action_values()
        self.policy = kit.greedy_policy(self.q)

    def decide(self, states: StateArray) -> dict[str, torch.Tensor]:
        values = self.q.explore(states)
        return {
            "actions": self.policy.choose(values, states),
            "values": masked(values, states.get("action_mask")).amax(-1),
        }

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        values = self.q(batch.states, batch.actions)
        loss = batch.mean(half_squared_error(values, batch.returns))
        optimize(loss, self.q)
        return {"q_loss": loss, "q_mean": batch.mean(values)}
