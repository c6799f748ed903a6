from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium.spaces import Box

from all.agents.offline.config import ContinuousConfig
from all.approximation import QContinuous, optimize
from all.core import InputError, Settings, State, StateArray, setting
from all.drivers.replay import Phase, ReplayAgent
from all.memory import Batch
from all.nn.returns import Reduction
from all.parts import ActorSettings, Kit, NoiseSettings, OwnCriticSettings, TargetSettings, VAESettings
from all.parts.networks import NetworkSettings
from all.policies import DeterministicPolicy
from all.policies.generative import ActionVAE, Perturbation


@dataclass(frozen=True)
class LatentSettings(Settings):
    """Policy"""

    latent_bound: float = setting(2.0, "bound on the policy's latents; higher allows rarer actions", above=0)
    perturbation: bool = setting(False, "a second network moves the decoded action, by at most --flexibility")
    pretraining_fraction: float = setting(0.2, "share of --updates that trains the VAE alone", at_least=0, below=1)


class PLAS(ReplayAgent):
    """Policy in the latent action space (arXiv 2011.07213): a VAE learns the data's actions, and is then frozen. π
    chooses a bounded latent that it decodes, and ascends Q₁. Each Q regresses on r + γ·(λ·min Q′ + (1 − λ)·max Q′).

    The first `pretraining` updates are the VAE's, and λ is `target_mix`. A `perturbation` then moves the action by at
    most `flexibility`.
    """

    @dataclass(frozen=True)
    class Config(ContinuousConfig):
        flexibility: float = setting(0.05, "largest --perturbation, in units of half the action range", at_least=0)
        target_reduction: Reduction = "mix"

    capturable = True
    uses = OwnCriticSettings, ActorSettings, TargetSettings, VAESettings, NoiseSettings, LatentSettings
    q: QContinuous
    vae: ActionVAE
    policy: DeterministicPolicy
    perturbation: Perturbation | None = None
    pretraining: int

    @staticmethod
    def check(kit: Kit) -> None:
        if kit.settings[NetworkSettings].norm == "batch":
            raise InputError("plas freezes its VAE, which --norm batch would go on changing; --norm layer works")
        if not kit.settings[LatentSettings].perturbation:
            kit.refuse(["flexibility"], "--perturbation is off")

    def build(self, kit: Kit) -> None:
        own, self.vae = kit.settings[LatentSettings], kit.vae()
        self.q, self.memory = kit.critics(), kit.replay()
        self.policy = kit.deterministic_policy(Box(-own.latent_bound, own.latent_bound, (self.vae.latent_size,)))
        self.perturbation = kit.perturbation() if own.perturbation else None
        self.pretraining, self.noise = round(own.pretraining_fraction * kit.task.updates), kit.noise()

    def phases(self) -> list[Phase]:
        return [(self.update_vae, lambda n: n <= self.pretraining), (self.update, lambda n: n > self.pretraining)]

    def update_vae(self, batch: Batch) -> dict[str, torch.Tensor]:
        loss = batch.mean(self.vae.loss(batch.states, batch.actions))
        optimize(loss, self.vae)
        return {"vae_loss": loss}

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_actions = self._actions(batch.next_states, lambda part: part.target)
        targets = self.targets(batch, self.q.target_returns(batch.next_states, next_actions))
        returns = self.q.returns(batch.states, batch.actions)
        q_loss = batch.critic_loss(returns.loss(targets))
        optimize(q_loss, self.q)

        policy_loss = -batch.mean(self.q.returns(batch.states, self._actions(batch.states, lambda part: part)).mean[0])
        optimize(policy_loss, *filter(None, (self.policy, self.perturbation)))

        metrics = {"q_loss": q_loss, "policy_loss": policy_loss, "q_mean": returns.mean.mean()}
        return {**metrics, "priorities": returns.error(targets)}

    def decide(self, states: StateArray) -> dict[str, torch.Tensor]:
        return {"actions": self.exploit(states)}

    def exploit(self, states: StateArray) -> torch.Tensor:
        return self._actions(states, lambda part: part.eval)

    def _actions(self, states: State, form: Callable[[Any], Any]) -> torch.Tensor:
        """`form` picks how each network is called. The VAE has no copy, so its target is itself."""
        actions = form(self.vae)(states, form(self.policy)(states).unsqueeze(1))
        if self.perturbation:
            actions = form(self.perturbation)(states, actions, self.config.flexibility)
        return actions[:, 0]
