"""The whole way: check a simulator, train under a limit from a rule, compare with that rule, report and export."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from all import check, train


class Oven(gymnasium.Env):
    """A day of 24 hours. Power bakes bread, whose price changes, and wears the oven by its square."""

    observation_space = Box(0, 10, (1,))  # the price
    action_space = Box(0, 8_000, (1,))  # watts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices = self.np_random.uniform(1, 5, 25).tolist()
        return np.float32(self.prices[-1:]), {}

    def step(self, action):
        kilowatts, price = float(action[0]) / 1_000, self.prices.pop()
        return np.float32(self.prices[-1:]), price * kilowatts, False, len(self.prices) == 1, {"wear": kilowatts**2}


def rule(observation):
    """What the bakery does today."""
    return [3_000]


if __name__ == "__main__":
    print(check(Oven))
    run = train("ppo", Oven, steps=20_000, teacher=rule, cost="wear", cost_limit=240)
    print(run.evaluate(baseline=rule))
    run.report("report.html", baseline=rule)
    run.export("policy.pt2")
