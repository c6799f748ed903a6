"""Returns over trajectories. Time is the first axis.

A trajectory has T + 1 states, and so T transitions. `rewards[t]` follows the action taken in state t, while `values`,
`done` and `mask` describe states and are one longer. A `discount_factor` is one number, or one for each transition.
"""

import torch
from torch import Tensor

from all.functional.shapes import require_same_shape


def transition_flags(done: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each transition: its weight, whether it bootstraps, and whether a return runs on into the next one.

    The pair from an episode's final state to the next episode's first is no transition, and has weight 0.
    """
    running = (~done.bool()).to(mask.dtype)
    return running[:-1], mask[1:], mask[1:] * running[1:]


def gae(
    rewards: Tensor, values: Tensor, done: Tensor, mask: Tensor, discount_factor: float | Tensor, lam: float
) -> Tensor:
    """Generalized advantage estimates (arXiv 1506.02438): A_t = δ_t + γλ·A_{t+1}, δ_t = r_t + γ·V_{t+1} − V_t.

    Truncation bootstraps from the final observation but cuts the recursion. Pairs of weight 0 get advantage 0.
    """
    require_same_shape(rewards=rewards, values=values[1:], done=done[1:], mask=mask[1:])
    weights, bootstraps, runs_on = transition_flags(done, mask)
    advantages = weights * (rewards + discount_factor * bootstraps * values[1:] - values[:-1])
    decays, reach = weights * runs_on * (discount_factor * lam), 1
    while reach < len(advantages):  # each pass doubles how many δ a row has summed, and `decays` spans as many steps
        summed = torch.addcmul(advantages[:-reach], decays[: len(advantages) - reach], advantages[reach:])
        advantages = torch.cat([summed, advantages[-reach:]])
        decays, reach = decays[:-reach] * decays[reach:], 2 * reach
    return advantages


def n_step_returns(
    rewards: Tensor, done: Tensor, mask: Tensor, discount_factor: float | Tensor, n_steps: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Σ γ^k·r from each state, up to `n_steps`, the end of the episode or the last state, whichever comes first.

    Gives the returns, their discounts γ^length·mask, and their lengths. The target is then
    `returns[t] + discounts[t] * V[t + lengths[t]]`.
    """
    require_same_shape(rewards=rewards, done=done[1:], mask=mask[1:])
    _, bootstraps, runs_on = transition_flags(done, mask)
    factors = discount_factor * torch.ones_like(rewards)
    returns, discounts, reach = rewards.clone(), factors * bootstraps, factors
    lengths, growing = torch.ones_like(rewards, dtype=torch.int64), runs_on > 0
    for k in range(1, min(n_steps or len(rewards), len(rewards))):
        extended, before = growing[:-k], reach[: len(rewards) - k]
        reach = before * factors[k:]
        returns[:-k] += extended * before * rewards[k:]
        discounts[:-k] = torch.where(extended, reach * bootstraps[k:], discounts[:-k])
        lengths[:-k] += extended
        growing[:-k] &= runs_on[k:] > 0
    return returns, discounts, lengths
