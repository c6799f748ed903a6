from dataclasses import dataclass
from typing import Any

import torch

from all.agents.offline.candidates import favourite
from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, optimize
from all.core import State, StateArray, setting
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.nn.returns import Reduction
from all.parts import ActorSettings, Kit, NoiseSettings, OwnCriticSettings, TargetSettings, VAESettings
from all.policies.drawing import fixed_noise, fresh_noise
from all.policies.generative import ActionVAE, Perturbation


class BCQ(ReplayAgent):
    """Batch-constrained Q-learning (arXiv 1812.02900, algorithm 1): a VAE G proposes actions like the data's, ξ moves
    each by at most Φ to raise Q₁, and each Q regresses on r + γ·max over them of (λ·min Q′ + (1 − λ)·max Q′).

    G is `vae`, ξ is `policy`, Φ is `flexibility`, and λ is `target_mix`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        flexibility: float = setting(0.05, "Φ: largest perturbation, in units of half the action range", at_least=0)
        latent_bound: float = setting(0.5, "VAE latents are clipped to this; higher allows rarer actions", above=0)
        n_samples: int = setting(10, "actions sampled for each TD target", at_least=1, at_most=1_000)
        n_candidates: int = setting(100, "actions sampled to choose from when acting", at_least=1, at_most=10_000)
        target_reduction: Reduction = "mix"
        minibatch_size: int = 64

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, VAESettings, NoiseSettings
    q: QContinuous
    vae: ActionVAE
    policy: Perturbation

    def build(self, kit: Kit) -> None:
        self.vae, self.policy = kit.vae(), kit.perturbation()
        self.q, self.noise = kit.critics(), kit.noise()

    def __init__(self, config: Any = None, **parts: Any) -> None:
        super().__init__(config, **parts)
        self._fixed = fixed_noise(self.config.n_candidates, self.vae.latent_size, self.device)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        config, states, next_states = self.config, batch.states, batch.next_states

        vae_loss = batch.mean(self.vae.loss(states, batch.actions))
        optimize(vae_loss, self.vae)

        candidates = self._propose(self.policy.target, next_states, self._noise(next_states, config.n_samples))
        next_returns = self.q.target_compare(next_states, candidates).reduce(config.target_reduction, config.target_mix)
        targets = batch.backup(next_returns.best())
        returns = self.q.returns(states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        actions = self._propose(self.policy, states, self._noise(states, 1))[:, 0]
        policy_loss = -batch.mean(self.q.returns(states, actions).mean[0])
        optimize(policy_loss, self.policy)

        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "vae_loss": vae_loss, "q_mean": returns.mean.mean()}
        return {**metrics, "priorities": returns.error(targets)}

    def decide(self, states: StateArray) -> dict[str, torch.Tensor]:
        candidates = self._propose(self.policy.eval, states, self._noise(states, self.config.n_candidates))
        return {"actions": favourite(self.q, states, candidates)}

    def exploit(self, states: StateArray) -> torch.Tensor:
        return favourite(self.q, states, self._propose(self.policy.eval, states, self._fixed))

    def _noise(self, states: State, n: int) -> torch.Tensor:
        return fresh_noise(states, n, self.vae.latent_size)

    def _propose(self, perturb: Any, states: State, noise: torch.Tensor) -> torch.Tensor:
        latents = noise.clamp(-self.config.latent_bound, self.config.latent_bound)
        return perturb(states, self.vae.eval(states, latents), self.config.flexibility)
