from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from all.approximation import Approximation, FeatureNetwork, PolyakTarget, QNetwork, optimize
from all.core import InputError, StateArray, setting
from all.core.random import forked_random, new_seed
from all.core.saving import find
from all.core.spaces import choices
from all.core.tree import Tree, tree_map
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.nn import CategoricalDueling
from all.nn.encoders import ImageEncoder, Network
from all.nn.heads import CategoricalHead
from all.nn.latents import ProjectedCritic, Renormalize, Transition, map_shape
from all.parts import CriticSettings, ExplorationSettings, Kit
from all.parts.cores import CoreSettings
from all.parts.networks import NetworkSettings
from all.policies import GreedyPolicy, best_legal


class BBF(ReplayAgent):
    """Bigger, Better, Faster (arXiv 2305.19452): double, dueling, categorical Q-learning on a latent state z = f(s),
    which also predicts itself. The loss is

        KL(r + γⁿ·Z′(z′ₙ, argmax Q(zₙ, ·)) ‖ Z(z, a)) + λ·meanₖ ‖unit(p(g(ẑₖ))) − unit(g′(z′ₖ))‖²,  ẑₖ₊₁ = h(ẑₖ, aₖ)

    f is `features`, Z is `q` and g its first layer, h is `transition`, p is `predictor`, and λ is `prediction_weight`.
    Primes mark the targets, which also act while it learns. Learning goes in cycles. Each but the first begins with a
    reset, and in each n shrinks to `n_steps` while γ grows to `discount_factor`.
    """

    @dataclass(frozen=True)
    class Config(ReplayAgent.Config):
        reset_every: int = setting(
            20_000, "updates in a cycle; there is no reset with less than a cycle of the run left", at_least=1
        )
        reset_fraction: float = setting(
            0.5, "how far a reset moves the encoder and the transition model to new weights", at_least=0, at_most=1
        )
        anneal_fraction: float = setting(0.25, "fraction of a cycle over which n and γ move", above=0, at_most=1)
        initial_n_steps: int = setting(10, "n at the start of a cycle", at_least=1, at_most=1_000)
        initial_discount: float = setting(
            0.97, "γ at the start of a cycle, unless --discount-factor is lower", at_least=0, at_most=1
        )
        prediction_weight: float = setting(5.0, "weight of the self-predictive loss; 0 turns it off", at_least=0)
        prediction_steps: int = setting(5, "how many steps ahead latent states are predicted", at_least=1, at_most=100)
        prediction_draws: int = setting(
            1, "how many of those steps are drawn for each transition's loss; each costs an encoding", at_least=1
        )
        polyak_rate: float = setting(0.01, "τ of the soft target update", above=0, at_most=1)
        steps: int = 20_000
        hidden: tuple[int, ...] = (128, 128)
        norm: str = "layer"
        q_head: str = "categorical"
        v_min: float = -6  # scaled returns lie within ±5
        v_max: float = 6
        n_steps: int = 3
        replay_start_size: int = 250
        weight_decay: float = 0.1
        final_lr_fraction: float = 0.1  # the online network is what a run delivers, so it must settle

    capturable = True
    uses = (ExplorationSettings,)
    unsaved = ("_kit", "_planned_updates")  # type: ignore[assignment]
    q: QNetwork
    transition: Approximation
    predictor: Approximation
    policy: GreedyPolicy

    @staticmethod
    def check(kit: Kit) -> None:
        kit.refuse(("n_critics", "bootstrap"), "bbf has one critic")
        if kit.settings[CriticSettings].q_head != "categorical":
            raise InputError("bbf's head is categorical; dqn takes any --q-head")
        if kit.settings[CoreSettings].core != "none":
            raise InputError("bbf's transition model cannot go with a --core; --frame-stack can, and so can dqn")
        if kit.items and kit.items.is_acted_on:
            raise InputError("bbf cannot pick among a set's items, since its latent state pools them; ddqn can")
        if not kit.hidden:
            raise InputError("bbf needs a --hidden layer, which projects its latent states")
        if kit.config.prediction_draws > kit.config.prediction_steps:
            raise InputError("--prediction-draws must be at most --prediction-steps")

    def build(self, kit: Kit) -> None:
        self._kit, self._planned_updates = kit, self.config.updates_in(kit.task.schedule_steps, kit.task.n_envs)
        self.features, self.transition, self.q, self.predictor = new_networks(kit)
        self.policy = kit.greedy_policy(self.q)

    def decide(self, states: StateArray) -> dict[str, Tree]:
        return {"actions": self.policy.choose(self.q.target(self.features.target(states)), states)}

    def learn(self) -> None:
        config = self.config
        cycle = max(1, int(min(config.reset_every, self._planned_updates)))
        last_reset = max(0, int(self._planned_updates) // cycle - 1) * cycle
        age = self.updates % cycle if self.updates < last_reset else self.updates - last_reset
        if self.updates and not age:
            self.shrink_and_perturb()

        u = min(1, age / (config.anneal_fraction * cycle))
        n = config.initial_n_steps ** (1 - u) * self.n_steps**u
        gap = (1 - min(config.initial_discount, self.discount_factor)) ** (1 - u) * (1 - self.discount_factor) ** u
        self.memory.set_returns(round(n), 1 - gap)
        super().learn()
        self.memory.set_returns(self.n_steps, self.discount_factor)  # as it is in a run that has just resumed

    @torch.no_grad()
    def shrink_and_perturb(self) -> None:
        """f and h move part of the way to new weights, and the rest starts afresh."""
        (seeds,) = self.of_every_rank(torch.tensor([new_seed()]))  # so that all ranks draw the same weights
        with forked_random(int(seeds[0])):
            fresh: Any = new_networks(self._kit)
        parts: Any = self.features, self.transition, self.q, self.predictor
        for part, new, share in zip(parts, fresh, (self.config.reset_fraction,) * 2 + (1, 1), strict=True):
            for weights, new_weights in zip(part.trained, new.trained, strict=True):
                weights.lerp_(new_weights, share)
            if share == 1 and part.optimizer:
                part.optimizer.load_state_dict(new.optimizer.state_dict())
        for part in (parts[0], parts[2]):
            part.target_network.reset()

    def draw_batch(self, n: int) -> Batch:
        """Adds the actions that followed, and the states that some of them led to: those at `ahead`, counted from 0."""
        batch, config = super().draw_batch(n), self.config
        if not config.prediction_weight:
            return batch
        window = batch.window.resized(1 + config.prediction_steps)  # type: ignore[union-attr]
        ahead = torch.rand(n, config.prediction_steps).argsort(1)[:, : config.prediction_draws]
        later = window.states(1 + ahead.numpy().T)
        return batch.replace(
            later_actions=window["choice"]["actions"][:, 1:],
            later_states=tree_map(lambda leaf: torch.as_tensor(leaf).transpose(0, 1).flatten(0, 1), later),
            ahead=ahead,
            within=window.within.gather(1, 1 + ahead),
        )

    def update(self, batch: Batch) -> dict[str, Tensor]:
        latents = self.features(batch.states)
        returns = self.q.returns(latents, batch.actions)

        next_values = self.q.chooser_returns(self.features.eval(batch.next_states)).mean.mean(0)
        next_actions = best_legal(next_values, batch.next_states)
        targets = self.targets(batch, self.q.target_returns(self.features.target(batch.next_states), next_actions))

        losses = {"q_loss": batch.critic_loss(returns.loss(targets))}
        loss = losses["q_loss"]
        if self.config.prediction_weight:
            losses["prediction_loss"] = batch.mean(self.prediction_errors(latents.observation, batch))
            loss = loss + self.config.prediction_weight * losses["prediction_loss"]
        optimize(loss, self.features, self.transition, self.q, self.predictor)
        return {**losses, "q_mean": returns.mean.mean(), **returns.errors(targets)}

    def prediction_errors(self, latents: Tensor, batch: Batch) -> Tensor:
        """For each transition. Steps beyond its episode's end count as 0."""
        path = []
        for actions in batch.later_actions.unbind(1):
            path.append(latents := self.transition(latents, actions))
        drawn = torch.stack(path, 1).take_along_dim(batch.ahead.unsqueeze(2), 1).flatten(0, 1)

        pair: Any = self.q, self.q.target_network
        online, target = (find(each.model, ProjectedCritic)[0] for each in pair)
        predicted = self.predictor(online.projection(drawn))
        seen = target.projection(self.features.target(batch.later_states).observation)
        errors = 2 - 2 * torch.cosine_similarity(predicted, seen)  # the squared distance between unit vectors
        return (errors.view_as(batch.within) * batch.within).mean(1)


def new_networks(kit: Kit) -> tuple[FeatureNetwork, Approximation, QNetwork, Approximation]:
    """f, h, Z and p. The latent state is what enters the last `hidden` layer; with only one, an image's feature map."""
    (encoder, size), (*lower, width), n_actions = kit.encoder(), kit.hidden, choices(kit.action_space)[0]
    images = find(encoder, ImageEncoder)
    shape = map_shape(images[0]) if len(images) == 1 and not lower else torch.Size()
    if shape.numel() != size or not shape:
        lower = lower or [width]
        shape = torch.Size(lower[-1:])
    layers, atoms = kit.layers(size, lower), kit.settings[CriticSettings]

    def outputs(k: int) -> nn.Module:
        return CategoricalDueling(nn.Linear(width, k), nn.Linear(width, n_actions * k))

    head = CategoricalHead(outputs, atoms.n_atoms, atoms.v_min, atoms.v_max)
    critic = ProjectedCritic(kit.layers(shape.numel(), [width]), head)
    transition, predictor = Transition(shape, n_actions), nn.Linear(width, width)

    ours = [layers, critic, transition, predictor, *([] if kit.settings[NetworkSettings].model else [encoder])]
    for layer in nn.ModuleList(ours).modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    rate = kit.config.polyak_rate
    return (
        FeatureNetwork(**kit.training(Network(encoder, layers, Renormalize())), target=PolyakTarget(rate)),
        kit.module(transition),
        QNetwork(**kit.training(critic), target=PolyakTarget(rate)),
        kit.module(predictor),
    )
