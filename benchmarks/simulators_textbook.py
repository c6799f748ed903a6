"""Textbook problems in raw units, each with its field's standard controller.

`Simulator.Rule()` is built at the start of each episode and called with each observation. rules.py tunes its constants.
A process that is cut ends by truncation, and a job that is really over by termination.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from benchmarks.simulators import amounts, clip


class Plant(gymnasium.Env):
    """`begin` draws the first state. `advance` changes it, and gives the reward and whether it terminated."""

    length: int
    tuning_episodes: int
    Rule: ClassVar[type]

    def __init__(self) -> None:
        self.observation_space = _space_of(self.reset()[0])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self.observe(), self.info()

    def step(self, action: Any) -> Any:
        self.time += 1
        reward, terminated = self.advance(action.tolist() if hasattr(action, "tolist") else action)
        return self.observe(), float(reward), terminated, not terminated and self.time >= self.length, self.info()

    def begin(self) -> None:
        raise NotImplementedError

    def advance(self, action: Any) -> tuple[float, bool]:
        raise NotImplementedError

    def observe(self) -> Any:
        raise NotImplementedError

    def info(self) -> dict[str, Any]:
        return {}

    def noise(self, deviation: float) -> float:
        return deviation * self.np_random.standard_normal()

    def drift(self, value: float, mean: float, deviation: float, steps: float) -> float:
        """The next value of a level that strays by `deviation` from its mean, and forgets in about `steps`."""
        return value + (mean - value) / steps + self.noise(deviation * math.sqrt(2 / steps))


def _space_of(observation: Any) -> gymnasium.Space:
    if isinstance(observation, dict):
        return Dict({name: _space_of(value) for name, value in observation.items()})
    return Box(-np.inf, np.inf, observation.shape)


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def tuned(value: float, low: float, high: float) -> Any:
    """A rule's constant, and the range in which it was sought."""
    return field(default=value, metadata={"range": (low, high)})


class PID:
    """Gains are per step. The derivative is of the measurement, and the integral rests while it would wind up."""

    def __init__(self, proportional: float, integral: float, derivative: float, low: float, high: float) -> None:
        self.gains, self.low, self.high = (proportional, integral, derivative), low, high
        self.sum, self.last = 0.0, None

    def __call__(self, setpoint: float, measured: float, bias: float) -> float:
        proportional, integral, derivative = self.gains
        error, rise = setpoint - measured, 0.0 if self.last is None else measured - self.last
        wanted = bias + proportional * error + self.sum + integral * error - derivative * rise
        output, self.last = clip(wanted, self.low, self.high), measured
        if (wanted - output) * integral * error <= 0:
            self.sum += integral * error
        return output


class HeatExchanger(Plant):
    """Set a steam valve, in per cent, every five seconds. The thermometer is 40 seconds down the pipe.

    The flow is measured. The inlet temperature and the fouling are not.
    """

    length, tuning_episodes, action_space = 300, 30, amounts(0, 100)

    def begin(self) -> None:
        uniform = self.np_random.uniform
        self.setpoint, self.flow, self.transfer = uniform(55, 80), uniform(9, 14), uniform(10, 14)
        self.inlet, self.outlet = 20 + self.noise(4), self.setpoint + self.noise(3)
        self.pipe = deque([self.outlet] * 9, maxlen=9)

    def advance(self, action: list[float]) -> tuple[float, bool]:
        self.inlet = self.drift(self.inlet, 20, 4, 150)
        self.outlet += (self.inlet + self.transfer * clip(action[0], 0, 100) / self.flow - self.outlet) / 10
        self.pipe.append(self.outlet)
        error = self.pipe[0] - self.setpoint
        if self.np_random.random() < 0.01:
            self.setpoint = self.np_random.uniform(55, 80)
        if self.np_random.random() < 0.015:
            self.flow = self.np_random.uniform(9, 14)
        return -abs(error), False

    def observe(self) -> np.ndarray:
        return floats(self.pipe[0] + self.noise(0.2), self.setpoint, self.flow)

    @dataclass
    class Rule:
        """PID, with feedforward of the heat that is needed."""

        proportional: float = tuned(1.139, 0, 2)
        integral: float = tuned(0.05549, 0, 0.15)
        derivative: float = tuned(3.893, 0, 6)
        feedforward: float = tuned(0.08386, 0.05, 0.12)

        def __post_init__(self) -> None:
            self.pid = PID(self.proportional, self.integral, self.derivative, 0, 100)

        def __call__(self, x: np.ndarray) -> np.ndarray:
            measured, setpoint, flow = x.tolist()
            return floats(self.pid(setpoint, measured, self.feedforward * flow * (setpoint - 20)))


