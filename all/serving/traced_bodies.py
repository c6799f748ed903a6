"""A user's body as a function of tensors, so that it can be part of an exported policy."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from all.bodies import Body
from all.core import InputError, State, StateArray
from all.core.tree import Tree, tree_leaves, tree_map
from all.memory.batch import network_inputs


class TracedBody:
    """A body's memory is the attributes that it assigns while acting. They must be tensors with a row for each
    environment, or states.

    Bodies branch in Python on whether they remember anything yet, and a graph cannot. So a new copy and one with its
    memory both run, and each row takes the result of the one that applies.
    """

    def __init__(self, body: Any) -> None:
        self.name = type(body).__name__
        if getattr(type(body), "act", None) is not Body.act:
            raise self._refusal("has an act() of its own; only process_state and process_action can be exported")
        self._body, self._contents = body, repr(body.state_dict())
        self._states: set[str] = set()  # the attributes that hold whole states

    def act(
        self, states: StateArray, ask: Callable[[StateArray], Tree], memory: Tree, started: Tensor
    ) -> tuple[Tree, Tree]:
        """The actions, and the next memory. A `memory` of `None` is none at all."""
        twins = [copy.copy(self._body)]
        if memory:
            twins.append(copy.copy(self._body))
            for name, value in memory.items():
                setattr(twins[1], name, StateArray(value, states.shape) if name in self._states else value)

        def merged(results: list[Tree]) -> Tree:
            return results[0] if len(results) == 1 else where_started(started, results[1], results[0])

        inputs = merged([network_inputs(twin.process_state(states)) for twin in twins])
        actions = ask(StateArray(inputs, states.shape))
        actions = merged([twin.process_action(actions) for twin in twins])
        memories = [self._memory(twin, states.shape) for twin in twins]
        if memories[0].keys() != memories[-1].keys():
            raise self._refusal("takes more than one step to initialize its memory")
        return actions, merged(memories)

    def require_unchanged(self) -> None:
        """The copies share whatever the body was built with."""
        if repr(self._body.state_dict()) != self._contents:
            raise self._refusal("changes an attribute in place; it must assign what it remembers, as tensors")

    def _memory(self, twin: Body, shape: tuple[int, ...]) -> dict[str, Tree]:
        memory = {}
        for name, value in vars(twin).items():
            if value is not vars(self._body).get(name):
                if isinstance(value, State):
                    self._states.add(name)
                    value = dict(value.items())
                if not all(isinstance(leaf, Tensor) and leaf.shape[:1] == shape for leaf in tree_leaves(value)):
                    raise self._refusal(f"remembers {name}, which is not a tensor with a row for each environment")
                memory[name] = value
        return memory

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"its body {self.name} {reason}")


def where_started(started: Tensor, later: Tree, first: Tree) -> Tree:
    """By way of float32, since ONNX runtimes lack `Where` for some types."""

    def pick(a: Tensor, b: Tensor) -> Tensor:
        return torch.where(started.view(-1, *[1] * (a.ndim - 1)), a.float(), b.float()).to(a.dtype)

    return tree_map(pick, later, first)
