"""Any space, through training, saving, loading and predicting."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, iterate

from all import load, train
from tests.agents.forms import small
from tests.tasks import Counting, Echo


def random_space(random, images, depth=0):
    shape = tuple(int(size) for size in random.integers(1, 4, random.integers(0, 3)))
    kind = random.integers(2 * (depth >= 2), 8 + images)
    if kind < 2:
        children = [random_space(random, images, depth + 1) for _ in range(random.integers(1, 4))]
        return Tuple(children) if kind else Dict(list(zip(["z", "a.b", "tensor"], children, strict=False)))
    if kind == 8:
        sides = [int(side) for side in random.integers(5, 45, 2)]
        return Box(0, 255, [sides, [*sides, 3], [1, *sides]][random.integers(3)], np.uint8)
    return [
        Discrete(int(random.integers(1, 4)), start=int(random.integers(-5, 5))),
        MultiDiscrete(random.integers(1, 3, shape or 1), start=random.integers(-2, 2, shape or 1)),
        MultiBinary(shape or 2),
        Box(-3, 0.1, shape, np.float64),
        Box(10, 20, shape),
        Box(-2, 5, shape, np.int64),
    ][kind - 2]


class Sampling(Counting):
    def __init__(self, observation_space, action_space):
        super().__init__(length=5)
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **options):
        super().reset(**options)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), *super().step(action)[1:]


@pytest.mark.parametrize("seed", range(30))
def test_random_nested_spaces(seed, tmp_path):
    random = np.random.default_rng(seed)
    name = ["ppo", "a2c", "vpg", "dqn", "sac"][seed % 5]
    observations, actions = random_space(random, images=True), random_space(random, images=False)
    actions = {"dqn": Discrete(3, start=-5), "sac": Tuple([actions, Box(0, 1, (2,))])}.get(name, actions)
    observations.seed(seed)
    settings = {
        **small(name),
        "steps": 40,
        "frame_stack": 1 + seed % 2,
        "eval_episodes": 1,
        "checkpoint_every": 15,
        "quiet": True,
    }
    run = train(name, partial(Sampling, observations, actions), out=tmp_path, on_checkpoint=lambda _: False, **settings)
    assert run.resume(quiet=True).summary["updates"] > 0
    agent = load(tmp_path)
    assert (agent.observation_space, agent.action_space) == (observations, actions)
    for deterministic in (True, False):
        assert agent.predict(observations.sample(), deterministic=deterministic)[0] in actions
        batch, _ = agent.predict(batch_space(observations, 3).sample(), deterministic=deterministic)
        assert [action in actions for action in iterate(batch_space(actions, 3), batch)] == [True] * 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("a2c", "dqn", "ddqn", "ppo", "pqn", "rainbow", "iqn", "sac", "vpg", "vsarsa")),
        ("ddqn", {"n_critics": 2}),
    ],
)
def test_a_masked_agent_never_takes_an_illegal_action(name, settings, tmp_path):
    env = partial(Echo, Discrete(2), Discrete(6, start=-5), masked=True)  # it asserts that each action is legal
    extras = {"random_start": True} if "replay_start_size" in small(name) else {}
    extras |= settings
    run = train(name, env, steps=100, out=tmp_path, quiet=True, eval_exploration=0.5, **small(name), **extras)
    assert run.summary["finished"]
