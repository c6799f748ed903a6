"""More problems like those of simulators_textbook.py, written before any tuning and set aside.

The manual has their results, so whoever changes `auto` must write new ones.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from benchmarks.simulators import amounts, clip
from benchmarks.simulators_textbook import PID, Plant, floats, tuned


class Column(Plant):
    """Set the reflux and steam of Wood and Berry's column, in lb/min, each minute, to hold two compositions.

    The analysers take two minutes more than the column's own dead times, and the feed changes unmeasured.
    """

    length, tuning_episodes = 300, 15
    action_space = Box(floats(1.55, 1.46), floats(2.35, 1.96))
    paths = (  # the input, the output, the gain, and the lag and dead time in minutes
        (0, 0, 12.8, 16.7, 3),
        (1, 0, -18.9, 21.0, 5),
        (2, 0, 3.8, 14.9, 10),
        (0, 1, 6.6, 10.9, 9),
        (1, 1, -19.4, 14.4, 5),
        (2, 1, 4.9, 13.2, 5),
    )

    def begin(self) -> None:
        self.inputs, self.effects = deque([(0.0, 0.0, 0.0)] * 11, maxlen=11), [0.0] * 6
        self.feed, self.percent = self.noise(0.15), [95.0, 5.0]
        self._new_setpoints()

    def _new_setpoints(self) -> None:
        self.setpoints = 95 + self.np_random.uniform(-1, 1), 5 + self.np_random.uniform(-0.8, 0.8)

    def advance(self, action: list[float]) -> tuple[float, bool]:
        self.inputs.appendleft((clip(action[0] - 1.95, -0.4, 0.4), clip(action[1] - 1.71, -0.25, 0.25), self.feed))
        self.percent = [95.0, 5.0]
        for path, (source, output, gain, lag, dead) in enumerate(self.paths):
            self.effects[path] += (gain * self.inputs[dead][source] - self.effects[path]) / lag
            self.percent[output] += self.effects[path]
        error = abs(self.percent[0] - self.setpoints[0]) + abs(self.percent[1] - self.setpoints[1])
        if self.np_random.random() < 0.015:
            self.feed = self.noise(0.15)
        if self.np_random.random() < 0.007:
            self._new_setpoints()
        return -error, False

    def observe(self) -> np.ndarray:
        return floats(self.percent[0] + self.noise(0.03), self.percent[1] + self.noise(0.03), *self.setpoints)

    @dataclass
    class Rule:
        """Two PI loops: reflux holds the top, and steam the bottom."""

        top_proportional: float = tuned(0.3604, 0, 0.4)
        top_integral: float = tuned(0.01878, 0, 0.04)
        bottom_proportional: float = tuned(0.0343, 0, 0.15)
        bottom_integral: float = tuned(0.007278, 0, 0.015)

        def __post_init__(self) -> None:
            self.top = PID(self.top_proportional, self.top_integral, 0, 1.55, 2.35)
            self.bottom = PID(-self.bottom_proportional, -self.bottom_integral, 0, 1.46, 1.96)

        def __call__(self, x: np.ndarray) -> np.ndarray:
            top, bottom, top_setpoint, bottom_setpoint = x.tolist()
            return floats(self.top(top_setpoint, top, 1.95), self.bottom(bottom_setpoint, bottom, 1.71))


class Drum(Plant):
    """Set a boiler's feedwater valve, in per cent, every five seconds. The level trips it 250 mm from normal.

    The level integrates, and at first moves the wrong way: steam swells it and cold water shrinks it.
    """

    length, tuning_episodes, action_space = 600, 10, amounts(0, 100)

    def begin(self) -> None:
        self.demand = self.steam = self.water = self.np_random.uniform(40, 80)
        self.blowdown, self.supply = self.np_random.uniform(0, 5), 1.1 + self.noise(0.08)
        self.mass, self.bubbles = self.noise(30), 0.0

    def advance(self, action: list[float]) -> tuple[float, bool]:
        if self.np_random.random() < 0.015:
            self.demand = clip(self.demand + self.noise(14), 30, 85)
        self.steam += 0.3 * (self.demand - self.steam) + self.noise(0.3)
        self.supply = self.drift(self.supply, 1.1, 0.08, 100)
        self.water += 0.4 * (self.supply * clip(action[0], 0, 100) - self.water)
        self.mass += 0.25 * (self.water - self.steam - self.blowdown)
        self.bubbles += (2 * (self.steam - self.water) - self.bubbles) / 4
        level = self.mass + self.bubbles
        return (-30_000, True) if abs(level) > 250 else (100 - abs(level), False)

    def observe(self) -> dict[str, np.ndarray]:
        return {
            "level": floats(self.mass + self.bubbles + self.noise(4)),
            "flows": floats(self.steam + self.noise(0.7), self.water + self.noise(0.7)),
        }

    @dataclass
    class Rule:
        """Three-element control: the steam flow and a PI on the level set the target of a loop on the water flow."""

        proportional: float = tuned(0.287, 0, 0.5)
        integral: float = tuned(0.004166, 0, 0.01)
        feedforward: float = tuned(1.001, 0.5, 1.2)
        flow_proportional: float = tuned(0.8312, 0, 2)
        flow_integral: float = tuned(1.786, 0, 4)

        def __post_init__(self) -> None:
            self.level = PID(self.proportional, self.integral, 0, 0, 110)
            self.flow = PID(self.flow_proportional, self.flow_integral, 0, 0, 100)

        def __call__(self, x: dict[str, np.ndarray]) -> np.ndarray:
            steam, water = x["flows"].tolist()
            target = self.level(0, x["level"].item(), 62.5 + self.feedforward * (steam - 60))
            return floats(self.flow(target, water, target / 1.1))


class Aloha(Plant):
    """Broadcast a contention window of 1 to 128 slots, for each frame of four. Each waiting packet costs.

    Only the counts of idle, successful and collided slots are seen. The backlog is hidden, and runs away under too
    short a window. Traffic switches between light and more than the channel can carry.
    """

    length, tuning_episodes, action_space = 250, 40, Discrete(8)

    def begin(self) -> None:
        self.backlog, self.heavy, self.counts = int(self.np_random.integers(12)), False, [0, 0, 0]

    def advance(self, action: int) -> tuple[float, bool]:
        chance, self.counts = 0.5**action, [0, 0, 0]
        for draw in self.np_random.random(4).tolist():
            idle = (1 - chance) ** self.backlog
            success = self.backlog * chance * (1 - chance) ** max(0, self.backlog - 1)
            outcome = (draw >= idle) + (draw >= idle + success)
            self.counts[outcome] += 1
            self.backlog -= outcome == 1
        self.backlog = min(100, self.backlog + int(self.np_random.poisson(1.9 if self.heavy else 0.9)))
        self.heavy ^= self.np_random.random() < (0.05 if self.heavy else 0.02)
        return -self.backlog, False

    def observe(self) -> np.ndarray:
        return floats(*self.counts)

    @dataclass
    class Rule:
        """Rivest's pseudo-Bayesian broadcast: the window follows an estimate of the backlog."""

        per_idle: float = tuned(0.8826, 0, 2)
        per_success: float = tuned(0.1844, -1, 1)
        per_collision: float = tuned(1.545, 0.3, 3)
        least: float = tuned(3.134, 1, 4)
        backlog = 6.0

        def __call__(self, x: np.ndarray) -> int:
            idle, successes, collisions = x.tolist()
            change = self.per_collision * collisions - self.per_idle * idle - self.per_success * successes
            self.backlog = clip(self.backlog + change, self.least, 128)
            return round(math.log2(self.backlog))


