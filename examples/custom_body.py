"""A body that shows the agent how each feature has just changed.

all train ppo CartPole-v1 --body examples/custom_body.py:Differences
"""

import torch

from all import train
from all.bodies import Body


class Differences(Body):
    def clear(self):
        self.previous = None  # saved with the run, and carried in `predict`'s state

    def process_state(self, state):
        change = torch.zeros_like(state.observation)
        if self.previous is not None:
            # After an episode's last row comes another episode, so that pair has no difference.
            change = (state.observation - self.previous.observation) * ~self.previous.done.unsqueeze(1)
        self.previous = state
        return state.update("observation", torch.cat([state.observation, change], dim=1))


if __name__ == "__main__":
    print(train("ppo", "CartPole-v1", body=Differences, steps=8_000).evaluate())
