"""Turns a tensor-only function, such as a whole update, into one compiled graph.

Eager is the contract: where capture fails, the same function runs as it is. This is the only module that touches
torch's private names.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from all.approximation.approximation import Approximation
from all.core.random import forked_random
from all.core.tree import Tree, tree_leaves, tree_like

Graph = Callable[..., Sequence[Tensor]]
_log = logging.getLogger("all")
_INDUCTOR_OPTIONS = {
    "fallback_random": True,  # draw from torch's own generator, as eager code does
    "size_asserts": False,
    "compile_threads": 1,  # starting a pool of workers takes longer than these small graphs do
}


class Compiler:
    """The switch that an agent's captured functions share, so that a failure is reported once."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def give_up(self, reason: str) -> None:
        if self.enabled:
            _log.warning("Training eagerly, without compiling, which is slower: %s", reason)
        self.enabled = False


class Captured:
    """Calls `function` on a tree of tensors, then settles the approximations that it optimized.

    The first call traces it. Later inputs must have the same layout, and the function may not read Python state that
    changes, since a trace freezes it.
    """

    def __init__(
        self, function: Callable[[Tree], Tree], compiler: Compiler, approximations: Sequence[Approximation] = ()
    ) -> None:
        self._function, self._compiler = function, compiler
        self._approximations = [each for each in approximations if each.optimizer]
        self._graph: Graph | None = None
        self._shapes: list[torch.Size] = []
        self._steps: list[int] = []
        self._outputs: Tree = None

    @property
    def is_compiled(self) -> bool:
        return self._graph is not None

    def __call__(self, inputs: Tree) -> Tree:
        for approximation in self._approximations:
            approximation.prepare()
        if self._graph is None and self._compiler.enabled:
            self._capture(inputs)
        leaves = tree_leaves(inputs)
        # The graph checks nothing itself, and would read past the end of a smaller input.
        if self._graph is not None and [leaf.shape for leaf in leaves] == self._shapes:
            outputs = tree_like(self._outputs, self._graph(*[leaf.contiguous() for leaf in leaves]))
            for approximation, steps in zip(self._approximations, self._steps, strict=True):
                approximation.unsettled_steps += steps
        else:
            outputs = self._function(inputs)
        for approximation in self._approximations:
            approximation.advance()
        return outputs

    def _capture(self, inputs: Tree) -> None:
        def flat(*leaves: Tensor) -> list[Tensor]:
            outputs = self._function(tree_like(inputs, leaves))
            self._outputs = tree_like(outputs, [None] * len(tree_leaves(outputs)))
            return [output.detach() for output in tree_leaves(outputs)]

        # Copies, since the compiler would take inputs that happen to share memory to do so always.
        examples = [leaf.clone(memory_format=torch.contiguous_format) for leaf in tree_leaves(inputs)]
        try:
            with forked_random():
                module, held = _trace(flat, examples)
                self._graph = (_cuda_graph if examples[0].is_cuda else _inductor_graph)(module, examples, held)
            self._shapes = [example.shape for example in examples]
        except Exception as error:
            self._compiler.give_up(_explain(error))
        finally:
            self._steps = [approximation.unsettled_steps for approximation in self._approximations]
            for approximation in self._approximations:
                approximation.unsettled_steps = 0


def _trace(function: Graph, examples: list[Tensor]) -> tuple[torch.fx.GraphModule, list[Tensor]]:
    """`function` as a graph, whose inputs are `examples` and then the tensors that it holds, such as weights."""
    from torch.fx.experimental.proxy_tensor import make_fx

    # With fake tensors, tracing changes no weight and draws no number.
    traced = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)
    graph = torch.fx.Graph()
    copies: dict[torch.fx.Node, Any] = {}
    held: dict[Any, tuple[Tensor, torch.fx.Node]] = {}
    for node in traced.graph.find_nodes(op="placeholder"):
        copies[node] = graph.placeholder(node.name)
    for node in traced.graph.find_nodes(op="get_attr"):
        tensor = getattr(traced, node.target)  # type: ignore[arg-type]
        identity = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if identity not in held:
            held[identity] = tensor.detach(), graph.placeholder(f"held_{len(held)}")
        copies[node] = held[identity][1]
    for node in traced.graph.nodes:
        if node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta.clear()
    return torch.fx.GraphModule(torch.nn.Module(), graph), [tensor for tensor, _ in held.values()]


def _inductor_graph(module: torch.fx.GraphModule, examples: list[Tensor], held: list[Tensor]) -> Graph:
    from torch import _inductor

    if examples[0].device.type != "cpu":
        raise NotImplementedError(f"updates are not compiled on {examples[0].device.type}")
    with torch.no_grad():
        compiled: Any = _inductor.compile(module, [*examples, *held], options=_INDUCTOR_OPTIONS)
    return lambda *leaves: compiled(*leaves, *held)


@torch.no_grad()
def _cuda_graph(module: torch.fx.GraphModule, examples: list[Tensor], held: list[Tensor]) -> Graph:
    # Libraries choose their kernels on first use, which must not happen while recording. Copies spare the weights.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        module(*examples, *[tensor.clone() for tensor in held])
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = module(*examples, *held)

    def replay(*leaves: Tensor) -> list[Tensor]:
        for example, leaf in zip(examples, leaves, strict=True):
            example.copy_(leaf, non_blocking=True)
        graph.replay()
        return [output.clone() for output in outputs]

    return replay


def _explain(error: Exception) -> str:
    if "C++ compiler" in str(error):
        return "no working C++ compiler was found"
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:200]}"