class Helpdesk(Plant):
    """Pick which of 12 queues a technician serves for the next quarter hour. Changing queue wastes some of it.

    A row holds a queue's tickets, a ticket's cost an hour, the tickets an hour that arrive and that can be served,
    and whether it was served last. Empty queues are masked, unless all are. A full queue turns tickets away.
    """

    length, tuning_episodes, action_space = 160, 25, Discrete(12)

    def begin(self) -> None:
        random = self.np_random
        self.cost, self.service = random.uniform(10, 200, 12), random.uniform(4, 20, 12)
        self.arrival = 0.5 * random.dirichlet([4] * 12) * self.service
        self.tickets, self.last = random.integers(0, 4, 12), np.zeros(12)

    def advance(self, action: int) -> tuple[float, bool]:
        hours = 0.25 if self.last[action] else 0.17
        served = int(self.service[action] * hours + self.np_random.random())
        self.tickets[action] = max(0, self.tickets[action] - served)
        wanting = self.tickets + self.np_random.poisson(0.25 * self.arrival)
        self.tickets, self.last = np.minimum(wanting, 15), np.zeros(12)
        self.last[action] = 1
        return -self.cost @ (0.25 * self.tickets + 8 * (wanting - self.tickets)), False

    def observe(self) -> np.ndarray:
        return np.array([self.tickets, self.cost, self.arrival, self.service, self.last], np.float32).T.copy()

    def info(self) -> dict[str, Any]:
        return {"action_mask": (self.tickets > 0).astype(np.int8) if self.tickets.any() else np.ones(12, np.int8)}

    @dataclass
    class Rule:
        """The generalised cµ rule, with a preference for staying."""

        cost_power: float = tuned(0.9762, 0.3, 2)
        queue_power: float = tuned(1.216, 0, 1.5)
        staying: float = tuned(0.7227, 0, 1.5)

        def __call__(self, x: np.ndarray) -> int:
            def index(tickets: float, cost: float, _: float, service: float, last: float) -> float:
                served = min(tickets, service * (0.25 if last else 0.17))
                return cost**self.cost_power * served * tickets**self.queue_power * (1 + self.staying * last)

            indices = [index(*row) for row in x.tolist()]
            return indices.index(max(indices))