class Reactor(Plant):
    """Hold an exothermic stirred tank at its unstable 350 K, by the coolant's temperature, every three seconds.

    The product is worth less the further off it is made, in dollars. At 375 K the reactor trips.
    """

    length, tuning_episodes, action_space = 600, 10, amounts(275, 325)

    def begin(self) -> None:
        self.temperature, self.concentration = 350 + self.noise(1.5), 0.5 + self.noise(0.02)
        self.jacket, self.feed_temperature, self.feed_concentration = 300.0, 350.0, 1.0

    def advance(self, action: list[float]) -> tuple[float, bool]:
        self.feed_temperature = self.drift(self.feed_temperature, 350, 5, 40)
        self.feed_concentration = self.drift(self.feed_concentration, 1, 0.03, 100)
        coolant, minutes = clip(action[0], 275, 325), 0.025
        for _ in range(2):
            rate = 7.2e10 * math.exp(-8_750 / self.temperature) * self.concentration
            cooling = 2.092 * (self.temperature - self.jacket)
            self.concentration += minutes * (self.feed_concentration - self.concentration - rate)
            self.temperature += minutes * (self.feed_temperature - self.temperature + 209.2 * rate - cooling)
            self.jacket += minutes * (coolant - self.jacket) / 0.1
        if self.temperature > 375:
            return -2_000, True
        return 40 / (1 + (self.temperature - 350) ** 2), False

    def observe(self) -> dict[str, np.ndarray]:
        return {
            "temperature": floats(self.temperature + self.noise(0.1)),
            "jacket": floats(self.jacket),
            "concentration": floats(self.concentration + self.noise(0.01)),
        }

    @dataclass
    class Rule:
        """A cascade: PID sets the jacket's temperature, and a proportional loop follows it."""

        proportional: float = tuned(6.975, 1, 12)
        integral: float = tuned(1.555, 0, 4)
        derivative: float = tuned(0.1178, 0, 10)
        inner: float = tuned(3.519, 0, 7)

        def __post_init__(self) -> None:
            self.pid = PID(self.proportional, self.integral, self.derivative, 275, 325)

        def __call__(self, x: dict[str, np.ndarray]) -> np.ndarray:
            jacket = self.pid(350, x["temperature"].item(), 300)
            return floats(clip(jacket + self.inner * (jacket - x["jacket"].item()), 275, 325))


class Trading(Plant):
    """Hold up to a million dollars of a spread, long or short, each day of a year. Trades and risk are charged for.

    Its expected return drifts unseen, and a forecast gives it with much noise. Markets switch from calm to wild.
    """

    length, tuning_episodes, action_space = 252, 60, amounts(-1e6, 1e6)

    def begin(self) -> None:
        self.expected, self.wild, self.position, self.gain = self.noise(0.0025), False, 0.0, 0.0

    def advance(self, action: list[float]) -> tuple[float, bool]:
        position, volatility = clip(action[0], -1e6, 1e6), self._volatility()
        charges = 6e-4 * abs(position - self.position) + 3e-5 * (position * volatility) ** 2
        self.position, self.gain = position, self.expected + self.noise(volatility)
        self.expected = self.drift(self.expected, 0, 0.0025, 40)
        self.wild ^= self.np_random.random() < (0.06 if self.wild else 0.02)
        return position * self.gain - charges, False

    def _volatility(self) -> float:
        return 0.016 if self.wild else 0.007

    def observe(self) -> np.ndarray:
        return floats(self.expected + self.noise(0.006), self.gain, self._volatility(), self.position)

    @dataclass
    class Rule:
        """Exponential smoothing gives the mean-variance position, and it trades to the edge of a band around that."""

        forecast_weight: float = tuned(0.06091, 0, 0.3)
        gain_weight: float = tuned(0.0418, 0, 0.2)
        tolerance: float = tuned(13_230, 5_000, 30_000)
        band: float = tuned(56_620, 0, 300_000)
        expected = 0.0

        def __call__(self, x: np.ndarray) -> np.ndarray:
            forecast, gain, volatility, position = x.tolist()
            self.expected += self.gain_weight * (0.007 / volatility) ** 2 * (gain - self.expected)
            self.expected += self.forecast_weight * (forecast - self.expected)
            aim, band = self.tolerance * self.expected / volatility**2, self.band * 0.007 / volatility
            return floats(clip(clip(position, aim - band, aim + band), -1e6, 1e6))


