"""DQN with random network distillation (arXiv 1810.12894): all train examples/curiosity.py:Curious MountainCar-v0"""

from dataclasses import dataclass

from all import train
from all.agents import DQN
from all.approximation import optimize
from all.core import setting


class Curious(DQN):
    capturable = True

    @dataclass(frozen=True)
    class Config(DQN.Config):
        bonus: float = setting(0.1, "bonus for a state that is as surprising as the average", at_least=0)

    def build(self, kit):
        super().build(kit)
        self.random_features = kit.network(outputs=16, trained=False)
        self.predictor = kit.network(outputs=16)

    def update(self, batch):
        errors = self.predictor(batch.next_states) - self.random_features(batch.next_states)
        surprise = errors.square().mean(-1)
        loss = batch.mean(surprise)
        optimize(loss, self.predictor)

        bonus = self.config.bonus * (surprise / (loss + 1e-8)).detach()
        return {**super().update(batch.replace(rewards=batch.rewards + bonus)), "predictor_loss": loss}


if __name__ == "__main__":
    print(train(Curious, "CartPole-v1", steps=3_000).evaluate())
