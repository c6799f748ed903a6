"""An unregistered simulator with dictionary observations and action masks.

all train ppo examples/custom_simulator.py:Courier --env-kwargs '{"size": 5}'
"""

import gymnasium
import numpy as np
from gymnasium import spaces

from all import load, train

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Courier(gymnasium.Env):
    """Reach the address before the battery runs out. Moves off the map are illegal."""

    def __init__(self, size=4):
        self.size = size
        cell = spaces.MultiDiscrete([size, size])
        self.observation_space = spaces.Dict(position=cell, address=cell, battery=spaces.Box(0, 100, ()))
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.address = self.np_random.integers(self.size, size=(2, 2))
        self.battery = 100.0
        return self._observation(), self._info()

    def step(self, action):
        self.position = self.position + MOVES[action]
        self.battery -= 10
        arrived = bool((self.position == self.address).all())
        return self._observation(), float(arrived), arrived or self.battery <= 0, False, self._info()

    def _observation(self):
        return {"position": self.position, "address": self.address, "battery": self.battery}

    def _info(self):
        targets = self.position + MOVES
        return {"action_mask": ((targets >= 0) & (targets < self.size)).all(axis=1)}


if __name__ == "__main__":
    run = train("ppo", Courier, steps=10_000, discount_factor=0.9)
    print(run.evaluate(episodes=50))

    observation, info = Courier().reset(seed=0)
    action, _ = load(run.path).predict(observation, action_mask=info["action_mask"])
    print("From", observation["position"], "to", observation["address"], "it moves", MOVES[action])