class Sequencing(Plant):
    """Pick the next of 20 jobs for one machine. A change of family needs a setup, and each late minute has its price.

    A row holds a job's minutes of work, minutes until it is due, price and setup, or zeros once it is done.
    """

    length, tuning_episodes, action_space = 20, 200, Discrete(20)

    def begin(self) -> None:
        random = self.np_random
        work, due, price = random.uniform(10, 90, 20), random.uniform(100, 1_000, 20), random.uniform(1, 10, 20)
        self.jobs = np.column_stack([work, due, price, np.full(20, 30)])
        self.families, self.waiting = random.integers(4, size=20), np.ones(20, bool)
        self.overruns = random.lognormal(0, 0.15, 20).tolist()

    def advance(self, action: int) -> tuple[float, bool]:
        job = action if self.waiting[action] else int(self.waiting.argmax())
        work, due, price, setup = self.jobs[job].tolist()
        minutes = setup + work * self.overruns[job]
        self.waiting[job] = False
        self.jobs[:, 1] -= minutes
        self.jobs[:, 3] = 30 * (self.families != self.families[job])
        return -price * max(0, minutes - due), self.time == 20

    def observe(self) -> np.ndarray:
        return (self.jobs * self.waiting[:, None]).astype(np.float32)

    def info(self) -> dict[str, Any]:
        return {"action_mask": self.waiting.astype(np.int8)}

    @dataclass
    class Rule:
        """Apparent tardiness cost with setups."""

        slack_scale: float = tuned(217.6, 20, 500)
        setup_scale: float = tuned(28.31, 5, 100)
        work_power: float = tuned(0.6524, 0.3, 1.5)

        def __call__(self, x: np.ndarray) -> int:
            def urgency(work: float, due: float, price: float, setup: float) -> float:
                delay = max(0, due - work) / self.slack_scale + setup / self.setup_scale
                return math.log(price / work**self.work_power) - delay

            return max((urgency(*row), job) for job, row in enumerate(x.tolist()) if row[0])[1]


class Replenishment(Plant):
    """Order units of 24 articles each week, for the week after. One lorry takes 1,100, and cuts all orders alike.

    A row holds an article's stock, what is on its way, its mean demand, its margin and its holding cost, in euros.
    Demand that finds no stock is lost.
    """

    length, tuning_episodes, action_space = 52, 40, amounts(0, 200, 24)

    def begin(self) -> None:
        uniform = self.np_random.uniform
        self.demand, self.margin, self.holding = uniform(5, 80, 24), uniform(1, 8, 24), uniform(0.2, 1.2, 24)
        self.stock, self.coming = self.demand * uniform(0, 1, 24), self.demand.copy()

    def advance(self, action: list[float]) -> tuple[float, bool]:
        ordered = np.maximum(action, 0.0)
        stock = self.stock + self.coming
        sold = np.minimum(stock, self.demand * self.np_random.gamma(6, 1 / 6, 24))
        self.stock, self.coming = stock - sold, ordered * (1_100 / max(1_100, ordered.sum()))
        return self.margin @ sold - self.holding @ self.stock, False

    def observe(self) -> np.ndarray:
        return np.array([self.stock, self.coming, self.demand, self.margin, self.holding], np.float32).T.copy()

    @dataclass
    class Rule:
        """A capped base stock, whose safety stock grows with the ratio of margin to holding cost."""

        cover: float = tuned(1.76, 1, 3)
        safety: float = tuned(0.4104, 0, 0.8)
        cap: float = tuned(0.7426, 0.5, 2)
        cap_safety: float = tuned(0.2472, 0, 0.6)

        def __call__(self, x: np.ndarray) -> np.ndarray:
            stock, coming, demand, margin, holding = x.T
            ratio = np.log(margin / holding)
            short = demand * (self.cover + self.safety * ratio) - stock - coming
            return np.minimum(short, demand * (self.cap + self.cap_safety * ratio)).clip(0, 200)


