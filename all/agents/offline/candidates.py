"""Choosing among several actions in each state, given as (batch, N, ...)."""

import torch
from torch import Tensor

from all.approximation import QContinuous
from all.core import State


def with_logged(actions: Tensor, *candidates: Tensor) -> Tensor:
    """The data's action as the first candidate, so that one pass of a critic scores them all."""
    return torch.cat([actions.unsqueeze(1).float(), *candidates], 1)


def scores(q: QContinuous, states: State, candidates: Tensor) -> Tensor:
    """Each critic's values as it acts: (critics, batch, N)."""
    return q.eval(states, candidates, True, True).mean


def chosen(candidates: Tensor, indices: Tensor) -> Tensor:
    index = indices.reshape(-1, *[1] * (candidates.ndim - 1)).expand(-1, 1, *candidates.shape[2:])
    return candidates.gather(1, index).squeeze(1)


def favourite(q: QContinuous, states: State, candidates: Tensor) -> Tensor:
    """The candidate that the first critic values most."""
    return chosen(candidates, scores(q, states, candidates)[0].argmax(-1))
