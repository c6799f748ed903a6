"""From a policy to a plant: the C export's size and speed, control of a plant that varies, and what a tree keeps.

python benchmarks/plant.py c|control|trees [--out DIR]
"""

import argparse
import itertools
import subprocess
import tempfile
import timeit
from collections import deque
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from simulators import HELD_OUT, TUNING

from all import train
from all.experiments.evaluation.behaviour import wear
from all.experiments.evaluation.spread import worst_tenth
from all.experiments.evaluation.traces import traces
from all.experiments.rule import Rule

RANGES, DELAY, LENGTH = {"gain": [0.7, 1.3], "lag": [7.0, 13.0]}, 6, 200
OVEN = f"{Path(__file__).parents[1]}/examples/oven.py:Oven"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-O2"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
TIMER = """#include <stdio.h>
#include <time.h>
#include "policy.h"
int main(void) {
    policy_state state;
    float observation[POLICY_OBSERVATION_SIZE] = {0}, action[POLICY_ACTION_SIZE];
    policy_reset(&state);
    clock_t start = clock();
    for (int i = 0; i < 200000; ++i) {
        for (int j = 0; j < POLICY_OBSERVATION_SIZE; ++j) observation[j] = (i * (j + 3) % 101) / 101.0f - 0.5f;
        policy_step(&state, observation, action);
    }
    printf("%f", (clock() - start) * 1e6 / CLOCKS_PER_SEC / 200000);
}
"""


class Heater(gymnasium.Env):
    """A first-order lag behind six steps of dead time. It shows the reading and the set point, which moves."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(0, 1, (1,))

    def __init__(self, gain=1.0, lag=10.0):
        self.gain, self.lag = gain, lag

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading, self.target, self.time = 20.0, self.np_random.uniform(30, 70), 0
        self.on_the_way = deque([0.0] * DELAY)
        return np.float32([self.reading, self.target]), {}

    def step(self, action):
        self.on_the_way.append(float(action[0]))
        self.reading += (20 + 80 * self.gain * self.on_the_way.popleft() - self.reading) / self.lag
        self.time += 1
        if self.time % 50 == 0:
            self.target = self.np_random.uniform(30, 70)
        error = abs(self.reading - self.target)
        return np.float32([self.reading, self.target]), -error, False, self.time == LENGTH, {}


class PI:
    def __init__(self, proportional, integral):
        self.proportional, self.integral, self.total = proportional, integral, 0.0

    def __call__(self, observation):
        error = observation[1] - observation[0]
        self.total = np.clip(self.total + self.integral * error, 0, 1)
        return [np.clip(self.proportional * error + self.total, 0, 1)]


def tuned_pi():
    """The best of a grid on 200 draws, all played at once."""
    grid = np.array([*itertools.product(np.geomspace(0.003, 0.03, 25), np.geomspace(3e-4, 3e-3, 25))])
    random, controller = np.random.default_rng(0), PI(*grid.T[:, :, None])
    gain, lag = (random.uniform(*RANGES[name], 200) for name in RANGES)
    reading, on_the_way, errors = 20.0, deque([0.0] * DELAY), 0.0
    for time in range(LENGTH):
        if time % 50 == 0:
            target = random.uniform(30, 70, 200)
        errors = errors + abs(reading - target)
        on_the_way.append(controller([reading, target])[0])
        reading = reading + (20 + 80 * gain * on_the_way.popleft() - reading) / lag
    return PI(*grid[errors.mean(1).argmin()])


def control(out):
    rule = tuned_pi()
    [played] = traces([Rule(rule, Heater, vary=RANGES).player], 100, 1)
    largest = wear(played, Heater.action_space)[0].largest_move
    print(f"PI: {rule.proportional:.4f}, {rule.integral:.5f}; its largest move is {largest:.3f}")
    for name, settings in {"vary": {}, "limited": {"max_change": largest}}.items():
        run = train("auto", Heater, vary=RANGES, steps=1_500_000, out=out / name, resume=True, **settings)
        scores = run.evaluate(200, baseline=rule)
        print(f"{name}: {scores.mean:.0f}, worst tenth {worst_tenth(scores):.0f}", end="; ")
        print(f"PI {scores.baseline:.0f}, worst tenth {worst_tenth(scores.other):.0f}; {scores.verdict}", flush=True)


def trees(out):
    small = [each for each in (*TUNING, *HELD_OUT) if each().observation_space.shape[0] < 10]
    for env in ("CartPole-v1", OVEN, *small):
        name = env.rpartition(":")[2] if isinstance(env, str) else env.__name__
        limits = {"cost": "wear", "cost_limit": 240} if env is OVEN else {}
        run = train("ppo", env, steps=100_000, compile="off", out=out / name, quiet=True, resume=True, **limits)
        print(run.distill(out / f"{name}.py"), flush=True)


def c(out):
    import onnxruntime

    for agent in ("ppo", "sac"):
        folder = out / agent
        run = train(
            agent, "Pendulum-v1", steps=2_000, hidden=[64, 64], compile="off", out=folder, quiet=True, resume=True
        )
        run.export(folder / "policy.c")
        (folder / "timer.c").write_text(TIMER)
        shell = partial(subprocess.check_output, cwd=folder, text=True)
        shell(["arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-c", "policy.c"])
        shell(["gcc", *STRICT, "timer.c", "policy.c", "-lm", "-o", "timer"])
        size, ours = int(shell(["arm-none-eabi-size", "policy.o"]).split()[9]), float(shell(["./timer"]))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(run.export(folder / "policy.onnx"), options)
        call = partial(session.run, None, {"observation": np.float32([[0.3, -0.2, 0.1]])})
        theirs = min(timeit.repeat(call, number=100, repeat=200)) * 1e4
        print(f"{agent}: {size:,} bytes; {ours:.2f} µs a step, against {theirs:.1f}: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["c", "control", "trees"])
    parser.add_argument("--out", type=Path, help="keeps the runs, so that a second call need not train")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"c": c, "control": control, "trees": trees}[options.part](options.out or Path(folder))
