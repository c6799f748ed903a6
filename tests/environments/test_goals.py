"""An environment's own `compute_reward` and `compute_terminated`, however they treat a batch."""

import gymnasium
import numpy as np
import pytest

from all.core import InputError
from all.environments.goals import GoalJudge


def near(achieved, desired, info):
    return np.linalg.norm(achieved - desired, axis=-1) < 0.5


def near_but_for_the_last_axis(achieved, desired, info):
    """As the pen tasks: on a batch, this index picks a goal, and not an axis."""
    achieved[2] = desired[2]
    return near(achieved, desired, info)


def one_for_all(achieved, desired, info):
    return np.full(achieved.shape[:-1], np.linalg.norm(achieved - desired) < 0.5)


def batches_only(achieved, desired, info):
    return np.linalg.norm(achieved - desired, axis=1) < 0.5


def judged(name, function):
    env = gymnasium.Env()
    env.compute_reward = env.compute_terminated = function
    return getattr(GoalJudge(env), name)


@pytest.mark.parametrize("name", ["rewards", "terminations"])
@pytest.mark.parametrize(
    ("function", "axes"), [(near, 3), (near_but_for_the_last_axis, 2), (one_for_all, 3), (batches_only, 3)]
)
def test_values_are_those_of_single_goals_even_after_many_equal_ones(function, axes, name):
    judge, random = judged(name, function), np.random.default_rng(0)
    for _ in range(70):
        assert judge(*np.zeros((2, 9, 3))).all()
    for size in (32, 1, 3, 32):
        achieved, desired = random.random((2, size, 3))
        expected = ((achieved - desired)[:, :axes] ** 2).sum(1) < 0.25
        before = achieved.copy()
        assert judge(achieved, desired).tolist() == expected.tolist()
        assert np.array_equal(achieved, before)


def test_a_function_that_is_right_on_batches_is_seldom_given_single_goals():
    dimensions, random = [], np.random.default_rng(0)
    judge = judged("rewards", lambda *arguments: dimensions.append(arguments[0].ndim) or near(*arguments))
    for _ in range(500):
        judge(*random.random((2, 256, 3)))
    assert dimensions.count(1) < 0.05 * 500 * 256


def test_a_function_that_needs_info_is_named():
    def compute_reward(achieved, desired, info):
        return info["speed"]

    with pytest.raises(InputError, match="compute_reward raised KeyError: 'speed'"):
        judged("rewards", compute_reward)(*np.zeros((2, 4, 3)))
