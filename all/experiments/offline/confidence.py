"""A confidence interval for a policy's estimated value minus the behaviour policy's."""

import math

import numpy as np

from all.datasets import Dataset
from all.datasets.steps import positions


def interval(differences: np.ndarray, advantages: np.ndarray, dataset: Dataset, discount: float) -> tuple[float, float]:
    """For each critic, `differences` has each episode's estimate minus its logged value, and `advantages` has each
    step's Q of the policy's action minus Q of the logged one.

    An episode's discounted advantages also sum to the difference, by the performance difference lemma, but without the
    noise of its return. So they give the width. The two agree as far as Q fits, and the interval spans both.
    """
    if discount < 1:
        weighted = advantages * discount ** positions(dataset.lengths)
        gains = np.add.reduceat(weighted, np.cumsum(dataset.lengths) - dataset.lengths, axis=1)
        gains /= 1 - beyond_limits(dataset, discount).mean()  # past a time limit, it goes on gaining as before
    else:
        gains = differences
    members, episodes = gains.shape
    of_episodes = gains.mean(0).var(ddof=1) / episodes if episodes > 1 else 0.0
    of_fit = gains.mean(1).var(ddof=1)
    half = math.sqrt(_student(episodes - 1) ** 2 * of_episodes + _student(members - 1) ** 2 * of_fit)
    low, high = sorted((differences.mean(), gains.mean()))
    return float(low - half), float(high + half)


def beyond_limits(dataset: Dataset, discount: float) -> np.ndarray:
    """For each episode, the share of the discount's weight that falls after a time limit has cut it."""
    return discount**dataset.lengths * dataset.mask[dataset.done]


def _student(freedom: int) -> float:
    """Close to the t distribution's 97.5% point, from two degrees of freedom on."""
    return 1.96 + 2.3 / max(freedom, 1) + 4.4 / max(freedom, 1) ** 2
