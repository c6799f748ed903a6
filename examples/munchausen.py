"""Munchausen DQN (arXiv 2007.14430): all train examples/munchausen.py:Munchausen CartPole-v1 --alpha 0.8"""

from dataclasses import dataclass

from all import train
from all.agents import ReplayAgent
from all.approximation import optimize
from all.core import setting
from all.functional import squared_error


class Munchausen(ReplayAgent):
    presets = "dqn"  # its parts, `q` and `policy`, and its numbers
    capturable = True

    @dataclass(frozen=True)
    class Config(ReplayAgent.Config):
        alpha: float = setting(0.9, "weight of the log-policy bonus", at_least=0, at_most=1)
        tau: float = setting(0.03, "temperature of the softmax policy", above=0)

    def update(self, batch):
        alpha, tau = self.config.alpha, self.config.tau
        log_policy = (self.q.target(batch.states) / tau).log_softmax(-1)
        bonus = alpha * (tau * log_policy.gather(1, batch.actions.unsqueeze(1)).squeeze(1)).clamp(-1, 0)
        soft_value = tau * (self.q.target(batch.next_states) / tau).logsumexp(-1)
        targets = batch.rewards + bonus + batch.discount * soft_value

        loss = batch.mean(squared_error(self.q(batch.states, batch.actions), targets))
        optimize(loss, self.q)
        return {"q_loss": loss}


if __name__ == "__main__":
    print(train(Munchausen, "CartPole-v1", steps=5_000, target_update_frequency=100).evaluate())
