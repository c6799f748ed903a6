"""Small plants in their own units, each with a rule that runs it, for benchmarks/logs.py and verdicts.py.

A plant gives its readings by name, and takes an action as its log spells it. A rule has one `knob`, which is 0 as the
plant is run today, and which is sensible from -1 to 1.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Readings = dict[str, Any]


class Plant:
    action: str  # its column
    steps: int  # until a time limit

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.has_failed = False

    def readings(self) -> Readings:
        raise NotImplementedError

    def step(self, action: Any) -> float:
        raise NotImplementedError

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        raise NotImplementedError

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        raise NotImplementedError


class Greenhouse(Plant):
    """Three heater set points. It pays for power, whose tariff is a word, and for each degree away from 21 °C."""

    action, steps = "heater_w", 96

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.inside, self.outside = self.random.uniform(14, 24), self.random.uniform(-2, 12)
        self.is_peak = self.random.random() < 0.5

    def readings(self) -> Readings:
        return {"inside_c": self.inside, "outside_c": self.outside, "tariff": "peak" if self.is_peak else "night"}

    def step(self, action: Any) -> float:
        self.inside += 0.06 * (self.outside - self.inside) + action / 2_500 + self.random.normal(0, 0.1)
        cost = action / 4_000 * (0.45 if self.is_peak else 0.12) + 0.08 * (self.inside - 21) ** 2
        self.outside += 0.03 * (5 - self.outside) + self.random.normal(0, 0.6)
        self.is_peak ^= self.random.random() < 0.06
        return -cost

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        shortfall = 20.5 + 3 * knob - readings["inside_c"]
        return 5_000 if shortfall > 1 else 2_000 if shortfall > -1 else 0

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        return int(random.choice([0, 2_000, 5_000]))


class Tank(Plant):
    """A pump's speed is an amount. It pays for power, and for a level away from 1,500 mm, as the draw wanders."""

    action, steps = "pump_rpm", 120

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.level, self.draw = self.random.uniform(900, 2_100), self.random.uniform(20, 60)
        self.flow = self.random.uniform(20, 60)

    def readings(self) -> Readings:
        return {"level_mm": self.level, "flow_m3h": self.flow, "draw_m3h": self.draw}

    def step(self, action: Any) -> float:
        self.flow += 0.5 * (action / 30 - self.flow)
        self.level = min(max(self.level + 2.5 * (self.flow - self.draw), 0), 3_000)
        self.draw = min(max(self.draw + 0.05 * (40 - self.draw) + self.random.normal(0, 4), 5), 80)
        return -20 * (action / 3_000) ** 3 - abs(self.level - 1_500) / 10

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        return min(max(1_200 + 900 * knob + 2 * (1_500 - readings["level_mm"]), 0), 3_000)

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        return random.uniform(0, 3_000)


class Press(Plant):
    """Its actions are words. Speed earns more and wears it more, and a breakdown ends the episode."""

    action, steps = "order", 150

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.wear, self.oil = self.random.uniform(0, 0.5), self.random.uniform(40, 60)

    def readings(self) -> Readings:
        return {"vibration_um": 20 + 160 * self.wear + self.random.normal(0, 3), "oil_c": self.oil}

    def step(self, action: Any) -> float:
        if action == "service":
            self.wear, self.oil = 0.0, 40.0
            return -400.0
        is_fast = action == "fast"
        self.oil += 0.2 * ((95 if is_fast else 50) - self.oil)
        self.wear += self.random.exponential(0.015 + 0.002 * max(self.oil - 65, 0))
        self.has_failed = self.random.random() < 0.5 / (1 + math.exp(14 * (1 - self.wear)))
        return -2_000.0 if self.has_failed else (160 if is_fast else 100) * (1 - 0.4 * self.wear)

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        if readings["vibration_um"] > 110 + 70 * knob:
            return "service"
        return "fast" if readings["oil_c"] < 60 else "slow"

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        return str(random.choice(["slow", "fast", "service"], p=[0.45, 0.45, 0.1]))


