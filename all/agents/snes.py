import math
from dataclasses import dataclass

import torch
from torch import Tensor

from all.approximation import Approximation, optimize
from all.core import setting
from all.drivers.population import Generation, PopulationAgent
from all.memory import Batch
from all.parts import ActorCriticSettings, CriticOnlySettings, Kit, OwnCriticSettings


class SNES(PopulationAgent):
    """Separable natural evolution strategies (Schaul, Glasmachers and Schmidhuber, GECCO 2011, algorithm 3). Members
    have the weights μ + σ·s. With utilities u from their ranks, μ moves by η_μ·σ·Σu·s, and log σ by η_σ/2·Σu·(s² − 1).

    μ is `policy`, which is linear unless it is given `hidden` layers, and η_μ is `lr`. Members come in mirrored pairs.
    """

    @dataclass(frozen=True)
    class Config(PopulationAgent.Config):
        weight_deviation: float = setting(0.7, "initial σ, times the root of a layer's inputs", above=0)
        steps: int = 500_000
        hidden: tuple[int, ...] = ()
        activation: str = "tanh"
        optimizer: str = "sgd"
        lr: float = 1.0
        final_lr_fraction: float = 0.2

    uses = OwnCriticSettings, CriticOnlySettings, ActorCriticSettings
    saved = ("deviations",)
    policy: Approximation

    def build(self, kit: Kit) -> None:
        _, self.policy, _ = kit.actor_critic()
        self.generation = Generation(self.policy.model, kit.task.n_envs)
        inputs = [weight.shape[1] if weight.ndim == 2 else 4 for weight in self.generation.weights]
        self.deviations = [
            torch.full_like(weight, self.config.weight_deviation / math.sqrt(count), requires_grad=False)
            for weight, count in zip(self.generation.weights, inputs, strict=True)
        ]
        self.generation.changes = self.draw()

    def draw(self) -> list[Tensor]:
        halves = [
            sigma * torch.randn(len(self.generation.returns) // 2, *sigma.shape).to(sigma) for sigma in self.deviations
        ]
        return [torch.cat([half, -half]) for half in halves]

    def update(self, batch: Batch) -> dict[str, Tensor]:
        u, d = utilities(batch.returns), sum(sigma.numel() for sigma in self.deviations)
        rate = (3 + math.log(d)) / (5 * math.sqrt(d))

        loss = torch.zeros((), device=u.device)
        for mu, sigma, changes in zip(self.generation.weights, self.deviations, self.generation.changes, strict=True):
            loss = loss - (mu * torch.tensordot(u, changes, 1)).sum()
            sigma *= torch.exp(rate / 2 * torch.tensordot(u, (changes / sigma).square() - 1, 1))
        optimize(loss, self.policy)
        return {"deviation": torch.cat([sigma.flatten() for sigma in self.deviations]).mean()}


def utilities(returns: Tensor) -> Tensor:
    """They sum to 0. Members that tie share theirs, so a generation in which all do changes nothing."""
    n = len(returns)
    by_rank = (math.log(n / 2 + 1) - torch.arange(1, n + 1, device=returns.device).log()).clamp(min=0)
    ties = (returns.unsqueeze(1) == returns.sort(descending=True).values).float()
    return ties @ (by_rank / by_rank.sum()) / ties.sum(1) - 1 / n
