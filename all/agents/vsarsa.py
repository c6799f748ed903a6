from dataclasses import dataclass

import torch

from all.agents.configs import OnlineQConfig
from all.approximation import QNetwork, optimize
from all.core import StateArray
from all.drivers.rollout import RolloutAgent
from all.functional import squared_error
from all.memory import Batch
from all.parts import ExplorationSettings, Kit
from all.policies import GreedyPolicy


class VSarsa(RolloutAgent):
    """Semi-gradient Sarsa (Sutton and Barto, section 10.1): Q(s, a) regresses on r + γ·Q(s′, a′), with a′ ~ π(s′)."""

    @dataclass(frozen=True)
    class Config(OnlineQConfig):
        n_steps: int = 1

    capturable = True
    uses = (ExplorationSettings,)
    q: QNetwork
    policy: GreedyPolicy

    def build(self, kit: Kit) -> None:
        self.q = kit.action_values()
        self.policy = kit.greedy_policy(self.q)

    def decide(self, states: StateArray) -> dict[str, torch.Tensor]:
        values = self.q.explore(states)
        actions = self.policy.choose(values, states)
        return {"actions": actions, "values": values.gather(1, actions.unsqueeze(1)).squeeze(1)}

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        loss = batch.mean(squared_error(self.q(batch.states, batch.actions), batch.returns))
        optimize(loss, self.q)
        return {"q_loss": loss}
