"""Holding a tank at its target level, given only its FMU. Run model.py first, to build that."""

import numpy as np

from all.environments import FMU


def tank(gain=1.0):
    return FMU(
        "tank.fmu",
        observations=["level", "target", "flow"],
        actions={"valve": (0, 100)},
        step=5.0,
        duration=500.0,
        reward=lambda values: -abs(values["level"] - values["target"]),
        parameters={
            "gain": gain,
            "start": lambda random: random.uniform(0.5, 2),
            "target": lambda random: random.uniform(0.5, 2),
        },
    )


class PI:
    """It does not integrate while the valve is at an end."""

    def __init__(self, proportional=400.0, integral=30.0):
        self.gains = proportional, integral
        self.reset()

    def reset(self):
        self.bias = 35.0

    def __call__(self, observation):
        error = observation[1] - observation[0]
        valve = self.bias + self.gains[0] * error
        if 0 < valve < 100:
            self.bias += self.gains[1] * error
        return [np.clip(valve, 0, 100)]
