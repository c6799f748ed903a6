"""Small simulators of the kinds that users bring, in raw units, each with a rule of thumb.

A rule's few parameters are tuned by trying every combination in its `grid`. Default settings were chosen on `TUNING`,
and never on `HELD_OUT`.
"""

import math
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Simulator(gymnasium.Env):
    """`begin` gives the first state. `advance` changes it, and gives the reward and whether it terminated."""

    length: int
    grid: ClassVar[list[Any]]
    state: list[float]

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (len(self.begin()),))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state, self.time = self.begin(), 0
        return np.array(self.state, np.float32), {}

    def step(self, action: Any) -> Any:
        self.time += 1
        reward, terminated = self.advance(action.tolist() if hasattr(action, "tolist") else action)
        return np.array(self.state, np.float32), reward, terminated, self.time >= self.length, {}

    def begin(self) -> list[float]:
        raise NotImplementedError

    def advance(self, action: Any) -> tuple[float, bool]:
        raise NotImplementedError


def amounts(low: float, high: float, n: int = 1) -> Box:
    return Box(low, high, (n,))


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class Stock(Simulator):
    """Order pallets of 100 units, which arrive two days later. Profit is in cents."""

    length, action_space, grid = 60, Discrete(6), [range(500, 1_100, 50)]

    def begin(self) -> list[float]:
        return [400, 200, 200]

    def advance(self, action: int) -> tuple[float, bool]:
        held, arriving, ordered = self.state
        sold = min(held + arriving, 20 * self.np_random.poisson(10))
        held = min(held + arriving - sold, 2_000)
        self.state = [held, ordered, 100 * action]
        return 120.0 * sold - 7_000 * action - 6 * held, False

    @staticmethod
    def rule(x: Any, level: float) -> int:
        return int(clip(round((level - sum(x)) / 100), 0, 5))


class Queue(Simulator):
    """Staff a call centre through a day whose load rises and falls. Costs are in millions."""

    length, action_space, grid = 96, Discrete(8), [(0.8, 0.9, 1.0, 1.1), (0.2, 0.4, 0.6, 0.8, 1.0)]

    def begin(self) -> list[float]:
        return [0, 16]

    def advance(self, action: int) -> tuple[float, bool]:
        waiting, rate = self.state
        waiting = clip(waiting + self.np_random.poisson(rate) - self.np_random.poisson(5 * action), 0, 80)
        self.state = [waiting, 16 + 10 * math.sin(2 * math.pi * self.time / 96)]
        return -1e-5 * (6 * action + 0.5 * waiting), False

    @staticmethod
    def rule(x: Any, cover: float, backlog: float) -> int:
        return int(clip(round((cover * x[1] + backlog * x[0]) / 5), 0, 7))


class Battery(Simulator):
    """Buy and sell up to 250 kW against a noisy daily price, with a store of a million watt-hours."""

    length, action_space, grid = 96, amounts(-250, 250), [range(60, 100, 8), range(100, 140, 8)]

    def begin(self) -> list[float]:
        return [0, 100, 0, 1]

    def advance(self, action: Any) -> tuple[float, bool]:
        charge, price = self.state[:2]
        moved = clip(1_000 * action[0], -charge, 1e6 - charge)
        angle = 2 * math.pi * self.time / 24
        next_price = 100 - 40 * math.sin(angle) + self.np_random.normal(0, 8)
        self.state = [charge + moved, next_price, math.sin(angle), math.cos(angle)]
        return -price * 1e-6 * (moved / 0.95 if moved > 0 else moved * 0.95), False

    @staticmethod
    def rule(x: Any, buy: float, sell: float) -> Any:
        return [250 if x[1] < buy else -250 if x[1] > sell else 0]


class Dosing(Simulator):
    """Hold a drug at 4e-6 mol/l, through a slow gut and a clearance that drifts."""

    length, action_space, grid = 72, amounts(0, 200), [range(40, 100, 10), (0, 20, 40, 80), (0, 0.3, 0.6, 1.0)]

    def begin(self) -> list[float]:
        self.clearance = self.np_random.uniform(0.1, 0.2)
        return [0, 0]

    def advance(self, action: Any) -> tuple[float, bool]:
        gut, blood = self.state
        self.clearance = clip(self.clearance + self.np_random.normal(0, 0.005), 0.1, 0.2)
        self.state = [0.7 * gut + action[0], (1 - self.clearance) * blood + 3e-9 * gut]
        return -abs(self.state[1] - 4e-6), False

    @staticmethod
    def rule(x: Any, base: float, gain: float, damping: float) -> Any:
        return [clip(base + gain * (4 - 1e6 * x[1]) + damping * (200 - x[0]), 0, 200)]


class Docking(Simulator):
    """Steer a barge to a berth, in metres. Only arrival pays, and fuel costs a little."""

    length, action_space, grid = 150, amounts(-5_000, 5_000, 2), [(10, 30, 100), (0, 100, 300)]

    def begin(self) -> list[float]:
        angle = self.np_random.uniform(0, 2 * math.pi)
        return [5_000 + 160 * math.cos(angle), 8_000 + 160 * math.sin(angle), 0, 0]

    def advance(self, action: Any) -> tuple[float, bool]:
        x, y, u, v = self.state
        u, v = 0.8 * u + 6e-4 * action[0], 0.8 * v + 6e-4 * action[1]
        self.state = [clip(x + u, 4_700, 5_300), clip(y + v, 7_700, 8_300), u, v]
        arrived = math.hypot(self.state[0] - 5_000, self.state[1] - 8_000) < 35
        return 1_000 * arrived - 2e-8 * (action[0] ** 2 + action[1] ** 2), arrived

    @staticmethod
    def rule(x: Any, gain: float, damping: float) -> Any:
        return np.clip(gain * (np.array([5_000, 8_000]) - x[:2]) - damping * x[2:], -5_000, 5_000)


