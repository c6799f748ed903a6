"""From states to actions.

Every policy has `sample(states)`, the action to take while learning, and `best(states)`, the one for evaluation.
"""

from all.policies.deterministic import DeterministicPolicy
from all.policies.greedy import GreedyPolicy
from all.policies.noise import GaussianNoise, OUNoise
from all.policies.selectors import ArgMax, Combination, EpsilonGreedy, Hybrid, Multinomial, Normal, best_legal
from all.policies.soft import SoftDeterministicPolicy, SoftHybridPolicy
from all.policies.stochastic import GaussianPolicy, SoftmaxPolicy, StochasticPolicy

__all__ = [
    "ArgMax",
    "Combination",
    "DeterministicPolicy",
    "EpsilonGreedy",
    "GaussianNoise",
    "GaussianPolicy",
    "GreedyPolicy",
    "Hybrid",
    "Multinomial",
    "Normal",
    "OUNoise",
    "SoftDeterministicPolicy",
    "SoftHybridPolicy",
    "SoftmaxPolicy",
    "StochasticPolicy",
    "best_legal",
]
