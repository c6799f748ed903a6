"""What a policy gains over the behaviour policy in each logged episode, corrected for the critics' errors."""

import math

import numpy as np

from all.datasets import Dataset
from all.datasets.steps import positions

FEATURES, RIDGE, JITTER = 32, 0.1, 1e-3


def step_weights(dataset: Dataset, discount: float) -> np.ndarray:
    """Two ways to weigh the transitions, of equal sum: discounted from each episode's start, and evenly.

    The first gives the difference in value. The second follows the whole return, even of episodes that outlast the
    horizon, and is less noisy, so it gives the interval.
    """
    discounted = discount ** positions(dataset.lengths)
    discounted /= 1 - beyond_limits(dataset, discount).mean()  # past a time limit, it goes on gaining as before
    return np.stack([discounted, np.full_like(discounted, discounted.mean())])


def beyond_limits(dataset: Dataset, discount: float) -> np.ndarray:
    """For each episode, the share of the discount's weight that falls after a time limit. At γ = 1 none is counted."""
    if discount == 1:
        return np.zeros(dataset.episodes)
    return discount**dataset.lengths * dataset.mask[dataset.done]


def correction_weights(
    states: np.ndarray, deviations: np.ndarray, steps: np.ndarray, discounts: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The weights u for which Σ u·δ over the TD errors cancels the error of Σ weights·(Q(s, π) − Q(s, a)).

    They do so for any error of Q that is linear in random features ψ, as far as they solve
    Σ u·(ψ(s, a) − γ·ψ(s′, π)) = Σ weights·(ψ(s, π) − ψ(s, a)). So u estimates weights·(d_π/d_b − 1) with no model of
    the behaviour policy, for any kind of action (minimax weight learning, arXiv 1910.12809).

    `states` has every row, and `steps` are those that start a transition. For each of them, `deviations` has the
    logged action minus the policy's, and `discounts` has γ, or 0 at a termination.
    """
    random = np.random.default_rng(0)

    def relu(inputs: np.ndarray) -> np.ndarray:
        return np.maximum(inputs, 0) / math.sqrt(FEATURES)

    inputs = states @ random.normal(0, states.shape[1] ** -0.5, (states.shape[1], FEATURES))
    inputs += random.normal(size=FEATURES)
    of_states = np.column_stack([np.ones(len(states)), relu(inputs)])
    moved = relu(inputs[steps] + deviations @ random.normal(size=(deviations.shape[1], FEATURES))) - relu(inputs[steps])
    distances = np.abs(deviations).sum(1, keepdims=True) / 2
    # All but the first block are 0 at the policy's own action.
    features, width = np.hstack([of_states[steps], distances * of_states[steps], moved, deviations]), of_states.shape[1]
    gram, identity = features.T @ features, np.eye(features.shape[1])
    moments = gram.copy()
    moments[:, :width] -= features.T @ (discounts[:, None] * of_states[steps + 1])
    wanted = -features.T @ weights.T
    wanted[:width] = 0
    # By ridge regression, since off-policy the moments can be singular however much is added to their diagonal.
    projected = np.linalg.solve(gram + JITTER * identity, moments)
    return (features @ (projected @ np.linalg.solve(moments.T @ projected + RIDGE * identity, wanted))).T


def episode_gains(
    dataset: Dataset, advantages: np.ndarray, errors: np.ndarray, weights: np.ndarray, corrections: np.ndarray
) -> np.ndarray:
    """By weighting, critic and episode. Each critic has Q(s, π) − Q(s, a), and a TD error, for every transition.

    The advantages sum to the difference in value, by the performance difference lemma, without the returns' noise.
    """
    terms = weights[:, None] * advantages + corrections[:, None] * errors
    return np.add.reduceat(terms, np.cumsum(dataset.lengths) - dataset.lengths, axis=-1)
