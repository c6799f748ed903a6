import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from all import build, train
from all.extensions.days import pays_at_the_end, tells_the_time


class Day(gymnasium.Env):
    """1 now, or 4 when the day is over."""

    observation_space, action_space = Box(0, 100, (2,)), Discrete(2)

    def __init__(self, terminates=False, hours=24):
        self.terminates, self.hours = terminates, hours

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = self.waits = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.waits, self.hour = (self.waits if self.hour else int(action)), self.hour + 1
        over = self.hour == self.hours
        reward = 4.0 * over if self.waits else float(self.hour == 1)
        return np.float32([self.hour, self.waits]), reward, over and self.terminates, over and not self.terminates, {}


def episodes_with(clock, lengths=(24,) * 6):
    noise = np.random.default_rng(0)
    return [np.array([[noise.normal(), 7, *clock(t, n)] for t in range(n + 1)]) for n in lengths]


@pytest.mark.parametrize(
    ("clock", "tells"),
    [
        (lambda t, n: [t], True),
        (lambda t, n: [1 - t / n], True),
        (lambda t, n: [min(t, n - 1)], True),
        (lambda t, n: [np.sin(t % 24 / 24 * 2 * np.pi), np.cos(t % 24 / 24 * 2 * np.pi)], True),
        (lambda t, n: [t % 8], False),
        (lambda t, n: [t > 10], False),
        (lambda t, n: [], False),
    ],
)
def test_only_a_clock_that_shows_the_end_tells_the_time(clock, tells):
    assert tells_the_time(episodes_with(clock)) == tells


def test_a_shift_of_any_number_of_decisions_tells_the_time():
    assert tells_the_time(episodes_with(lambda t, n: [480 * t / n], (20, 31, 26, 22)))


def test_a_last_step_pays_and_growth_or_rare_spikes_do_not():
    noise = np.random.default_rng(0)
    assert pays_at_the_end([10 + noise.normal(size=50) + 30 * (np.arange(50) == 49) for _ in range(6)])
    assert not pays_at_the_end([np.array(each) for each in ([1, 1, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0], [1, 0, 0, 0])])
    assert not pays_at_the_end([-(1.2 ** np.arange(50))] * 6)
    assert not pays_at_the_end([100.0 * (noise.random(50) < 0.02) for _ in range(6)])


@pytest.mark.parametrize(("truncation", "mask", "discount"), [("auto", 0, 0.9917), ("cuts", 1, 0.9667)])
def test_a_day_stops_bootstrapping_and_reaches_its_pay(truncation, mask, discount):
    env = Day(hours=60)
    agent = build(
        "ppo", env.observation_space, env.action_space, n_envs=1, n_steps=999, truncation=truncation, compile="off"
    )
    masks, observe = [], agent.learner._observe
    agent.learner._observe = lambda states: masks.append(float(states.mask)) or observe(states)
    for _ in range(8):
        agent.act(env.reset()[0])
        for _ in range(60):
            agent.act(*env.step(1))
    assert agent.learner.discount_factor == discount
    assert masks[-2:] == [1, mask]


@pytest.mark.parametrize("terminates", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("agent", "steps"), [("ppo", 8_000), ("dqn", 6_000)])
def test_four_at_the_end_of_the_day_beats_one_now(tmp_path, agent, steps, terminates):
    brisk = {"target_update_frequency": 100} if agent == "dqn" else {}
    run = train(agent, lambda: Day(terminates), steps=steps, out=tmp_path, quiet=True, compile="off", **brisk)
    assert run.summary["evaluation"]["mean"] == 4
