"""An agent's approximations, schedules and scalers, which a driver keeps up so that no `update` has to."""

from functools import partial
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.approximation import Approximation, FixedTarget, PolyakTarget
from all.core import InputError
from all.core.ranks import Ranks
from all.core.saving import find, parts_in
from all.core.sealing import is_sealed
from all.core.tree import Tree, tree_at, tree_leaves, tree_map
from all.nn import Scaler
from all.optim import LinearScheduler

VALUES_PER_SCALER_FIT = 1 << 22


class Components:
    """Finds them among the agent's parts. It is also all that knows of `torchrun`'s other ranks."""

    def __init__(self, agent: Any, device: torch.device) -> None:
        holders = [vars(part) for part in find(agent, object) if hasattr(type(part), "saved")]
        places = [(holder, name, value) for holder in holders for name, value in holder.items() if parts_in(value)]
        self._holders, self._names, self._parts = zip(*places, strict=True)
        self._own, self._size = vars(agent), len(vars(agent))
        self.approximations = find(agent, Approximation)
        self.schedules = [schedule.to(device) for schedule in find(agent, LinearScheduler)]
        # The library reads a learning rate's value, and never its tensor, which so need not be filled.
        rates = {id(each.scheduler) for each in self.approximations}
        self._rates = [each for each in self.schedules if id(each) in rates]
        self._others = [each for each in self.schedules if id(each) not in rates]
        self.scalers = [scaler for scaler in find(agent, Scaler) if scaler.samples]
        self.ranks: Ranks | None = None

    @property
    def is_outdated(self) -> bool:
        """Whether the agent has gained an attribute, or a part has been replaced."""
        now = map(dict.get, self._holders, self._names)
        return len(self._own) != self._size or not all(map(is_, now, self._parts))

    def share_with(self, ranks: Ranks) -> None:
        self.ranks = ranks
        for approximation in self.approximations:
            approximation.ranks = ranks

    def of_every_rank(self, *columns: Tensor) -> tuple[Tensor, ...]:
        """Flat columns of one length, joined with the other ranks' own."""
        if not self.ranks:
            return columns
        joined = self.ranks.concatenate(torch.stack(columns, 1)).unbind(1)
        return tuple(column.to(own.dtype) for column, own in zip(joined, columns, strict=True))

    def move_schedules(self, position: int) -> None:
        for schedule in self._others if is_sealed() else self.schedules:
            schedule.seek(position)
        for schedule in self._rates:
            schedule.steps = position

    def restart_targets(self) -> None:
        for approximation in self.approximations:
            if isinstance(approximation.target_network, (FixedTarget, PolyakTarget)):
                approximation.target_network.reset()

    def fit_scalers(self, observations: Tree) -> None:
        for scaler in self.scalers:
            leaf = tree_at(observations, scaler.path)
            if not isinstance(leaf, Tensor):
                raise InputError("a Scaler for part of a nested observation needs its keys: Scaler(shape, path=('x',))")
            scaler.observe(self.ranks.concatenate(leaf) if self.ranks and scaler.count < scaler.samples else leaf)

    def fit_scalers_to_log(self, rows: dict[str, Tree], frames: int) -> None:
        if self.scalers:
            acted_on = np.flatnonzero(~rows["done"])
            values = len(acted_on) * frames * sum(leaf[0].size for leaf in tree_leaves(rows["observation"]))
            # Each part is spread over the whole log, since a scaler may stop at its first samples.
            parts = -(-values // VALUES_PER_SCALER_FIT)
            for part in range(parts):
                self.fit_scalers(tree_map(partial(_stacked, acted_on[part::parts], frames), rows["observation"]))


def _stacked(rows: np.ndarray, frames: int, column: np.ndarray) -> Tensor:
    """Each frame in every place of a stack, which gives each place the statistics of single frames."""
    chosen = torch.from_numpy(column[rows])
    return chosen if frames == 1 else torch.cat([chosen if chosen.ndim > 1 else chosen.unsqueeze(1)] * frames, 1)
