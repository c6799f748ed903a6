"""Default presets on tasks that can be solved only by reading the whole observation and setting the whole action."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from all import train
from tests.tasks import Echo

NESTED = Dict(
    cell=Discrete(3, start=-5),
    parts=Tuple([MultiDiscrete([[2, 3], [4, 5]]), Dict(x=Box(100, 900, (2,), np.float64))]),
    flags=MultiBinary((2, 2)),
)
IMAGES = Dict(last=Box(0, 255, (19, 23, 3), np.uint8), first=Box(0, 255, (2, 6, 5), np.uint8))
HYBRID = Dict(kind=Discrete(3, start=2), more=Tuple([Box(10, 20, (2,)), MultiBinary(1)]))
TASKS = {
    "nested": (NESTED, Discrete(16, start=-3)),
    "masked": (NESTED, Discrete(16), True),
    "images": (IMAGES, Discrete(4)),
    "box": (NESTED, Box(np.array([[-1, 10], [0, -300]]), np.array([[1, 20], [0.1, 500]]), dtype=np.float64)),
    "hybrid": (NESTED, HYBRID),
    "multi-discrete": (NESTED, MultiDiscrete([[2, 3], [4, 2]], start=[[1, 1], [-2, 0]])),
    "multi-binary": (NESTED, MultiBinary((2, 2))),
}
CASES = (
    [("ppo", task) for task in TASKS]
    + [("dqn", task) for task in list(TASKS)[:3]]
    + [("sac", task) for task in list(TASKS)[:5]]
)
QUICK = {("ppo", "hybrid"), ("dqn", "masked"), ("dqn", "images"), ("sac", "masked")}


@pytest.mark.parametrize(
    ("name", "task"), [case if case in QUICK else pytest.param(*case, marks=pytest.mark.slow) for case in CASES]
)
def test_default_presets_reach_nine_tenths_of_the_best_return(name, task, tmp_path):
    steps = 5_000 if name == "ppo" or task == "nested" else 3_000 if task in ("masked", "box") else 2_000
    steps = 3_000 if (name, task) == ("sac", "images") else steps  # with 2,000, about half of the seeds fall short
    steps = 8_000 if (name, task) == ("ppo", "nested") else steps  # one right answer in 16, found by sampling
    steps = 13_000 if (name, task) == ("ppo", "box") else steps  # its rollouts have 2,048
    run = train(
        name,
        partial(Echo, *TASKS[task]),
        steps=steps,
        n_envs=8,
        compile="on" if (name, task) in QUICK else "off",  # conftest.py replays their graphs, and builds none
        eval_every=0,
        eval_episodes=64,
        out=tmp_path,
        quiet=True,
    )
    assert run.summary["evaluation"]["mean"] >= 0.9