class Depot(Plant):
    """Give each of 20 chargers up to 22 kW, each half hour from noon to noon. Over 130 kW, all are cut alike.

    A row holds the kWh that its van still needs and the hours until it leaves, or zeros, and the price of a kWh and
    the hours since noon. A kWh that is missing when a van leaves costs 1.50.
    """

    length, tuning_episodes, action_space = 48, 50, amounts(0, 22, 20)

    def begin(self) -> None:
        random = self.np_random
        self.arrives, self.leaves = random.integers(0, 18, 20), random.integers(26, 49, 20)
        self.needed, self.surcharge = random.uniform(20, 100, 20), self.noise(0.03)

    def _price(self) -> float:
        return 0.22 + 0.13 * math.cos(2 * math.pi * (self.time - 13) / 48) + self.surcharge

    def advance(self, action: list[float]) -> tuple[float, bool]:
        power = np.minimum(np.maximum(action, 0.0), np.minimum(22, 2 * self.needed)) * self.parked
        energy = 0.5 * power * (130 / max(130, power.sum()))
        self.needed = self.needed - energy
        cost = self.price * energy.sum() + 1.5 * self.needed @ (self.leaves == self.time)
        self.surcharge = self.drift(self.surcharge, 0, 0.03, 8)
        return -cost, self.time == 48

    def observe(self) -> np.ndarray:
        self.price, self.parked = self._price(), (self.arrives <= self.time) & (self.time < self.leaves)
        rows = np.empty((20, 4), np.float32)
        rows[:, 0], rows[:, 1] = self.needed * self.parked, 0.5 * (self.leaves - self.time) * self.parked
        rows[:, 2], rows[:, 3] = self.price, 0.5 * self.time
        return rows

    @dataclass
    class Rule:
        """Least laxity first, of the vans for which the price is low enough. The less slack, the more it will pay."""

        cheap: float = tuned(0.1677, 0.05, 0.35)
        per_hour: float = tuned(0.0196, 0, 0.03)
        per_kwh: float = tuned(7.268e-05, 0, 3e-4)
        urgent: float = tuned(1.065, 0.5, 5)

        def __call__(self, x: np.ndarray) -> np.ndarray:
            rows, power, left = x.tolist(), [0.0] * 20, 130.0
            bid = self.cheap + self.per_kwh * sum(row[0] for row in rows)
            for laxity, van in sorted((row[1] - row[0] / 22, van) for van, row in enumerate(rows) if row[0] > 0):
                if laxity < self.urgent or rows[van][2] < bid - self.per_hour * laxity:
                    power[van] = min(22, 2 * rows[van][0], left)
                    left -= power[van]
            return floats(*power)


