from dataclasses import dataclass
from typing import Any, Literal

import torch

from all.agents.offline.candidates import favourite
from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, Temperature, optimize
from all.approximation.multiplier import Multiplier
from all.core import StateArray, setting
from all.drivers.replay import ReplayAgent
from all.functional import mmd
from all.memory import Batch
from all.nn.returns import Reduction
from all.parts import ActorSettings, ConstraintSettings, Kit, OwnCriticSettings, TargetSettings, VAESettings
from all.policies.drawing import DrawingPolicy, fixed_noise, fresh_noise
from all.policies.generative import ActionVAE


class BEAR(ReplayAgent):
    """Bootstrapping error accumulation reduction (arXiv 1906.00949): π minimizes SAC's loss plus α·(MMD − ε), while α
    maximizes it. The MMD compares samples from π and from a VAE of the data, before the tanh. Each Q regresses on the
    best of several samples from π(s′), by λ·min Q′ + (1 − λ)·max Q′, with that sample's entropy bonus.

    α is `multiplier`, ε is `mmd_threshold`, and λ is `target_mix`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        mmd_threshold: float = setting(0.02, "ε: the Lagrange multiplier rises while the MMD is above this", at_least=0)
        mmd_kernel: Literal["laplacian", "gaussian"] = setting("laplacian", "exp(−‖d‖₁/2σ) or exp(−‖d‖²/2σ)")
        mmd_width: float = setting(20.0, "bandwidth σ of the MMD kernel", above=0)
        mmd_samples: int = setting(4, "samples from the policy and the VAE for the MMD", at_least=1, at_most=100)
        n_samples: int = setting(10, "actions sampled for each TD target", at_least=1, at_most=1_000)
        n_candidates: int = setting(100, "actions sampled to choose from when acting", at_least=1, at_most=10_000)
        target_entropy: float = setting(-1.0, "target entropy, in nats for each continuous action dimension")
        target_reduction: Reduction = "mix"
        minibatch_size: int = 64
        initial_multiplier: float = 100  # in so few updates, values diverge unless it starts high and stays so
        multiplier_lr: float = 1e-3
        initial_temperature: float = 0.02
        temperature_lr: float = 0  # on noiseless data, the entropy that it would hold lies outside the support

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, ConstraintSettings, VAESettings
    q: QContinuous
    vae: ActionVAE
    policy: DrawingPolicy
    temperature: Temperature
    multiplier: Multiplier

    def build(self, kit: Kit) -> None:
        self.policy = kit.squashed_policy()
        self.q, self.memory = kit.critics(), kit.replay()
        self.temperature, self.multiplier = kit.multipliers()
        self.vae = kit.vae()

    def __init__(self, config: Any = None, **parts: Any) -> None:
        super().__init__(config, **parts)
        self._fixed = fixed_noise(self.config.n_candidates, self.policy.size, self.device)

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        config, states, next_states = self.config, batch.states, batch.next_states
        temperature, alpha = self.temperature.value, self.multiplier.value

        vae_loss = batch.mean(self.vae.loss(states, batch.actions))
        optimize(vae_loss, self.vae)

        next_pi = self.policy.no_grad(next_states)
        draws, log_probs = next_pi.unsquashed(self.policy.noise(next_states, config.n_samples))
        compared = self.q.target_compare(next_states, next_pi.squash(draws))
        next_returns = compared.reduce(config.target_reduction, config.target_mix)
        targets = batch.backup(next_returns.plus(-temperature * log_probs).of(next_returns.mean.argmax(-1)))
        returns = self.q.returns(states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        pi = self.policy(states)
        draws, log_probs = pi.unsquashed(self.policy.noise(states, config.mmd_samples))
        logged = self.vae.unsquashed(states, fresh_noise(states, config.mmd_samples, self.vae.latent_size))
        discrepancy = batch.mean(mmd(draws, logged, config.mmd_kernel, config.mmd_width))
        entropy, values = -batch.mean(log_probs.mean(-1)), self.q.returns(states, pi.squash(draws[:, 0])).mean.amin(0)
        policy_loss = alpha * (discrepancy - config.mmd_threshold) - temperature * entropy - batch.mean(values)
        optimize(policy_loss, self.policy)
        self.multiplier.ascend(discrepancy - config.mmd_threshold)
        self.temperature.tune(entropy, config.target_entropy * self.policy.size)

        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "vae_loss": vae_loss, "mmd": discrepancy}
        return {**metrics, "temperature": temperature, "multiplier": alpha, "priorities": returns.error(targets)}

    def exploit(self, states: StateArray) -> torch.Tensor:
        return favourite(self.q, states, self.policy.eval(states).draw(self._fixed))
