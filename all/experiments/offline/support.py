"""How far a policy's actions are from the dataset's. Values of out-of-distribution actions cannot be trusted."""

import numpy as np
import torch
from torch import Tensor

from all.core.tree import Tree, tree_leaves

NEIGHBOURS, MOST_ASKED, MOST_ROWS, MOST_VALUES = 50, 1_000, 20_000, 1 << 24
MARGIN = 0.2  # with actions scaled to ±1


def action_support(observations: Tree, steps: np.ndarray, chosen: Tensor, logged: Tensor) -> tuple[float, float]:
    """The mean distance from the logged action, where 1 is another discrete action or the opposite bound; and the
    share of steps at which the action lies outside all those taken in the most similar states.

    Actions are vectors: one-hot if discrete, in ±1 if continuous. `steps` are the rows that start a transition.
    """
    leaves = tree_leaves(observations)
    rows = _spread(steps, min(MOST_ROWS, max(NEIGHBOURS, MOST_VALUES // sum(leaf[0].size for leaf in leaves))))
    states = torch.cat([torch.from_numpy(leaf[rows]).reshape(len(rows), -1).float() for leaf in leaves], 1)
    stds = states.std(0, correction=0)
    states = (states - states.mean(0)) / stds.where(stds > 0, 1)
    asked = _spread(np.arange(len(rows)), MOST_ASKED)
    distances = torch.cdist(states[asked], states)
    # Where states are few and recur, all that are as near as the last neighbour count.
    is_near = distances <= distances.kthvalue(min(NEIGHBOURS, len(rows)), keepdim=True).values + 1e-3
    own, tried = chosen[rows[asked]], logged[rows]
    outside = [
        bool(((action < tried[near].amin(0) - MARGIN) | (action > tried[near].amax(0) + MARGIN)).any())
        for action, near in zip(own, is_near, strict=True)
    ]
    gaps = ((chosen[steps] - logged[steps]).abs().sum(1) / 2).mean()
    return float(gaps), float(np.mean(outside))


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items if len(items) <= most else np.sort(np.random.default_rng(0).choice(items, most, replace=False))
