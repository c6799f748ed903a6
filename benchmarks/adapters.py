"""What `@simulation` and `FMU` add to a step, against classes written by hand. Needs pythonfmu."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fmpy
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from all.environments import FMU, simulation

LENGTH = 1_000


class Counter(gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.array([0], np.float32), {}

    def step(self, action):
        self.count += 1
        return np.array([self.count], np.float32), 1.0, False, self.count == LENGTH, {"duration": 1.0}


@simulation(observation_space=Box(0, LENGTH, (1,)), action_space=Discrete(2))
def counter(sim):
    for count in range(LENGTH):
        sim.decide(np.array([count], np.float32), 1.0)
    sim.finish(np.array([LENGTH], np.float32), 1.0)


class Tank(gymnasium.Env):
    def __init__(self, path):
        self.description, self.folder = fmpy.read_model_description(path), fmpy.extract(path, path.with_suffix(""))
        references = {each.name: each.valueReference for each in self.description.modelVariables}
        self.inputs, self.outputs = [references["valve"]], [references["level"], references["target"]]

    def reset(self, *, seed=None, options=None):
        self.fmu, self.time = fmpy.instantiate_fmu(self.folder, self.description), 0.0
        self.fmu.setupExperiment(), self.fmu.enterInitializationMode(), self.fmu.exitInitializationMode()

    def step(self, action):
        self.fmu.setReal(self.inputs, action.tolist())
        self.fmu.doStep(self.time, 5.0)
        self.time += 5.0
        level, target = self.fmu.getReal(self.outputs)
        return np.array([level, target]), -abs(level - target), False, False, {}


def microseconds(env, action):
    """Of a step, in the quickest stretch of 100."""
    times = []
    for _ in range(5):
        env.reset(seed=0)
        for _ in range(LENGTH // 100):
            began = time.perf_counter()
            for _ in range(100):
                env.step(action)
            times.append((time.perf_counter() - began) * 1e4)
    env.close()
    return min(times)


if __name__ == "__main__":
    print(f"class {microseconds(Counter(), 0):.1f} µs, @simulation {microseconds(counter(), 0):.1f} µs")
    with tempfile.TemporaryDirectory() as folder:
        model = shutil.copy(Path(__file__).parents[1] / "examples/tank/model.py", folder)
        subprocess.run([sys.executable, model], check=True)
        path, action = Path(folder, "tank.fmu"), np.array([30], np.float32)
        terms = {"observations": ["level", "target"], "actions": {"valve": (0, 100)}, "step": 5.0}
        print(f"class {microseconds(Tank(path), action):.1f} µs")
        for own in (False, True):
            env = FMU(path, reward=lambda values: -abs(values["level"] - values["target"]), own_process=own, **terms)
            print(f"FMU with own_process={own} {microseconds(env, action):.1f} µs")
