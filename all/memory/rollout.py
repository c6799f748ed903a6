"""On-policy experience, kept until it has been learned from."""

import operator
from typing import Any

import torch
from torch import Tensor

from all.core import State, Stateful
from all.core.saving import decode, encode
from all.core.tree import Tree, tree_map
from all.memory.batch import network_inputs


class Rollout(Stateful):
    """A rollout buffer: `n_steps` states of each environment, final ones included, and one more to bootstrap from."""

    def __init__(self, n_steps: int) -> None:
        self.n_steps = n_steps
        self._rows: list[dict[str, Tree]] = []

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def ready(self) -> bool:
        return len(self._rows) > self.n_steps

    def append(self, states: State, actions: Tree, info: Tree = None, **extras: Tree) -> None:
        flags = {"reward": states.reward, "done": states.done, "mask": states.mask}
        self._rows.append({"states": network_inputs(states) | (info or {}), "actions": actions, **extras, **flags})

    def cut(self) -> None:
        """The newest actions were never taken, so the next states start new episodes."""
        if self._rows:
            self._rows[-1]["done"] = torch.ones_like(self._rows[-1]["done"])

    def take(self) -> dict[str, Tree]:
        """Empty the rollout, and give its fields as `[time, env]` tensors."""
        if not self.ready:
            raise RuntimeError(f"the rollout is not ready: it has {len(self)} steps, and needs over {self.n_steps}")
        rows, self._rows = self._stacked(), []
        return rows

    def state_dict(self) -> dict[str, Any]:
        return {"rows": encode(self._stacked() if self._rows else None)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rows = decode(state["rows"])
        self._rows = [tree_map(operator.itemgetter(time), rows) for time in range(len(rows["done"]) if rows else 0)]

    def _stacked(self) -> dict[str, Tree]:
        return tree_map(_in_time, *self._rows)


class EpisodeRollout(Rollout):
    """Whole episodes of one environment, `n_steps` steps or more, so that the rollout's end cuts no return short."""

    @property
    def ready(self) -> bool:
        return super().ready and bool(self._rows[-1]["done"].all() or not self._rows[-1]["mask"].any())

    def append(self, states: State, actions: Tree, info: Tree = None, **extras: Tree) -> None:
        if len(states) != 1:
            raise ValueError(f"whole episodes are collected from one environment, not {len(states)}")
        super().append(states, actions, info, **extras)


def _in_time(*leaves: Tensor) -> Tensor:
    if leaves[0].device != leaves[-1].device:  # the first rows came from a checkpoint
        leaves = tuple(leaf.to(leaves[-1].device) for leaf in leaves)
    return torch.cat(leaves).unflatten(0, (len(leaves), -1))
