"""DQN with three ideas of BBF (arXiv 2305.19452): all train examples/annealed_dqn.py:Annealed CartPole-v1"""

from dataclasses import dataclass

import torch
from torch import nn

from all import train
from all.agents import DQN
from all.approximation import FeatureNetwork, QNetwork, optimize
from all.core import setting
from all.functional import squared_error

AHEAD, WIDTH = 5, 64


class Annealed(DQN):
    @dataclass(frozen=True)
    class Config(DQN.Config):
        reset_every: int = setting(5_000, "updates between resets of the Q head", at_least=1)
        discount_factor: float = 0.97

    def build(self, kit):
        (encoder, inputs), actions = kit.encoder(), int(kit.action_space.n)
        torso = nn.Sequential(encoder, kit.layers(inputs, [WIDTH, WIDTH]))
        self.features = FeatureNetwork(**kit.training(torso), target=kit.target())
        self.q = QNetwork(**kit.training(kit.layers(WIDTH, [WIDTH], actions)), target=kit.target())
        self.dynamics, self.moves = kit.module(kit.layers(WIDTH + actions, [WIDTH], WIDTH)), torch.eye(actions)
        self.policy = kit.greedy_policy(self.q)

    def learn(self):
        if (since_reset := self.updates % self.config.reset_every) == 0:
            self.q.model.apply(lambda layer: layer.reset_parameters() if isinstance(layer, nn.Linear) else None)
        progress = min(1, 4 * since_reset / self.config.reset_every)
        self.n_steps, self.discount_factor = round(10 * 0.3**progress), 1 - 0.03 * 0.3**progress
        super().learn()

    def draw_batch(self, n):
        batch = super().draw_batch(n)
        ahead = batch.window.resized(1 + AHEAD)
        steps, within = ahead.steps().fields, ahead.within[:, 1:]
        return batch.replace(later_states=steps["next_states"], later_actions=steps["actions"], within=within)

    def update(self, batch):
        features, later = self.features(batch.states), self.features.target(batch.later_states).observation
        targets = batch.rewards + batch.discount * self.q.target(self.features.target(batch.next_states)).amax(-1)
        loss, latent = batch.mean(squared_error(self.q(features, batch.actions), targets)), features.observation
        for k in range(AHEAD):  # predict the features of the next five states
            latent = self.dynamics(torch.cat([latent, self.moves.to(latent)[batch.later_actions[k::AHEAD]]], -1))
            loss = loss + batch.mean(batch.within[:, k] * (1 - torch.cosine_similarity(latent, later[k::AHEAD])))
        optimize(loss, self.features, self.q, self.dynamics)
        return {"loss": loss}


if __name__ == "__main__":
    print(train(Annealed, "CartPole-v1", steps=2_000).evaluate())
