"""More simulators like those of simulators.py. They were written after `auto`'s picks, and are not for tuning."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from benchmarks.simulators import Simulator, amounts, clip


class Junction(Simulator):
    """Keep or change a traffic light. No car moves in the two steps of amber. Waiting is in car-seconds."""

    length, action_space, grid = 300, Discrete(2), [range(4), (0, 2, 4, 8)]

    def begin(self) -> list[float]:
        return [0, 0, 0, 0]

    def advance(self, action: int) -> tuple[float, bool]:
        *queues, green, amber = map(int, self.state)
        if amber:
            amber -= 1
        elif action:
            green, amber = 1 - green, 2
        else:
            queues[green] = max(0, queues[green] - 2)
        queues = [min(60, cars + self.np_random.poisson(rate)) for cars, rate in zip(queues, (0.7, 0.45), strict=True)]
        self.state = [*queues, green, amber]
        return -5.0 * sum(queues), False

    @staticmethod
    def rule(x: Any, cleared: int, waiting: int) -> int:
        green = int(x[2])
        return int(x[green] <= cleared and x[1 - green] >= waiting)


class Seats(Simulator):
    """Accept or refuse 120 requests for 35 seats, at three fares."""

    length, action_space, grid = 120, Discrete(2), [(0.1, 0.2, 0.3, 0.4, 0.5), (0.4, 0.6, 0.8)]

    def begin(self) -> list[float]:
        return [35, 120, self._fare()]

    def advance(self, action: int) -> tuple[float, bool]:
        seats, requests, fare = self.state
        self.state = [seats - action, requests - 1, self._fare()]
        return fare * action, seats == action or requests == 1

    def _fare(self) -> float:
        return float(self.np_random.choice([90, 180, 520], p=[0.55, 0.27, 0.18]))

    @staticmethod
    def rule(x: Any, middle: float, cheap: float) -> int:
        return int(x[2] > 500 or x[0] / x[1] > (middle if x[2] > 100 else cheap))


class Bidding(Simulator):
    """Spread a budget for advertisements over 48 auctions whose audiences differ in worth. Sales pay."""

    length, action_space, grid = 48, amounts(0, 20), [(2, 3, 4, 5, 6, 8), (0, 0.5, 1)]

    def begin(self) -> list[float]:
        return [20_000, 48, 1]

    def advance(self, action: list[float]) -> tuple[float, bool]:
        (budget, auctions, worth), bid = self.state, action[0]
        cost = min(budget, 200 * bid / (bid + 6) * bid)
        self.state = [budget - cost, auctions - 1, self.np_random.lognormal(0, 0.5)]
        return float(self.np_random.poisson(0.1 * worth * cost / max(bid, 1e-9))), auctions == 1 or cost == budget

    @staticmethod
    def rule(x: Any, bid: float, power: float) -> Any:
        return np.array([clip(bid * x[2] ** power * x[0] / x[1] / 416, 0, 20)])


class Irrigation(Simulator):
    """Water a field for 90 days, in millimetres. Water costs at once, and only the harvest pays."""

    length, action_space, grid = 90, amounts(0, 30), [range(60, 120, 10), (0.5, 1)]

    def begin(self) -> list[float]:
        return [100, 0, 0]

    def advance(self, action: list[float]) -> tuple[float, bool]:
        water, crop, day = self.state
        rain = self.np_random.exponential(15) * (self.np_random.random() < 0.15)
        lost = (4 + 4 * math.sin(math.pi * day / 90)) * min(1, water / 70)
        water = clip(water + action[0] + rain - lost, 0, 140)
        crop += 100 * min(1, water / 70) ** 2
        self.state = [water, crop, day + 1]
        return 0.4 * crop * (day == 89) - 1.5 * action[0], day == 89

    @staticmethod
    def rule(x: Any, level: float, gain: float) -> Any:
        return np.array([clip(gain * (level - x[0]), 0, 30)])


class Servers(Simulator):
    """Stop a server, wait, or start one, which takes three steps. Each serves 1,000 of a drifting load of requests."""

    length, action_space, grid = 288, Discrete(3), [(1, 1.1, 1.2, 1.3), range(4), (1, 2)]

    def begin(self) -> list[float]:
        return [10, 0, 0, 0, 8_000]

    def advance(self, action: int) -> tuple[float, bool]:
        running, ready, *starting, load = self.state
        running = clip(running + ready - (action == 0), 1, 40)
        usual = 11_000 + 6_000 * math.sin(2 * math.pi * self.time / 288)
        load = clip(load + 0.1 * (usual - load) + self.np_random.normal(0, 400), 500, 30_000)
        self.state = [running, *starting, int(action == 2), load]
        return -0.01 * (running + sum(starting)) - 5e-5 * max(0, load - 1_000 * running), False

    @staticmethod
    def rule(x: Any, cover: float, spare: int, slack: int) -> int:
        missing = cover * x[4] / 1_000 + spare - sum(x[:4])
        return 2 if missing > 0 else 0 if missing < -slack else 1


class Shops(Simulator):
    """Send crates of ten to each of three shops."""

    length, action_space, grid = 50, MultiDiscrete([5, 5, 5]), [(1, 1.25, 1.5, 1.75, 2, 2.5)]
    demand = np.array([8, 15, 22])

    def begin(self) -> list[float]:
        return [20, 20, 20]

    def advance(self, action: list[int]) -> tuple[float, bool]:
        held = np.minimum(np.array(self.state) + 10 * np.array(action), 100)
        sold = np.minimum(held, self.np_random.poisson(self.demand))
        self.state = list(held - sold)
        return float(12 * sold.sum() - 70 * sum(action) - 0.8 * sum(self.state)), False

    @staticmethod
    def rule(x: Any, cover: float) -> Any:
        return np.clip(np.round((cover * Shops.demand - x) / 10), 0, 4).astype(int)


class Tanks(Simulator):
    """Pump into a tank that drains into another, whose level must follow a setpoint. Both answer slowly."""

    length, action_space, grid = 400, amounts(0, 100), [(100, 300, 600, 1_200), (0, 100, 200, 400)]

    def begin(self) -> list[float]:
        return [1, 1, self.np_random.uniform(0.6, 1.6)]

    def advance(self, action: list[float]) -> tuple[float, bool]:
        upper, lower, setpoint = self.state
        between, out = 0.03 * math.sqrt(upper), 0.03 * math.sqrt(lower)
        self.state = [
            clip(upper + 6e-4 * action[0] - between, 0, 3),
            clip(lower + between - out + self.np_random.normal(0, 0.002), 0, 3),
            setpoint if self.time % 100 else self.np_random.uniform(0.6, 1.6),
        ]
        return -abs(lower - setpoint), False

    @staticmethod
    def rule(x: Any, lower_gain: float, upper_gain: float) -> Any:
        return np.array([clip(50 * math.sqrt(x[2]) + lower_gain * (x[2] - x[1]) + upper_gain * (x[2] - x[0]), 0, 100)])


UNSEEN = Junction, Seats, Bidding, Irrigation, Servers, Shops, Tanks
