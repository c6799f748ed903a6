import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import load, train
from all.agents.snes import utilities
from all.core import InputError
from all.drivers.population import Generation
from all.memory import Batch
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, stop


class Aim(gymnasium.Env):
    """Paid only at the end, for having matched a reading at each step. A wild action ends it. Luck is large."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(0, 100)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.loss, self.luck = 0, 0.0, 1_000 * self.np_random.normal()
        return self.read(), {}

    def read(self):
        self.reading = self.np_random.uniform(300, 700, 2).astype(np.float32)
        return self.reading

    def step(self, action):
        miss, self.time = abs(float(action[0]) - self.reading[0] / 10), self.time + 1
        self.loss += miss + 300 * (miss > 45)
        is_over = self.time == 5 or miss > 45
        return self.read(), (self.luck - self.loss) * is_over, is_over, False, {}


def test_utilities_follow_the_ranks_and_ties_share_theirs():
    first, second = math.log(3), math.log(3 / 2)
    best, next_best = first / (first + second) - 0.25, second / (first + second) - 0.25
    assert utilities(torch.tensor([1.0, 9, -4, 2])).tolist() == pytest.approx([-0.25, best, -0.25, next_best])
    assert utilities(torch.tensor([9.0, 9, 0, 0])).tolist() == pytest.approx([0.25, 0.25, -0.25, -0.25])
    assert utilities(torch.ones(4)).tolist() == pytest.approx([0] * 4, abs=1e-7)


def test_an_update_is_the_papers():
    agent = RunBuilder("snes").hyperparameters(n_envs=2, eval_episodes=0, lr=0.5)
    agent = agent.env(Aim).build().learner()
    weight, before = agent.generation.weights[0], agent.generation.weights[0].clone()
    sigma, s = 0.7 / math.sqrt(2), torch.tensor([[[2.0, 0.0]], [[-1.0, 1.0]]])
    agent.generation.changes[0] = sigma * s
    agent.learn_with(agent.update, Batch({"returns": torch.tensor([3.0, 1.0])}))  # utilities 1/2 and −1/2
    rate = (3 + math.log(3)) / (5 * math.sqrt(3))
    assert (weight - before)[0].tolist() == pytest.approx([0.5 * sigma * 1.5, 0.5 * sigma * -0.5])
    assert agent.deviations[0][0].tolist() == pytest.approx([sigma * math.exp(rate / 2 * x) for x in (1.5, -0.5)])


def test_each_row_meets_its_own_members_weights():
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2, bias=False))
    generation, inputs = Generation(network, 5), torch.randn(5, 7, 3)
    generation.changes = [torch.randn_like(each) for each in generation.changes]
    with generation.changed():
        together = network(inputs)
    for member in range(5):
        w, b, v = (own + change[member] for own, change in zip(generation.weights, generation.changes, strict=True))
        assert torch.allclose(together[member], torch.tanh(inputs[member] @ w.T + b) @ v.T, atol=1e-5)
    assert not torch.allclose(together, network(inputs))


def test_common_seeds_let_it_learn_through_luck_and_evaluation_has_none(tmp_path):
    run = train("snes", Aim, steps=3_000, n_envs=16, eval_episodes=4, out=tmp_path, quiet=True)
    assert [load(tmp_path).predict([x, 500])[0][0] for x in (350, 650)] == pytest.approx([35, 65], abs=3)
    assert run.summary["evaluation"]["std"] > 100


def test_a_run_that_is_stopped_while_members_wait_resumes_to_the_same_bits(tmp_path):
    settings = {"steps": 300, "n_envs": 4, "weight_deviation": 3, "averages": True, "quiet": True, "eval_episodes": 1}
    whole = train("snes", Aim, out=tmp_path / "whole", **settings)
    assert len({row["length"] for row in whole.episodes}) > 2
    parts = train("snes", Aim, out=tmp_path / "parts", on_episode=stop, **settings)
    for _ in range(3):
        parts.resume(quiet=True, on_episode=stop)
    assert outcome(parts.resume(quiet=True)) == outcome(whole)


def test_it_takes_discrete_actions_and_refuses_what_needs_single_steps(tmp_path):
    assert train("snes", "CartPole-v1", steps=200, out=tmp_path, quiet=True, eval_episodes=1).summary["finished"]
    assert Discrete(2).contains(load(tmp_path).predict([0, 0, 0, 0])[0])
    with pytest.raises(InputError, match="--curiosity cannot apply"):
        train("snes", Aim, curiosity=True)