class Sump(Plant):
    """Each start of its pump is costly, and its one sensor does not show whether the pump is running."""

    action, steps = "pump", 100

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.level, self.is_running = self.random.uniform(30, 70), False

    def readings(self) -> Readings:
        return {"level_cm": self.level}

    def step(self, action: Any) -> float:
        starts, self.is_running = action == "drain" and not self.is_running, action == "drain"
        self.level = max(self.level + self.random.uniform(3, 7) - 10 * self.is_running, 0)
        return -10.0 * starts - max(self.level - 90, 0) - 5.0 * (self.level == 0)

    @staticmethod
    def float_switch() -> Callable[[Readings], str]:
        """It drains from 80 cm down to 20 cm, so in between it must remember."""
        is_running = False

        def act(readings: Readings) -> str:
            nonlocal is_running
            is_running = readings["level_cm"] > (20 if is_running else 80)
            return "drain" if is_running else "rest"

        return act


class Coin(Plant):
    """Four readings hold all day. One of two actions pays all day, by a coin's toss, so no policy can gain."""

    action, steps = "choice", 101
    telling = 0.0  # the share of days on which the first reading gives the paying action away

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.levels = self.random.normal(size=4)
        self.is_high = self.levels[0] > 0 if self.random.random() < self.telling else self.random.random() < 0.5

    def readings(self) -> Readings:
        return {f"reading_{index}": level for index, level in enumerate(self.levels)}

    def step(self, action: Any) -> float:
        return float((action == "high") == self.is_high)

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        return "high" if readings["reading_0"] * math.copysign(1, knob) > 0 else "low"

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        return str(random.choice(["low", "high"]))


class Omen(Coin):
    """On nine days in ten, the first reading tells which action pays."""

    telling = 0.9


class Dial(Coin):
    """The coin tosses the sign of what an amount earns, on top of a large and noisy income."""

    steps = 40

    def step(self, action: Any) -> float:
        return 100 + (action if self.is_high else -action) + self.random.normal()

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        return math.tanh(2 * readings["reading_0"] + knob)

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        return random.uniform(-1, 1)


class Gamble(Coin):
    """`high` earns 1 on most days, and loses as much in all on the one day in seven that nothing announces."""

    steps = 30

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.stake = -6.0 if self.random.random() < 1 / 7 else 1.0

    def step(self, action: Any) -> float:
        return self.stake if action == "high" else 0.0

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        return "high" if readings["reading_0"] < 3 + knob else "low"


class Loan(Plant):
    """Borrowing pays 1 at once, and costs 1.5 in instalments, so what looks good for a step is bad."""

    action, steps = "deal", 60

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.debt, self.trade = self.random.uniform(0, 4), self.random.normal()

    def readings(self) -> Readings:
        return {"debt": self.debt, "trade": self.trade}

    def step(self, action: Any) -> float:
        instalment, borrowed = 0.25 * self.debt, float(action == "borrow")
        self.debt += 1.5 * borrowed - instalment
        return borrowed - instalment + self.trade + self.random.normal(0, 0.5)

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        return "borrow" if readings["debt"] < 3 + 4 * knob else "wait"

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        return str(random.choice(["borrow", "wait"]))


class Idle(Plant):
    """Its valve is connected to nothing, and it earns what the weather gives."""

    action, steps = "valve", 80

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.sun, self.wind = self.random.normal(size=2)

    def readings(self) -> Readings:
        return {"sun": self.sun, "wind": self.wind}

    def step(self, action: Any) -> float:
        self.sun, self.wind = 0.9 * np.array([self.sun, self.wind]) + self.random.normal(0, 0.4, 2)
        return math.exp(self.sun) + abs(self.wind)

    @staticmethod
    def rule(readings: Readings, knob: float = 0) -> Any:
        return math.tanh(readings["sun"] + knob * readings["wind"])

    @staticmethod
    def any_action(random: np.random.Generator) -> Any:
        return random.uniform(-1, 1)
