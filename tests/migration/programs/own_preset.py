"""A preset of one's own, with its own model, round the library's DQN."""

from torch.optim import Adam

from all import nn
from all.agents import DQN, DQNTestAgent
from all.approximation import FixedTarget, QNetwork
from all.bodies import TimeFeature
from all.environments import GymEnvironment
from all.experiments import run_experiment
from all.logging import DummyLogger
from all.memory import ExperienceReplayBuffer
from all.optim import LinearScheduler
from all.policies import GreedyPolicy
from all.presets import Preset, PresetBuilder


def duelling(env, width):
    streams = nn.Dueling(nn.Linear(width, 1), nn.Linear0(width, env.action_space.n))
    return nn.Sequential(nn.Linear(env.state_space.shape[0] + 1, width), nn.ReLU(), streams)


class Timed(Preset):
    def __init__(self, env, name, device, **hyperparameters):
        super().__init__(name, device, hyperparameters)
        self.model = hyperparameters["model_constructor"](env, hyperparameters["width"]).to(device)
        self.n_actions = env.action_space.n

    def agent(self, logger=DummyLogger(), train_steps=float("inf")):  # noqa: B008
        optimizer = Adam(self.model.parameters(), lr=self.hyperparameters["lr"])
        q = QNetwork(self.model, optimizer, target=FixedTarget(20), logger=logger)
        epsilon = LinearScheduler(1.0, 0.1, 0, train_steps / 2, name="epsilon", logger=logger)
        policy = GreedyPolicy(q, self.n_actions, epsilon=epsilon)
        memory = ExperienceReplayBuffer(1_000, device=self.device)
        return TimeFeature(DQN(q, policy, memory, discount_factor=0.9, replay_start_size=50, update_frequency=2))

    def test_agent(self):
        return TimeFeature(DQNTestAgent(GreedyPolicy(QNetwork(self.model), self.n_actions)))


timed = PresetBuilder("timed", {"lr": 1e-3, "width": 16, "model_constructor": duelling}, Timed)

if __name__ == "__main__":
    chosen = timed.device("cpu").hyperparameters(width=12)
    run_experiment(chosen, GymEnvironment("CartPole-v1", "cpu"), 400, quiet=True, test_episodes=3)