class LinkRates(Plant):
    """Run each of six links at one of five rates, each second. Power, delay and lost megabits cost.

    Each link's traffic switches between quiet and busy, and a link that changes its rate loses a third of the second.
    """

    length, tuning_episodes, action_space = 200, 15, MultiDiscrete([5] * 6)
    rates, watts, busy_loads = (0, 100, 250, 500, 1_000), (0.5, 2, 4, 8, 18), (150, 220, 300, 400, 550, 700)

    def begin(self) -> None:
        self.busy = (self.np_random.random(6) < 0.3).tolist()
        self.backlog, self.arrived, self.rate = [0.0] * 6, [0.0] * 6, [100] * 6

    def advance(self, action: list[int]) -> tuple[float, bool]:
        cost, bursts, draws = 0.0, self.np_random.gamma(4, 0.25, 6).tolist(), self.np_random.random(6).tolist()
        for link, stage in enumerate(action):
            rate, busy = self.rates[stage], self.busy[link]
            arrived = bursts[link] * self.busy_loads[link] * (1 if busy else 0.15)
            backlog = max(0.0, self.backlog[link] + arrived - (rate if rate == self.rate[link] else rate * 2 / 3))
            kept = min(backlog, 1_500)
            cost += self.watts[stage] + 0.008 * kept + 0.05 * (backlog - kept)
            self.backlog[link], self.arrived[link], self.rate[link] = kept, arrived, rate
            self.busy[link] ^= draws[link] < (0.07 if busy else 0.03)
        return -cost, False

    def observe(self) -> dict[str, np.ndarray]:
        return {"backlog": floats(*self.backlog), "arrived": floats(*self.arrived), "rate": floats(*self.rate)}

    @dataclass
    class Rule:
        """The rate nearest to the smoothed load and a share of the backlog, with hysteresis."""

        smoothing: float = tuned(0.4894, 0.1, 1)
        cover: float = tuned(0.9059, 0.3, 1.8)
        drain: float = tuned(0.5403, 0, 1)
        hysteresis: float = tuned(179.1, 0, 300)

        def __post_init__(self) -> None:
            self.loads = [100.0] * 6

        def __call__(self, x: dict[str, np.ndarray]) -> np.ndarray:
            stages, links = [], zip(x["backlog"].tolist(), x["arrived"].tolist(), x["rate"].tolist(), strict=True)
            for link, (backlog, arrived, now) in enumerate(links):
                self.loads[link] += self.smoothing * (arrived - self.loads[link])
                need = self.cover * self.loads[link] + self.drain * backlog
                misses = [abs(rate - need) for rate in LinkRates.rates]
                misses[LinkRates.rates.index(now)] -= self.hysteresis * now / 500
                stages.append(misses.index(min(misses)))
            return np.array(stages)


