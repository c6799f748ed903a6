"""What a function did, as a graph of torch's operations."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, fx

Graph = Callable[[list[Tensor]], Sequence[Tensor]]


@dataclass
class Trace:
    """The graph's inputs are the function's, then `held`: the weights and other tensors that it found for itself."""

    graph: fx.Graph
    held: list[Tensor]
    literals: list[Tensor]  # those of `held` that the function wrote out, as in torch.tensor([1, 2])
    draws: list[tuple[Callable[[Tensor], Tensor], Tensor]]  # those to fill with random numbers before each run

    def module(self) -> fx.GraphModule:
        return fx.GraphModule(torch.nn.Module(), self.graph)

    def digest(self, inputs: list[Tensor]) -> str:
        """Whatever edit or setting changes an operation, a shape or a number changes this. Weights' values do not."""
        storages = [each.untyped_storage().data_ptr() for each in self.held]
        terms = (
            [(node.target, node.args, node.kwargs) for node in self.graph.nodes],
            [(each.shape, each.stride(), each.dtype, each.device) for each in inputs + self.held],
            [(storages.index(each.untyped_storage().data_ptr()), each.storage_offset()) for each in self.held],
            [each.tolist() for each in self.literals],
        )
        return hashlib.sha256(repr(terms).encode()).hexdigest()

    def draw(self) -> None:
        for fill, tensor in self.draws:
            fill(tensor)


def is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
