import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import build, train
from all.core import StateArray
from all.extensions.time_baseline import CLOCK, TimeBaseline
from all.memory import Batch
from tests.experiments.test_resume import assert_resumes_exactly


class Lamp(gymnasium.Env):
    """The lamp lights by itself before the unseen rush, which pays 5 whatever is done. Lighting it earlier costs 0.5.

    A critic that cannot tell the time takes the light for the cause of the pay.
    """

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([action or self.time == 2]), 5.0 * (self.time == 3) - 0.5 * action, False, self.time == 4, {}


def learner_and_baseline(name, **settings):
    plain = {"reward_scaler": "none", "hidden": [4], "steps": 10**6, "compile": "off", "time_baseline": True}
    learner = build(name, Lamp.observation_space, Lamp.action_space, **plain, **settings).learner
    return learner, next(each for each in learner.extensions if isinstance(each, TimeBaseline))


def test_clocks_start_again_after_a_last_row_and_after_a_cut():
    _, baseline = learner_and_baseline("dqn")

    def clocks(*done):
        states = StateArray({"observation": torch.zeros(2, 1)}, (2,), done=torch.tensor(done, dtype=torch.bool))
        return baseline.observe(states)[CLOCK].tolist()

    rows = (0, 0), (0, 1), (1, 0), (0, 0), (0, 0)
    assert [clocks(*done) for done in rows] == [[0, 0], [1, 1], [2, 0], [0, 1], [1, 2]]
    baseline.cut()
    assert clocks(0, 0) == [0, 0]


def test_a_fit_takes_each_steps_error_less_the_mean():
    def at(*clocks):
        return {"observation": torch.zeros(len(clocks), 1), CLOCK: torch.tensor(clocks)}

    _, baseline = learner_and_baseline("dqn")
    baseline.inertia = 2
    batch = Batch({"states": at(0, 0, 2, 1), "weights": torch.tensor([1.0, 1, 1, 0])})
    baseline.fit(batch, torch.tensor([4.0, 6, -1, 99]))
    assert baseline.values[:4].tolist() == pytest.approx([(1 + 3) / 4, 0, -4 / 3, 0])
    steps = {"states": at(0, 0), "next_states": at(2, 2), "discount": torch.tensor([0.75, 0]), "rewards": torch.ones(2)}
    assert baseline.shaped(Batch(steps)).rewards.tolist() == pytest.approx([1 - 2, 1 - 1])


def test_a_rollout_is_fitted_to_its_returns_before_its_advantages_are_made():
    learner, baseline = learner_and_baseline("a2c", n_envs=1, n_steps=4, discount_factor=0.5, lam=1, truncation="cuts")
    seen, decide = [], learner.decide
    learner.decide = lambda states: decide(states) | {"values": torch.ones(1)}
    learner.update = lambda batch: seen.append(batch.returns.tolist())
    for reward, done in [(0.0, False), (2.0, False), (8.0, True), (0.0, False), (4.0, False)]:
        learner.act(StateArray({"observation": torch.zeros(1, 1)}, (1,), reward=reward, done=done, mask=1.0 - done))
    # The returns are 6 and 8, and then 4.5 with the bootstrap. Their mean is 37 / 6.
    first, second = (6 + 4.5 - 2 * 37 / 6) / 3, (8 - 37 / 6) / 2
    assert baseline.values[:3].tolist() == pytest.approx([first, second, 0])
    assert [seen[0][row] for row in (0, 1, 3)] == pytest.approx([6 - first, 8 - second, 4.5 + second / 2 - first])


@pytest.mark.parametrize("name", ["sac", "td3", "tqc", "xqc", "ddpg"])
def test_it_is_fitted_beside_any_critic(name):
    settings = {"time_baseline": True, "hidden": [4], "replay_start_size": 4, "minibatch_size": 8, "compile": "off"}
    agent = build(name, Box(0, 1, (1,)), Box(-1, 1, (1,)), n_envs=1, steps=10**6, truncation="cuts", **settings)
    for time in list(range(4)) * 10:
        agent.act(StateArray({"observation": torch.zeros(1, 1)}, (1,), reward=5.0 * (time == 3), done=time == 3))
    (baseline,) = (each for each in agent.learner.extensions if isinstance(each, TimeBaseline))
    assert baseline.values[2] > 0 > baseline.values[0]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {"lam": 0.0, "steps": 3_000, "n_steps": 20, "epochs": 4, "lr": 2e-2}),
        ("ddqn", {"n_steps": 1, "steps": 1_500, "replay_start_size": 100, "target_update_frequency": 40, "lr": 2e-2}),
    ],
)
def test_a_hidden_schedule_misleads_only_without_it(name, settings, tmp_path):
    def score(time_baseline):
        options = {"hidden": [8], "discount_factor": 0.7, "eval_every": 0, "quiet": True, "compile": "off", **settings}
        run = train(name, Lamp, out=tmp_path / str(time_baseline), time_baseline=time_baseline, **options)
        return run.evaluate(1).mean

    assert (score(False) < 5, score(True)) == (True, 5)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_it_resumes_exactly(name, tmp_path):
    assert_resumes_exactly(tmp_path, name, "CartPole-v1", steps=110, time_baseline=True)