class PeakShaving(Plant):
    """Charge or discharge a factory's battery of 900 kWh, in kW, each half hour of a week.

    Only the bill at the end pays: for the energy, for the battery's wear, and for the highest draw from the grid.
    """

    length, tuning_episodes, action_space = 336, 40, amounts(-300, 300)

    def begin(self) -> None:
        self.charge, self.peak, self.bill, self.extra, self.load = 450.0, 0.0, 0.0, 0.0, 300.0

    def advance(self, action: list[float]) -> tuple[float, bool]:
        power = clip(clip(action[0], -300, 300), -min(self.load, 1.9 * self.charge), (900 - self.charge) / 0.475)
        self.charge += power * 0.475 if power > 0 else power / 1.9
        self.peak = max(self.peak, self.load + power)
        self.bill += 0.5 * (0.11 * (self.load + power) + 0.01 * abs(power))
        day, hour = divmod(self.time / 2, 24)
        shift = max(0, math.sin(math.pi * (hour - 6) / 14)) * (420 if day < 5 else 150)
        self.extra = self.drift(self.extra, 0, 45, 12)
        self.load = max(50, 300 + shift + self.extra + 0.4 * shift * (self.np_random.random() < 0.06))
        if self.time < 336:
            return 0, False
        return -self.bill - 9 * self.peak + 0.11 * (self.charge - 450), True

    def observe(self) -> dict[str, np.ndarray]:
        return {"meter": floats(self.load, self.peak), "charge": floats(self.charge), "hours": floats(self.time / 2)}

    @dataclass
    class Rule:
        """Hold the draw at a limit, or at the peak so far. The limit rises as the battery empties early in the day."""

        limit: float = tuned(625, 450, 800)
        relief: float = tuned(0.3869, 0, 0.8)
        reserve: float = tuned(120.9, 0, 200)

        def __call__(self, x: dict[str, np.ndarray]) -> np.ndarray:
            (load, peak), hours_left = x["meter"].tolist(), max(0, 17 - x["hours"].item() % 24)
            missing = max(0, min(900, self.reserve * hours_left) - x["charge"].item()) * (hours_left < 9)
            return floats(clip(max(peak, self.limit + self.relief * missing) - load, -300, 300))


class Pipeline(Plant):
    """Each week, set a gas pipeline's pressure in bar, and do nothing, inspect its worst crack, or repair it.

    Pressure earns dollars and grows the crack, which is seen only at an inspection. A rupture is rare, and the end.
    """

    length, tuning_episodes = 520, 40
    action_space = Dict({"pressure": amounts(40, 100), "work": Discrete(3)})

    def begin(self) -> None:
        self.tariff = 1_500 + self.noise(250)
        self._renew()

    def _renew(self) -> None:
        self.depth, self.growth = 1.0, self.np_random.lognormal(-3.2, 0.5)
        self.found, self.exposure, self.weeks = 1.0, 0.0, 0

    def advance(self, action: dict[str, Any]) -> tuple[float, bool]:
        pressure, work = clip(float(action["pressure"][0]), 40, 100), int(action["work"])
        income = self.tariff * math.sqrt(pressure**2 - 900) - 6 * pressure**2
        self.tariff = self.drift(self.tariff, 1_500, 250, 26)
        if work == 2:
            self._renew()
            return -200_000, False
        stress = (pressure / 70) ** 3
        self.depth += self.growth * stress * self.np_random.exponential()
        self.exposure, self.weeks = self.exposure + stress, self.weeks + 1
        if self.np_random.random() < 0.01 * math.exp((pressure - 140 + 10 * self.depth) / 4):
            return -5e6, True
        if work == 1:
            self.found, self.exposure = self.depth + self.noise(0.2), 0.0
        return income - 15_000 * work, False

    def observe(self) -> np.ndarray:
        return floats(self.found, self.exposure, self.weeks, self.tariff)

    @dataclass
    class Rule:
        """Inspect when the crack may have reached a limit, and repair if it is near. Pressure follows the tariff."""

        limit: float = tuned(6.051, 2.5, 8)
        growth: float = tuned(0.1457, 0.03, 0.2)
        repair_share: float = tuned(0.7061, 0.4, 1)
        pressure: float = tuned(93.41, 70, 110)
        per_tariff: float = tuned(0.01476, 0, 0.06)
        derating: float = tuned(7.643, 0, 8)

        def __call__(self, x: np.ndarray) -> dict[str, Any]:
            found, exposure, _, tariff = x.tolist()
            feared = found + self.growth * exposure
            pressure = self.pressure + self.per_tariff * (tariff - 1_500) - self.derating * (feared - 3)
            work = 2 if found > self.repair_share * self.limit else int(feared > self.limit)
            return {"pressure": floats(clip(pressure, 40, 100)), "work": work}


TEXTBOOK = HeatExchanger, Reactor, Trading, Sequencing, Replenishment, LinkRates, PeakShaving, Pipeline
