from dataclasses import dataclass
from typing import Any, Literal

import torch

from all.agents.offline.candidates import chosen, scores, with_logged
from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, optimize
from all.core import StateArray, setting
from all.drivers.replay import ReplayAgent
from all.functional.statistics import unit_scaled
from all.memory import Batch
from all.parts import ActorSettings, GaussianSettings, Kit, OwnCriticSettings, TargetSettings
from all.policies import Multinomial
from all.policies.drawing import DrawingPolicy, fixed_noise


class CRR(ReplayAgent):
    """Critic-regularized regression (arXiv 2006.15134): Q regresses on r + γ·Q′(s′, a′ ~ π′), and π maximizes
    w·log π(a|s). w is 1[A > 0] or exp(A/β), where A is Q(s, a) minus the mean or max Q of samples from π.

    It acts by sampling candidates from π and resampling them by softmax(Q/β). β is `advantage_temperature`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        advantage_temperature: float = setting(1.0, "β: lower follows the best actions more closely", above=0)
        baseline: Literal["mean", "max"] = setting("mean", "advantage baseline, over the sampled actions' Q values")
        weighting: Literal["exp", "binary"] = setting("exp", "exp(A/β), or 1 where A is above 0")
        max_weight: float = setting(5.0, "bound on exp(A/β)", above=0)
        n_samples: int = setting(4, "actions sampled for the advantage's baseline", at_least=1, at_most=1_000)
        n_candidates: int = setting(16, "actions sampled to choose from when acting", at_least=1, at_most=10_000)
        normalize_advantages: bool = setting(True, "divide advantages by their root mean square in each minibatch")
        n_critics: int = 1

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, GaussianSettings
    q: QContinuous
    policy: DrawingPolicy

    def build(self, kit: Kit) -> None:
        self.q, self.memory = kit.critics(), kit.replay()
        self.policy = kit.gaussian_policy(kit.target())

    def __init__(self, config: Any = None, **parts: Any) -> None:
        super().__init__(config, **parts)
        self._fixed = fixed_noise(self.config.n_candidates, self.policy.size, self.device)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_actions = self.policy.target(batch.next_states).draw(self.policy.noise(batch.next_states))[:, 0]
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        pi = self.policy(batch.states)
        samples = pi.draw(self.policy.noise(batch.states, self.config.n_samples))
        weights = self.weigh(scores(self.q, batch.states, with_logged(batch.actions, samples)).mean(0), batch)
        policy_loss = -batch.mean(weights * pi.log_prob(batch.actions))
        optimize(policy_loss, self.policy)

        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "q_mean": returns.mean.mean()}
        return {**metrics, "priorities": returns.error(targets)}

    def weigh(self, values: torch.Tensor, batch: Batch) -> torch.Tensor:
        """From the values of the data's action, then of the policy's samples."""
        config, drawn = self.config, values[:, 1:]
        advantages = values[:, 0] - (drawn.mean(-1) if config.baseline == "mean" else drawn.amax(-1))
        if config.weighting == "binary":
            return (advantages > 0).float()
        advantages = unit_scaled(advantages, batch.weights) if config.normalize_advantages else advantages
        return (advantages / config.advantage_temperature).exp().clamp(max=config.max_weight)

    def decide(self, states: StateArray) -> dict[str, torch.Tensor]:
        candidates, logits = self._candidates(states, self.policy.noise(states, self.config.n_candidates))
        return {"actions": chosen(candidates, Multinomial().select(logits))}

    def exploit(self, states: StateArray) -> torch.Tensor:
        """The mean of that resampling, over fixed noise."""
        candidates, logits = self._candidates(states, self._fixed)
        return torch.einsum("bn,bn...->b...", logits.softmax(-1), candidates)

    def _candidates(self, states: StateArray, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        candidates = self.policy.eval(states).draw(noise)
        return candidates, scores(self.q, states, candidates).mean(0) / self.config.advantage_temperature
