"""How a recurrent network gets its sequences, so that agents can go on treating states as a flat batch."""

import math
from dataclasses import dataclass, field

import torch
from gymnasium import Space
from torch import Tensor, nn

from all.core import State, StateArray
from all.core.spaces import space_tree
from all.core.tree import Tree, tree_leaves, tree_map
from all.nn.cores import Core


@dataclass(frozen=True)
class Past:
    """Stands in for the observation of a flat batch: the sequences, (time, batch), that lead to its rows.

    `hidden` is each core's state before them, batch first. `burn_in` is an earlier stretch that only warms that state
    up. The batch's rows are those of the sequences, time-major, or those numbered in `rows`.
    """

    observation: Tree
    hidden: dict[str, Tree]
    starts: Tensor | None = None
    actions: Tree = None
    burn_in: dict[str, Tree] | None = None
    rows: Tensor | None = None
    after: dict[str, Tree] = field(default_factory=dict)  # the state in which each core that read this ended

    @property
    def device(self) -> torch.device:
        return tree_leaves(self.observation)[0].device

    @property
    def size(self) -> int:
        return len(self.rows) if self.rows is not None else math.prod(tree_leaves(self.observation)[0].shape[:2])


def states_of(inputs: dict[str, Tree]) -> StateArray:
    """Flat states from their fields, in which a `past` may take the place of the `observation`."""
    if "past" not in inputs:
        return StateArray(inputs, tree_leaves(inputs["observation"])[0].shape[:1])
    past = Past(**inputs["past"])
    fields = {name: value for name, value in inputs.items() if name != "past"}
    states = StateArray(torch.zeros(past.size, device=past.device), (past.size,), **fields)
    return State.wrap({**dict(states.items()), "observation": past}, states.shape)


class RememberingEncoder(nn.Module):
    """From a `Past` to features, through a core. Its state goes by its `name`, which its target network's shares."""

    def __init__(self, name: str, core: Core) -> None:
        super().__init__()
        self.name, self.core, self.width = name, core, core.width

    def inputs(self, observation: Tree, actions: Tree) -> Tree:
        """What the core takes, from sequences. `actions` is `None` while they are being chosen."""
        return tree_map(_as_vectors, observation)

    def outputs(self, inputs: Tree, outputs: Tensor) -> Tensor:
        return outputs

    def with_actions(self, state: Tree, actions: Tree) -> Tree:
        """The state, batch first, once the step's actions are known."""
        return state

    def initial(self, observation: Tree) -> Tree:
        """A clear state, batch first, for sequences like these."""
        return tree_map(_batch_first, self.core.initial(self.inputs(observation, None)))

    def forward(self, past: Past) -> Tensor:
        known = past.hidden[self.name] if self.name in past.hidden else self.initial(past.observation)
        state = tree_map(lambda leaf: leaf.movedim(0, -2), known)
        if past.burn_in:
            with torch.no_grad():
                _, state = self.core(self.inputs(past.burn_in["observation"], None), state, past.burn_in["starts"])
        inputs = self.inputs(past.observation, past.actions)
        outputs, state = self.core(inputs, state, past.starts)
        past.after[self.name] = tree_map(_batch_first, state)
        features = self.outputs(inputs, outputs).flatten(0, 1)
        return features if past.rows is None else features.index_select(0, past.rows)


class RecurrentEncoder(RememberingEncoder):
    """The core reads encoded observations, and they also go round it, so that reacting needs no remembering."""

    def __init__(self, name: str, encoder: nn.Module, core: Core) -> None:
        super().__init__(name, core)
        self.encoder, self.width = encoder, 2 * core.width

    def inputs(self, observation: Tree, actions: Tree) -> Tensor:
        shape = tree_leaves(observation)[0].shape[:2]
        return self.encoder(tree_map(lambda leaf: leaf.flatten(0, 1), observation)).unflatten(0, shape)

    def outputs(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, inputs], -1)


class TokenEncoder(RememberingEncoder):
    """For a core that also reads the actions of earlier steps."""

    def __init__(self, name: str, core: Core, action_space: Space) -> None:
        super().__init__(name, core)
        self._actions = space_tree(action_space)

    def inputs(self, observation: Tree, actions: Tree) -> Tree:
        if actions is None:
            like = tree_leaves(observation)[0]
            actions = tree_map(
                lambda leaf: like.new_zeros((*like.shape[:2], *leaf.shape), dtype=torch.int64), self._actions
            )
        return tree_map(_as_vectors, (observation, actions))

    def with_actions(self, state: Tree, actions: Tree) -> Tree:
        def with_newest(kept: Tensor, action: Tensor) -> Tensor:
            return torch.cat([kept[:, :-1], action.reshape(-1, 1, kept.shape[-1]).to(kept)], 1)

        observations, earlier = state["inputs"]
        return {**state, "inputs": (observations, tree_map(with_newest, earlier, actions))}


def _as_vectors(leaf: Tensor) -> Tensor:
    return leaf.unsqueeze(-1) if leaf.ndim == 2 else leaf.flatten(2)


def _batch_first(leaf: Tensor) -> Tensor:
    return leaf.movedim(-2, 0)
