"""A SimPy job shop, whose machines ask which queue to serve next. Each job costs its weight for every hour inside."""

from collections import deque

import numpy as np
import simpy
from gymnasium.spaces import Box, Discrete

from all.environments import simulation

# Four kinds of job: arrivals an hour for each machine, mean hours of work, and cost an hour.
RATES, HOURS, WEIGHTS = np.array([0.2, 0.2, 0.1, 0.08]), np.array([0.5, 1.0, 2.0, 5.0]), np.array([1.0, 6.0, 8.0, 2.0])


class Shop:
    def __init__(self, sim, machines):
        self.sim, self.env = sim, simpy.Environment()
        self.queues, self.waiting = [deque() for _ in RATES], simpy.Container(self.env)
        self.cost = self.cost_an_hour = self.counted_at = self.reported_at = 0.0
        for kind, rate in enumerate(RATES):
            self.env.process(self.arrivals(kind, rate * machines))
        for _ in range(machines):
            self.env.process(self.machine())

    def arrivals(self, kind, rate):
        random = self.sim.random.spawn(1)[0]  # a stream of its own, so that every policy meets the same jobs
        while True:
            yield self.env.timeout(random.exponential(1 / rate))
            self.queues[kind].append((self.env.now, HOURS[kind] * random.uniform(0.5, 1.5)))
            self.count(WEIGHTS[kind])
            self.waiting.put(1)

    def machine(self):
        while True:
            yield self.waiting.get(1)
            kind = self.sim.decide(*self.report(), action_mask=[bool(queue) for queue in self.queues])
            _, hours = self.queues[kind].popleft()
            yield self.env.timeout(hours)
            self.count(-WEIGHTS[kind])

    def count(self, weight):
        self.cost += self.cost_an_hour * (self.env.now - self.counted_at)
        self.cost_an_hour, self.counted_at = self.cost_an_hour + weight, self.env.now

    def report(self):
        """Each queue's length and longest wait; and the reward and the hours since the last report."""
        self.count(0)
        waits = [self.env.now - queue[0][0] if queue else 0 for queue in self.queues]
        reward, hours = -self.cost, self.env.now - self.reported_at
        self.cost, self.reported_at = 0.0, self.env.now
        return [*map(len, self.queues), *waits], reward, hours


@simulation(observation_space=Box(0, np.inf, (8,)), action_space=Discrete(4))
def shop(sim, machines=2, hours=100):
    model = Shop(sim, machines)
    model.env.run(until=hours)
    sim.finish(*model.report())


def first_come(observation):
    lengths, waits = np.split(observation, 2)
    return np.argmax(np.where(lengths > 0, waits, -1))


def weighted_shortest(observation):
    """The most cost an hour for each hour of work."""
    return np.argmax(np.where(observation[:4] > 0, WEIGHTS / HOURS, -1))
