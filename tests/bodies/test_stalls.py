from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import load, train
from all.bodies.stalls import BreakStalls
from all.core import State
from tests.helpers import row

WAITING = SimpleNamespace(act=lambda state: torch.zeros(state.shape, dtype=torch.long))


def actions(rows):
    body = BreakStalls(WAITING, 4, patience=3)
    return torch.stack([body.act(each) for each in rows]).T.tolist()


def test_only_a_loop_with_no_reward_is_broken_and_each_action_gets_its_turn():
    rewards = torch.tensor([0.0, 0, 0, 1])
    still, swaying, moving, earning = actions(row(5, time % 2, time, 5, reward=rewards) for time in range(11))
    assert still == [0, 0, 0, 1, 0, 0, 2, 0, 0, 3, 0]
    assert swaying == [0, 0, 0, 0, 1, 0, 0, 2, 0, 0, 3]
    assert moving == earning == [0] * 11


def test_a_new_episode_is_no_stall():
    assert actions(row(5, done=torch.tensor([time % 4 == 3])) for time in range(12)) == [[0] * 12]


def test_it_keeps_to_the_mask_and_takes_a_lone_state():
    body, state = (
        BreakStalls(WAITING, 4, 1),
        State({"observation": torch.ones(1), "action_mask": torch.tensor([1, 0, 0, 1])}),
    )
    assert [body.act(state).tolist() for _ in range(4)] == [0, 3, 0, 3]


class Buttons(gymnasium.Env):
    """Nothing changes until every button has been pressed."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.pressed = set()
        return np.zeros(1, "float32"), {}

    def step(self, action):
        self.pressed.add(int(action))
        return np.zeros(1, "float32"), float(len(self.pressed) == 3), len(self.pressed) == 3, False, {}


def test_a_greedy_policy_gets_out_in_evaluation_and_in_predict(tmp_path):
    run = train("dqn", Buttons, steps=10, stall_steps=4, eval_every=0, out=tmp_path, quiet=True)
    assert run.evaluate(1).returns == [1]
    policy, state, pressed = load(tmp_path), None, set()
    for _ in range(13):
        action, state = policy.predict(np.zeros(1, "float32"), state)
        pressed.add(int(action))
    assert pressed == {0, 1, 2}


@pytest.mark.parametrize("preset", ["fast", pytest.param("bodies", marks=pytest.mark.slow)])
def test_a_policy_that_never_serves_still_finishes_breakout(preset, tmp_path):
    brief = {"steps": 1, "n_envs": 1, "hidden": [4], "replay_buffer_size": 9, "eval_every": 0, "eval_max_steps": 2_000}
    assert train("dqn", "Breakout", preset=preset, out=tmp_path, quiet=True, **brief).evaluate(1).cut_short == 0
