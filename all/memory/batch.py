from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from all.core import State
from all.core.state import Device
from all.core.tree import Tree, tree_map
from all.functional import weighted_mean
from all.nn import Returns
from all.nn.past import states_of

if TYPE_CHECKING:
    from all.memory.window import Window


def network_inputs(state: State) -> dict[str, Tree]:
    """The fields that networks read. States rebuilt from these alone have `mask` 1, as any that is acted on must."""
    if "action_mask" in state:
        return {"observation": state.observation, "action_mask": state["action_mask"]}
    return {"observation": state.observation}


class Batch:
    """What an agent's `update` learns from: named tensors with one row for each transition.

    From replay: `states`, `actions`, `rewards` (the n-step sum), `next_states`, `discount` (γ^length·mask) and
    `weights`. It unpacks as the five of those without `discount`.
    Until it reaches `update`, its `window` has the rows that it was read from.
    From a rollout: `states`, `actions`, `rewards`, `discount`, `weights`, `advantages`, `returns`, and whatever the
    agent's `decide` recorded.
    An agent's `info_keys` are fields of its states. `info` has them as they came with each action's result.

    A row of weight 0 is padding, so reduce with `mean`. With `draws` above 1, the rows are that many augmented copies.
    """

    def __init__(self, fields: dict[str, Tree], draws: int = 1, window: "Window | None" = None) -> None:
        self.fields, self.draws, self.window = fields, draws, window

    @property
    def both_states(self) -> State:
        """The observations of `states` and then of `next_states`, as one batch."""
        pair = (self.fields[name]["observation"] for name in ("states", "next_states"))
        return states_of({"observation": tree_map(lambda *leaves: torch.cat(leaves), *pair)})

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean over transitions."""
        return weighted_mean(values, self.weights)

    def critic_loss(self, losses: Tensor) -> Tensor:
        """From (critics, rows): each critic's `mean` over the rows that its bootstrap mask keeps, summed."""
        masks = self.fields.get("critic_masks")
        return weighted_mean(losses, self.weights if masks is None else self.weights * masks.T).sum()

    def backup(self, next_returns: Returns) -> Returns:
        """The Bellman target r + γ^n·mask·Z, pooled over the augmented copies of each row."""
        targets = next_returns.times(self.discount).plus(self.rewards)
        if self.draws == 1:
            return targets

        def pooled(x: Tensor) -> Tensor:
            side_by_side = x.unflatten(-2, (self.draws, -1)).movedim(-3, -2).flatten(-2)
            return side_by_side.tile((self.draws, 1))

        return Returns(pooled(targets.values), pooled(targets.weights) / self.draws)

    def replace(self, **fields: Tree) -> "Batch":
        """A batch with these fields changed or added."""
        return Batch({**self.fields, **fields}, self.draws, self.window)

    def to(self, device: Device) -> "Batch":
        return Batch(tree_map(lambda leaf: leaf.to(device), self.fields), self.draws, self.window)

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("fields", {})
        if name not in fields:
            raise AttributeError(f"this batch has no {name!r}; it has {', '.join(fields)}")
        # Built on demand, so that a captured update pays for states only while it is traced.
        return states_of(fields[name]) if name.endswith("states") else fields[name]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.states, self.actions, self.rewards, self.next_states, self.weights))
