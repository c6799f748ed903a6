import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from all import State, build
from all.policies.layout import ActionLayout


def test_random_actions_are_legal_and_of_a_real_size_where_a_bound_is_missing():
    largest = np.finfo(np.float32).max
    low, high = np.float32([[-largest, 0, 10, -np.inf, -5, 2], [largest, largest, np.inf, -3, np.inf, 6]])
    torch.manual_seed(0)
    drawn = ActionLayout(Box(low, high)).random(2_000)
    np.testing.assert_allclose(drawn.aminmax(dim=0), [[-1, 0, 10, -4, -5, 2], [1, 1, 11, -3, 1, 6]], atol=0.05)


def test_a_policy_starts_within_an_action_that_has_one_bound():
    actions = Box(np.float32([10, -np.inf, 0, 2]), np.float32([np.inf, -3, np.inf, 6]))
    learner = build("ppo", Box(-1, 1, (3,)), actions).learner
    best = learner.for_evaluation().act(State(torch.zeros(3)))
    assert best.tolist() == pytest.approx([10.5, -3.5, 0, 4], abs=0.01)