class Pricing(Simulator):
    """Sell 120 seats in 40 days at one of seven fares. What is left is worth nothing."""

    length, action_space, grid = 40, Discrete(7), [(0.8, 0.9, 1.0, 1.1, 1.2), (1, 2, 3)]

    def begin(self) -> list[float]:
        return [120, 40]

    def advance(self, action: int) -> tuple[float, bool]:
        fare = 60 + 40 * action
        sold = min(self.state[0], self.np_random.poisson(24 * math.exp(-fare / 100)))
        self.state = [self.state[0] - sold, 40 - self.time]
        return float(fare * sold), not all(self.state)

    @staticmethod
    def rule(x: Any, pace: float, lowest: int) -> int:
        return int(clip(round((100 * math.log(24 * x[1] / (pace * x[0])) - 60) / 40), lowest, 6))


class Maintenance(Simulator):
    """Run, service or replace a machine whose wear shows only through a noisy vibration, in m/s."""

    length, action_space, grid = 200, Discrete(3), [np.arange(2, 7, 0.5), (30, 50, 70, 100, 999)]

    def begin(self) -> list[float]:
        self.wear = 0.0
        return [1e-3, 0]

    def advance(self, action: int) -> tuple[float, bool]:
        hours = self.state[1] + 100
        failed = action == 0 and self.np_random.random() < self.wear**5
        if action == 2 or failed:
            self.wear, hours = 0.0, 0
        self.wear = 0.4 * self.wear if action == 1 else self.wear + self.np_random.gamma(2, 0.015 + 2e-6 * hours)
        self.state = [1e-3 + 8e-3 * self.wear + self.np_random.normal(0, 3e-4), hours]
        return -40_000.0 if failed else (1_000.0, -1_500.0, -7_000.0)[action], False

    @staticmethod
    def rule(x: Any, alarm: float, age: float) -> int:
        return 0 if x[0] < 1e-3 * alarm else 2 if x[1] > 100 * age else 1


class Heating(Simulator):
    """Keep a room at 294 K through a radiator that warms slowly, with watts that cost money."""

    length, action_space, grid = 144, amounts(0, 6_000), [(100, 150, 200), (500, 1_500, 4_000), (0, 100, 300)]

    def begin(self) -> list[float]:
        return [self.np_random.uniform(290, 296), 300, self.np_random.uniform(272, 284)]

    def advance(self, action: Any) -> tuple[float, bool]:
        room, radiator, outside = self.state
        flow = 0.2 * (radiator - room)
        room += 0.15 * flow - 0.03 * (room - outside) + self.np_random.normal(0, 0.05)
        self.state = [room, radiator - flow + 1.3e-3 * action[0], outside + self.np_random.normal(0, 0.15)]
        return -abs(room - 294) - 5e-5 * action[0], False

    @staticmethod
    def rule(x: Any, loss: float, gain: float, damping: float) -> Any:
        need = 294 - x[2]
        return [clip(loss * need + gain * (294 - x[0]) + damping * (294 + need - x[1]), 0, 6_000)]


class Reservoir(Simulator):
    """Release cubic metres to a town through wet and dry seasons. Shortfalls and floods both cost."""

    length, action_space, grid = 104, amounts(0, 6e6), [(1.4e6, 1.7e6, 2e6), (1e7, 1.5e7, 2e7, 2.5e7), (0.1, 0.3, 1)]

    def begin(self) -> list[float]:
        return [self.np_random.uniform(5e6, 2e7), 0, 1]

    def advance(self, action: Any) -> tuple[float, bool]:
        stored = self.state[0] + self.np_random.gamma(4, 5.5e5 * (1 + 0.8 * self.state[1]))
        released = min(action[0], stored)
        spilled, angle = max(0, stored - released - 3e7), 2 * math.pi * self.time / 52
        self.state = [stored - released - spilled, math.sin(angle), math.cos(angle)]
        return -1e-7 * (max(0, 2e6 - released) ** 2 + 0.3 * max(0, released + spilled - 3.5e6) ** 2), False

    @staticmethod
    def rule(x: Any, base: float, full: float, gain: float) -> Any:
        return [clip(base + gain * max(0, x[0] - full), 0, 3.5e6)]


class Warehouse(Simulator):
    """Drive a slipping robot through one door to a far shelf, in millimetres. Only arrival pays."""

    length, action_space, grid = 100, Discrete(4), [(4,)]

    def begin(self) -> list[float]:
        return [1_200 * self.np_random.integers(3), 1_200 * self.np_random.integers(8)]

    def advance(self, action: int) -> tuple[float, bool]:
        action = self.np_random.integers(4) if self.np_random.random() < 0.1 else action
        dx, dy = ((1, 0), (-1, 0), (0, 1), (0, -1))[action]
        x, y = clip(self.state[0] / 1_200 + dx, 0, 7), clip(self.state[1] / 1_200 + dy, 0, 7)
        if x != 4 or y == 4:
            self.state = [1_200 * x, 1_200 * y]
        arrived = self.state == [8_400, 1_200]
        return 0.02 * arrived - 1e-4, arrived

    @staticmethod
    def rule(x: Any, door: int) -> int:
        row = 1_200 * (door if x[0] <= 4_800 else 1)
        return 0 if x[1] == row else 2 if x[1] < row else 3


TUNING = Stock, Queue, Battery, Dosing, Docking
HELD_OUT = Pricing, Maintenance, Heating, Reservoir, Warehouse
