import numpy as np
import torch
from gymnasium.spaces import Box

from all.policies.layout import ActionLayout


def test_random_actions_are_legal_and_of_a_real_size_where_a_bound_is_missing():
    largest = np.finfo(np.float32).max
    low, high = np.float32([[-largest, 0, 10, -np.inf, -5, 2], [largest, largest, np.inf, -3, np.inf, 6]])
    torch.manual_seed(0)
    drawn = ActionLayout(Box(low, high)).random(2_000)
    np.testing.assert_allclose(drawn.aminmax(dim=0), [[-1, 0, 10, -4, -5, 2], [1, 1, 11, -3, 1, 6]], atol=0.05)
