import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import train
from all.drivers.time_baseline import TimeBaseline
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


def test_clocks_start_again_after_a_last_row_and_after_a_cut():
    baseline, rows = TimeBaseline(1), torch.tensor([[0, 0], [0, 1], [1, 0], [0, 0], [0, 0]], dtype=torch.bool)
    assert [baseline.tick(done).tolist() for done in rows] == [[0, 0], [1, 1], [2, 0], [0, 1], [1, 2]]
    baseline.cut()
    assert baseline.tick(rows[0]).tolist() == [0, 0]


def test_a_fit_takes_each_steps_error_less_the_mean():
    baseline = TimeBaseline(inertia=2)
    baseline.fit(torch.tensor([0, 0, 2, 1]), torch.tensor([4.0, 6, -1, 99]), torch.tensor([1.0, 1, 1, 0]))
    assert baseline.values[:4].tolist() == pytest.approx([(1 + 3) / 4, 0, -4 / 3, 0])
    shaping = baseline.shaping(torch.tensor([0, 0]), torch.tensor([2, 2]), torch.tensor([0.75, 0]))
    assert shaping.tolist() == pytest.approx([-2, -1])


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
