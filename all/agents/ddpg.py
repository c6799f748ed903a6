from dataclasses import dataclass

import torch

from all.agents.configs import ContinuousControlConfig
from all.approximation import QContinuous, optimize
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import ActorSettings, CriticOnlySettings, Kit, NoiseSettings, OwnCriticSettings
from all.policies import DeterministicPolicy


class DDPG(ReplayAgent):
    """Deep deterministic policy gradient (arXiv 1509.02971): Q regresses on r + γ·Q′(s′, μ′(s′)), and μ ascends Q.

    Q is `q`, μ is `policy`, and the primes mark their targets.
    """

    @dataclass(frozen=True)
    class Config(ContinuousControlConfig):
        noise_scale: float = 0.2
        polyak_rate: float = 0.02

    capturable = True
    uses = OwnCriticSettings, CriticOnlySettings, ActorSettings, NoiseSettings
    q: QContinuous
    policy: DeterministicPolicy

    def build(self, kit: Kit) -> None:
        self.q, self.policy, self.noise = kit.critics(), kit.deterministic_policy(), kit.noise()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_actions = self.policy.target(batch.next_states)
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        policy_loss = -batch.mean(self.q(batch.states, self.policy(batch.states)))
        optimize(policy_loss, self.policy)
        return {"q_loss": q_loss, "policy_loss": policy_loss, **returns.errors(targets)}
