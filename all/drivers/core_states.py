"""What an agent's cores remember of each environment's episode."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from all.approximation.modes import Inference
from all.core import StateArray, Stateful
from all.core.tree import Tree, tree_map
from all.nn.past import Past, RememberingEncoder, states_of


class CoreStates(Stateful):
    """`hidden` is each core's state before the coming row, batch first, and `after` is its state once that is read."""

    saved = ("hidden",)

    def __init__(self, encoders: Sequence[RememberingEncoder]) -> None:
        self.hidden: dict[str, Tree] = {}
        self.after: dict[str, Tree] = {}
        self._readers = {encoder.name: Inference(encoder, explore=True) for encoder in encoders}

    def fresh(self) -> "CoreStates":
        return CoreStates(list(self._encoders.values()))

    def before(self, observation: Tree) -> dict[str, Tree]:
        """`hidden`, which starts clear, for a batch like this."""
        if not self.hidden:
            with torch.no_grad():
                sequences = tree_map(lambda leaf: leaf.unsqueeze(0), observation)
                self.hidden = {name: encoder.initial(sequences) for name, encoder in self._encoders.items()}
        return self.hidden

    def read(
        self, function: Callable[[StateArray], Tree], inputs: dict[str, Tree], every_core: bool = False
    ) -> tuple[Tree, dict[str, Tree]]:
        """`function` of the states that `inputs` describe, with their `hidden`; and the cores' states after them.

        This is tensor-only, and changes nothing. Cores that `function` does not read advance only if `every_core`.
        """
        fields = dict(inputs)
        observation = tree_map(lambda leaf: leaf.unsqueeze(0), fields.pop("observation"))
        fields["past"] = {"observation": observation, "hidden": fields.pop("hidden")}
        states = states_of(fields)
        result, past = function(states), states.observation
        for name, reader in self._readers.items():
            if every_core and name not in past.after:
                reader(past)
        return result, {name: past.after[name] for name in self._readers if name in past.after}

    def after_reading(self, device: torch.device, hidden: Tree, observation: Tree, starts: Tensor) -> dict[str, Tree]:
        """Every core's state after these sequences, (time, batch). This changes nothing."""
        past = Past(*tree_map(lambda leaf: leaf.to(device), (observation, hidden, starts)))
        for reader in self._readers.values():
            reader(past)
        return past.after

    def with_actions(self, after: dict[str, Tree], actions: Tree) -> dict[str, Tree]:
        """The states that `read` gave, once the step's actions are known. This is tensor-only too."""
        encoders = self._encoders
        return {name: encoders[name].with_actions(state, actions) for name, state in after.items()}

    def advance(self, actions: Tree, done: Tensor) -> None:
        """Move on to `after`, and clear the states of the episodes that are `done`."""
        self.hidden = self.with_actions(self.after, actions)
        if any(done.tolist()):
            ended = done.nonzero()[:, 0]
            self.hidden = tree_map(lambda leaf: leaf.index_fill(0, ended.to(leaf.device), 0), self.hidden)

    def cut(self) -> None:
        self.hidden = {}

    @property
    def _encoders(self) -> dict[str, Any]:
        return {name: reader.model for name, reader in self._readers.items()}
