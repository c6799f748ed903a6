"""A trained agent's value estimates and action probabilities."""

from typing import Any

import torch
from torch import Tensor

from all.approximation import QContinuous, QNetwork, VNetwork
from all.core import InputError, State
from all.policies import GreedyPolicy, SoftHybridPolicy, SoftmaxPolicy, StochasticPolicy
from all.policies.selectors import masked


def values(learner: Any, states: State) -> Tensor:
    """Discounted returns in the environment's units: Q of each action, (batch, actions), where the critic gives that,
    and otherwise the state's value, (batch,). Illegal actions get −∞."""
    q, v, worth = getattr(learner, "q", None), getattr(learner, "v", None), learner.reward_worth
    if not (isinstance(v, VNetwork) or isinstance(q, (QNetwork, QContinuous))):
        raise InputError(f"{type(learner).__name__} has no critic, so it has no values")
    if worth is None:
        raise InputError(
            "this agent's rewards were clipped or shifted, or their scale is lost, so its values have no units"
        )
    features = learner.features.eval(states)
    if isinstance(q, QNetwork):
        mask, each = states.get("action_mask"), q.eval(features) * worth
        return each if mask is None else each.where(mask.bool(), -torch.inf)
    if isinstance(v, VNetwork):
        return v.eval(features) * worth
    actions = learner.exploit(states)
    if isinstance(learner.policy, SoftHybridPolicy):
        choices, actions = learner.policy.split(actions)
        return learner.q.eval(features, actions).gather(1, choices[:, None])[:, 0] * worth
    return learner.q.eval(features, actions) * worth


def probabilities(learner: Any, states: State) -> Tensor:
    """Of each discrete action when the policy samples, (batch, actions). MultiDiscrete dimensions are concatenated."""
    policy, features = getattr(learner, "policy", None), learner.features.eval(states)
    if isinstance(policy, SoftmaxPolicy):
        return policy.eval(features).probs
    if isinstance(policy, StochasticPolicy) and learner.action_layout.choices:
        return torch.cat([control.probs for control in policy.eval(features).controls], 1)
    if isinstance(policy, GreedyPolicy):
        epsilon, actions = float(policy.epsilon), torch.arange(policy.num_actions, device=states.device)
        is_best = (actions == learner.exploit(states)[:, None]).float()
        return (1 - epsilon) * is_best + epsilon * masked(0 * is_best, states.get("action_mask")).softmax(1)
    raise InputError(f"{type(learner).__name__} has no probabilities of single discrete actions in this action space")


READINGS = {"values": values, "probabilities": probabilities}
