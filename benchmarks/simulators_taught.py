"""Simulators for running averages and for teachers: rules that remember, sharp rules, and a limit that a rule keeps."""

import math
from typing import Any

from benchmarks.simulators import Simulator, amounts, clip


class Pipe(Simulator):
    """Heat water that reaches its sensor 12 steps later. The inlet's temperature is unknown, and changes."""

    length, action_space = 200, amounts(0, 100)

    def begin(self) -> list[float]:
        self.inlet = self.water = self.np_random.uniform(5, 25)
        self.flowing = [0.0] * 12
        return [self.water, self.np_random.uniform(40, 60)]

    def advance(self, action: Any) -> tuple[float, bool]:
        random, target = self.np_random, self.state[1]
        self.flowing.append(action[0])
        self.water += (self.inlet + 0.8 * self.flowing.pop(0) - self.water) / 10
        if random.random() < 0.01:
            self.inlet = random.uniform(5, 25)
        self.state = [self.water + random.normal(0, 0.2), random.uniform(40, 60) if self.time % 70 == 0 else target]
        return -abs(self.water - target), False

    class Rule:
        def __init__(self, gain: float = 0.9, rate: float = 0.06) -> None:
            self.gain, self.rate, self.integral = gain, rate, 0.0

        def __call__(self, x: Any) -> Any:
            self.integral = clip(self.integral + self.rate * (x[1] - x[0]), 0, 100)
            return [self.integral + self.gain * (x[1] - x[0])]


class Bakery(Simulator):
    """Bake for tomorrow. Demand drifts, and each day's is that level with heavy noise."""

    length, action_space = 200, amounts(0, 400)

    def begin(self) -> list[float]:
        self.level = self.np_random.uniform(100, 300)
        return [self.level + self.np_random.normal(0, 60)]

    def advance(self, action: Any) -> tuple[float, bool]:
        self.level = clip(self.level + self.np_random.normal(0, 6), 60, 340)
        self.state = [max(0, self.level + self.np_random.normal(0, 60))]
        return 2 * min(action[0], self.state[0]) - action[0], False

    class Rule:
        def __init__(self, share: float = 0.1) -> None:
            self.share, self.days, self.forecast = share, 0, 0.0

        def __call__(self, x: Any) -> Any:
            self.days += 1
            self.forecast += max(self.share, 1 / self.days) * (x[0] - self.forecast)
            return [self.forecast]


class Grocer(Simulator):
    """Order goods that arrive tomorrow, and keep for three days. Prices and demand are drawn for each episode."""

    length, action_space, limit = 120, amounts(0, 1_000), 40

    def begin(self) -> list[float]:
        random = self.np_random
        return [0, 0, 0, random.uniform(15, 70), random.uniform(12, 30), random.uniform(6, 10)]

    def advance(self, action: Any) -> tuple[float, bool]:
        *shelf, demand, price, cost = self.state
        wanted = left = self.np_random.gamma(11, demand / 11)
        for age in range(3):
            shelf[age], left = max(0, shelf[age] - left), max(0, left - shelf[age])
        self.waste, self.state = shelf[0], [*shelf[1:], action[0], demand, price, cost]
        return price * (wanted - left) - cost * action[0], False

    def step(self, action: Any) -> Any:
        return *super().step(action)[:4], {"waste": self.waste}

    class Rule:
        def __call__(self, x: Any) -> Any:
            return [max(0, min(2.4 * x[3] - sum(x[:3]), 1.4 * x[3]))]


class Trader(Simulator):
    """A battery of 2 MWh that wears, against a price with two daily peaks, whose level is drawn for each week."""

    length, action_space = 168, amounts(-500, 500)

    def begin(self) -> list[float]:
        self.usual = self.np_random.uniform(40, 120)
        return [1_000, self.usual, self.usual, 0]

    def advance(self, action: Any) -> tuple[float, bool]:
        charge, price, hour = *self.state[:2], self.time % 24
        moved, angle = clip(action[0], -charge, 2_000 - charge), 2 * math.pi * hour / 24
        shape = 1 - 0.2 * math.sin(angle) - 0.2 * math.sin(2 * angle) + self.np_random.normal(0, 0.06)
        self.state = [charge + moved, self.usual * shape, self.usual, hour]
        return (-price * (moved / 0.93 if moved > 0 else moved * 0.93) - 2 * abs(moved)) / 1_000, False

    class Rule:
        def __call__(self, x: Any) -> Any:
            return [500 if x[1] < 0.8 * x[2] else -500 if x[1] > 1.2 * x[2] else 0]