class Turbine(Plant):
    """Each month, leave, repair or replace each of six parts of a turbine at sea. Any visit needs a vessel.

    Inspections give each part's wear with noise. A failure is rare, and costs many times a replacement.
    """

    length, tuning_episodes, action_space = 240, 25, MultiDiscrete([3] * 6)
    prices, wear_rates = (9_000, 14_000, 20_000, 26_000, 35_000, 50_000), (4.0, 3.2, 2.6, 2.0, 1.6, 1.2)

    def begin(self) -> None:
        self.wear, self.repairs = self.np_random.uniform(0, 50, 6).tolist(), [0] * 6

    def advance(self, action: list[int]) -> tuple[float, bool]:
        cost, shocks, draws = 30_000 * any(action), self.np_random.exponential(1, 6), self.np_random.random(6).tolist()
        for part, (work, shock) in enumerate(zip(action, shocks.tolist(), strict=True)):
            failed = work == 0 and draws[part] < 0.1 * (self.wear[part] / 100) ** 8
            if failed or work == 2:
                cost += self.prices[part] + 600_000 * failed
                self.wear[part], self.repairs[part] = 0.0, 0
            elif work == 1:
                cost += 0.25 * self.prices[part]
                self.wear[part], self.repairs[part] = 0.4 * self.wear[part], self.repairs[part] + 1
            self.wear[part] += self.wear_rates[part] * (1 + 0.25 * self.repairs[part]) * shock
        return 60_000 - 100 * sum(self.wear) - cost, False

    def observe(self) -> dict[str, np.ndarray]:
        wear = self.np_random.normal(0, 4, 6) + self.wear
        return {"wear": wear.astype(np.float32), "repairs": floats(*self.repairs)}

    @dataclass
    class Rule:
        """Opportunistic thresholds: one worn part calls the vessel, which then sees to the half-worn ones too."""

        call: float = tuned(49.63, 35, 90)
        opportunity: float = tuned(15.58, 0, 50)
        most_repairs: float = tuned(0.3609, 0, 4)
        per_price: float = tuned(2.135e-05, 0, 1e-4)

        def __call__(self, x: dict[str, np.ndarray]) -> np.ndarray:
            wear, work = x["wear"].tolist(), [0] * 6
            if max(wear) > self.call:
                for part, repairs in enumerate(x["repairs"].tolist()):
                    if wear[part] > min(self.call, self.opportunity):
                        work[part] = 1 + (repairs >= self.most_repairs + self.per_price * Turbine.prices[part])
            return np.array(work)


