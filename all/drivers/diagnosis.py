"""Why a loss is no longer finite, as far as can be told, and whether updates learn at all."""

import logging
from collections.abc import Sequence

from torch import nn

from all.approximation import Approximation
from all.core.tree import path_name, tree_paths
from all.memory import Batch

HUGE = 1e6
HIGH_RATE = 0.1
WATCHED_UPDATES = 20


class FirstUpdates:
    """An `update` that returns its loss, and never optimizes it, would log that loss as if it learned."""

    def __init__(self) -> None:
        self._weights: list[float] = []

    def note(self, number: int, networks: nn.Module, approximations: Sequence[Approximation]) -> None:
        """After the first update, and after the last that is watched. Until a reward comes, even a step may move
        nothing."""
        weights = [float(each.detach().cpu().double().sum()) for each in networks.parameters()]
        if number > 1 and weights and weights == self._weights and not any(each.updates for each in approximations):
            message = "No weight has changed in %d updates. Does `update` call `optimize(loss, ...)` with its parts?"
            logging.getLogger("all").warning(message, number)
        self._weights = weights if number == 1 else []


def diagnose(batch: Batch, approximations: Sequence[Approximation], last_value: float) -> str:
    """`last_value` is the same loss's, one update before."""
    given = {
        name: batch.fields[name] for name in ("states", "next_states", "actions", "rewards") if name in batch.fields
    }
    for path, leaf in tree_paths(given):
        if leaf.is_floating_point() and leaf.numel() and (largest := leaf.abs().max().item()) > HUGE:
            return f"the batch's {path_name(path[0], path[1:])} holds {largest:.3g}; scale or clip that in a --wrapper"
    rates = [group["lr"] for each in approximations if each.optimizer for group in each.optimizer.param_groups]
    if max(rates, default=0) >= HIGH_RATE:
        return f"the learning rate is {max(rates):g}; try a lower --lr"
    if abs(last_value) > HUGE:
        return f"it had grown to {last_value:.3g} on ordinary inputs, so learning diverged; try a lower --lr"
    return "the inputs and the learning rate are ordinary, so look for a log, root or division in a network or update"
