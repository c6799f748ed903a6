"""Your own encoder. Any agent puts its `hidden` layers and its heads on top.

all train dqn CartPole-v1 --model examples/custom_network.py:Gated
"""

from all import nn, train


class Gated(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.scaler = nn.Scaler(observation_space.shape)  # the agent finds it, and keeps its statistics
        self.gate = nn.Sequential(nn.Linear(observation_space.shape[0], 128), nn.GLU())

    def forward(self, observations):
        return self.gate(self.scaler(observations))


if __name__ == "__main__":
    print(train("ppo", "CartPole-v1", model=Gated, hidden=[32], steps=8_000).evaluate())
