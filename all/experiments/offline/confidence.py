"""A confidence interval for a mean gain, from one gain for each independent episode."""

import numpy as np

DRAWS, MOST_GROUPS, TAIL = 10_000, 200, 0.025


def interval(gains: np.ndarray, of_critics: np.ndarray) -> tuple[float, float]:
    """A 95% interval by the Bayesian bootstrap. `of_critics` has each critic's own mean, whose spread widens it.

    A few episodes may all agree by luck. So each end allows for one more, as large as the largest and against that end,
    as in the bound of arXiv 1905.06208. With equal gains that is the sign test, which needs six.
    """
    random = np.random.default_rng(0)
    group = np.arange(len(gains)) % MOST_GROUPS  # only to bound the work
    gains = np.bincount(group, gains) / np.bincount(group)
    weights = random.dirichlet(np.ones(len(gains) + 1), DRAWS)
    means = weights[:, :-1] @ gains
    means += of_critics.std(ddof=1) * random.standard_t(len(of_critics) - 1, DRAWS)
    unseen = weights[:, -1] * np.abs(gains).max()
    return float(np.quantile(means - unseen, TAIL)), float(np.quantile(means + unseen, 1 - TAIL))
