"""From a function of tensors to a graph of torch's operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from all.approximation.capture.rewrites import CPU_REWRITES

Graph = Callable[[list[Tensor]], Sequence[Tensor]]
aten = torch.ops.aten
_DRAWS = {aten.rand.default: Tensor.uniform_, aten.randn.default: Tensor.normal_}
FILLS = {fill.__name__: fill for fill in _DRAWS.values()}


@dataclass
class Trace:
    """A graph whose inputs are the function's, then `held`: the weights and other tensors that it closed over."""

    module: torch.fx.GraphModule
    held: list[Tensor]
    draws: list[tuple[Callable[[Tensor], Tensor], Tensor]]  # held tensors to fill with random numbers before each run
    returns_input: bool


def trace(function: Callable[..., list[Tensor]], examples: list[Tensor]) -> Trace:
    from torch.fx.experimental.proxy_tensor import make_fx

    on_cpu = examples[0].is_cpu
    rewrites = CPU_REWRITES if on_cpu else {}
    # With fake tensors, tracing draws no number and computes next to nothing.
    traced = make_fx(_without_effects(function), rewrites, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)
    graph = torch.fx.Graph()
    draws: list[Any] = []
    copies = {node: graph.placeholder(node.name) for node in traced.graph.find_nodes(op="placeholder")}
    held: dict[Any, tuple[Tensor, torch.fx.Node]] = {}

    def hold(tensor: Tensor) -> torch.fx.Node:
        identity = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if identity not in held:
            held[identity] = tensor.detach(), graph.placeholder(f"held_{len(held)}")
        return held[identity][1]

    for node in traced.graph.find_nodes(op="get_attr"):
        copies[node] = hold(getattr(traced, node.target))
    # Drawing beforehand, in the same order, gives the same numbers, and lets the compiler fuse across the draws.
    random = [
        node for node in traced.graph.nodes if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    ]
    if on_cpu and all(node.target in _DRAWS for node in random):
        for node in random:
            draws.append((_DRAWS[node.target], torch.zeros(node.meta["val"].shape, dtype=node.meta["val"].dtype)))
            copies[node] = hold(draws[-1][1])
    for node in traced.graph.nodes:
        if node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta.clear()
    returns_input = any(_is_view_of_input(node) for node in graph.output_node().all_input_nodes)
    module = torch.fx.GraphModule(torch.nn.Module(), graph)
    return Trace(module, [tensor for tensor, _ in held.values()], draws, returns_input)


def _without_effects(function: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    """Fake mode really runs arithmetic on real tensors alone, such as `count += 1`, so such writes are undone."""
    from torch._subclasses import FakeTensor
    from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

    originals: list[tuple[Tensor, Tensor]] = []

    class Remember(TorchDispatchMode):
        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if operation._schema.is_mutable and isinstance(args[0], Tensor) and not isinstance(args[0], FakeTensor):
                with _disable_current_modes():
                    originals.append((args[0].data, args[0].data.clone()))
            return operation(*args, **(kwargs or {}))

    def guarded(*leaves: Tensor) -> list[Tensor]:
        try:
            with Remember():
                return function(*leaves)
        finally:
            with _disable_current_modes():
                for tensor, original in reversed(originals):
                    tensor.copy_(original)

    return guarded


def _is_view_of_input(node: Any) -> bool:
    if node.op == "placeholder":
        return True
    schema = getattr(node.target, "_schema", None)
    may_alias = (
        schema is None or any(result.alias_info for result in schema.returns) or node.target is aten.clone.default
    )
    return may_alias and _is_view_of_input(node.all_input_nodes[0])