class Hedging(Plant):
    """Hold up to 10,000 shares against as many sold calls, struck at $100, each day for a year. Trades cost.

    Only expiry pays: the profit, with a loss counted three times. The price jumps now and then.
    """

    length, tuning_episodes, action_space = 250, 80, amounts(0, 10_000)

    def begin(self) -> None:
        self.price, self.shares, self.cash = 100.0, 0.0, 100_000.0

    def advance(self, action: list[float]) -> tuple[float, bool]:
        bought = clip(action[0], 0, 10_000) - self.shares
        self.cash -= self.price * (bought + 0.001 * abs(bought))
        self.shares += bought
        deviation = 0.05 if self.np_random.random() < 0.01 else 0.0135
        self.price *= math.exp(self.noise(deviation) - deviation**2 / 2)
        if self.time < 250:
            return 0, False
        profit = self.cash + self.shares * self.price - 10_000 * max(0, self.price - 100)
        return min(profit, 3 * profit), True

    def observe(self) -> np.ndarray:
        return floats(self.price, 250 - self.time, self.shares, self.cash + self.shares * self.price)

    @dataclass
    class Rule:
        """Black and Scholes's delta, within Whalley and Wilmott's band."""

        volatility: float = tuned(0.01587, 0.008, 0.025)
        band: float = tuned(236.4, 0, 2_000)

        def __call__(self, x: np.ndarray) -> np.ndarray:
            price, days, shares, _ = x.tolist()
            spread = self.volatility * math.sqrt(days)
            d = math.log(price / 100) / spread + spread / 2
            delta, gamma = 5_000 * (1 + math.erf(d / math.sqrt(2))), math.exp(-d * d / 2) / (2.507 * spread)
            band = self.band * gamma ** (2 / 3)
            return floats(clip(clip(shares, delta - band, delta + band), 0, 10_000))


class Sourcing(Plant):
    """Each month of a product's two years, order nothing, by sea for two months on, or by air for now, and how many.

    An order has a fixed cost. Demand is very noisy about a hidden level that drifts, and is lost if there is no stock.
    """

    length, tuning_episodes = 24, 300
    action_space = Tuple((Discrete(3), amounts(0, 8_000)))

    def begin(self) -> None:
        self.level, self.demand = self.noise(0.45), 1_000.0
        self.stock, self.at_sea = 2_500.0, [0.0, 0.0]

    def advance(self, action: Any) -> tuple[float, bool]:
        way, units = int(action[0]), clip(float(action[1][0]), 0, 8_000)
        self.stock += self.at_sea[0] + units * (way == 2)
        self.at_sea = [self.at_sea[1], units * (way == 1)]
        self.demand = 1_000 * math.exp(self.level) * self.np_random.gamma(4, 0.25)
        self.level = self.drift(self.level, 0, 0.45, 20)
        sold = min(self.stock, self.demand)
        self.stock -= sold
        bill = (0, 3_000 + 20 * units, 1_500 + 28 * units)[way]
        return 40 * sold - bill - 1.2 * self.stock, self.time == 24

    def observe(self) -> np.ndarray:
        return floats(self.stock, *self.at_sea, self.demand, 24 - self.time)

    @dataclass
    class Rule:
        """(s, S) by sea, in months of smoothed demand, and a top-up by air when the shelf is nearly bare."""

        smoothing: float = tuned(0.0724, 0.05, 0.6)
        reorder: float = tuned(3.798, 1.5, 5)
        batch: float = tuned(2.105, 0, 3.5)
        bare: float = tuned(0.6874, 0, 1)
        top_up: float = tuned(1.295, 0.5, 2.5)
        last_cover: float = tuned(0.7456, 0.5, 1.2)
        forecast = 1_000.0

        def __call__(self, x: np.ndarray) -> tuple[int, np.ndarray]:
            stock, arriving, sailing, demand, months = x.tolist()
            self.forecast += self.smoothing * (demand - self.forecast)
            shelf, position = (stock + arriving) / self.forecast, (stock + arriving + sailing) / self.forecast
            way, cover, most = 0, 0.0, self.last_cover * months
            if shelf < self.bare and (sailing > 0 or months <= 2):
                way, cover = 2, min(self.top_up, most) - shelf
            elif months > 2 and position < min(self.reorder, most - 1):
                way, cover = 1, min(self.reorder + self.batch, most) - max(position, 2 * self.last_cover)
            return way * (cover > 0), floats(clip(cover * self.forecast, 0, 8_000))


HELD_OUT = Column, Drum, Aloha, Helpdesk, Depot, Turbine, Hedging, Sourcing
