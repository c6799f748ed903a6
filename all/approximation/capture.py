"""Turns a tensor-only function, such as a whole update, into one compiled graph.

Eager is the contract: where capture fails, the same function runs as it is. This is the only module that touches
torch's private names.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from all.approximation.approximation import Approximation
from all.core.random import forked_random
from all.core.tree import Tree, tree_leaves, tree_like

Graph = Callable[[list[Tensor]], Sequence[Tensor]]
aten = torch.ops.aten
_log = logging.getLogger("all")

# A call to BLAS costs more than a product of up to this many multiplications does as a loop inside a fused kernel.
SMALL_PRODUCT = 65_536
_DRAWS = {aten.rand.default: Tensor.uniform_, aten.randn.default: Tensor.normal_}
_INDUCTOR_OPTIONS = {
    "fallback_random": True,  # draw from torch's own generator, as eager code does
    "size_asserts": False,
    "alignment_asserts": False,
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

    The first call traces it, so the function may not read Python state that changes: a trace freezes it. Inputs of
    other shapes than the first run eagerly.
    """

    def __init__(
        self, function: Callable[[Tree], Tree], compiler: Compiler, approximations: Sequence[Approximation] = ()
    ) -> None:
        self._function, self._compiler = function, compiler
        self._approximations = [each for each in approximations if each.optimizer]
        self._graph: Graph | None = None
        self._signature: list[Any] = []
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
        # The graph checks nothing itself, and would read past the end of a smaller input.
        if self._graph is not None and _signature(leaves := tree_leaves(inputs)) == self._signature:
            outputs = tree_like(self._outputs, self._graph([leaf.contiguous() for leaf in leaves]))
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
                trace = _trace(flat, examples)
                self._graph = (_cuda_graph if examples[0].is_cuda else _inductor_graph)(trace, examples)
            self._signature = _signature(examples)
        except Exception as error:
            self._compiler.give_up(_explain(error))
        finally:
            self._steps = [approximation.unsettled_steps for approximation in self._approximations]
            for approximation in self._approximations:
                approximation.unsettled_steps = 0


@dataclass
class _Trace:
    """A graph whose inputs are the function's, then `held`: the weights and other tensors that it closed over."""

    module: torch.fx.GraphModule
    held: list[Tensor]
    draws: list[tuple[Callable[[Tensor], Tensor], Tensor]]  # held tensors to fill with random numbers before each run
    returns_input: bool


def _trace(function: Callable[..., list[Tensor]], examples: list[Tensor]) -> _Trace:
    from torch.fx.experimental.proxy_tensor import make_fx

    on_cpu = examples[0].is_cpu
    loops: Any = {aten.mm.default: _small_mm, aten.addmm.default: _small_addmm} if on_cpu else {}
    # With fake tensors, tracing draws no number and computes next to nothing.
    traced = make_fx(_without_effects(function), loops, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)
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
    return _Trace(module, [tensor for tensor, _ in held.values()], draws, returns_input)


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


def _small_mm(left: Tensor, right: Tensor) -> Tensor:
    if left.numel() * right.shape[1] > SMALL_PRODUCT:
        return NotImplemented
    return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)


def _small_addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    product = NotImplemented if scales else _small_mm(left, right)
    return product if product is NotImplemented else product + bias


def _inductor_graph(trace: _Trace, examples: list[Tensor]) -> Graph:
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    if not examples[0].is_cpu:
        raise NotImplementedError(f"updates are not compiled on {examples[0].device.type}")
    held, draws, returns_input, kernels = trace.held, trace.draws, trace.returns_input, []
    inputs, n_outputs = [*examples, *held], len(trace.module.graph.output_node().args[0])  # type: ignore[arg-type]

    def keep_kernel(module: torch.fx.GraphModule, *arguments: Any, **options: Any) -> Any:
        compiled: Any = compile_fx_inner(module, *arguments, **options)
        counts = len(module.graph.find_nodes(op="placeholder")), len(module.graph.output_node().args[0])  # type: ignore[arg-type]
        if counts == (len(inputs), n_outputs):
            kernels.append(compiled.current_callable)
        return compiled

    with torch.no_grad(), config.patch(_INDUCTOR_OPTIONS), torch._functorch.config.patch(enable_autograd_cache=False):
        wrapped: Any = compile_fx(trace.module, inputs, inner_compile=keep_kernel)
    # torch's wrappers cost as much as a small graph. They have work to do only if they changed its inputs or outputs.
    call = kernels[0] if kernels else lambda tensors: wrapped(*tensors)

    def run(leaves: list[Tensor]) -> Sequence[Tensor]:
        for draw, tensor in draws:
            draw(tensor)
        outputs = call(leaves + held)
        # An output that is an input, or a view of one, would change under its reader.
        return [output.clone() for output in outputs] if returns_input else outputs

    return run


@torch.no_grad()
def _cuda_graph(trace: _Trace, examples: list[Tensor]) -> Graph:
    # Libraries choose their kernels on first use, which must not happen while recording. Copies spare the weights.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        trace.module(*examples, *[tensor.clone() for tensor in trace.held])
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = trace.module(*examples, *trace.held)

    def run(leaves: list[Tensor]) -> list[Tensor]:
        for example, leaf in zip(examples, leaves, strict=True):
            example.copy_(leaf, non_blocking=True)
        graph.replay()
        return [output.clone() for output in outputs]

    return run


def _signature(leaves: list[Tensor]) -> list[Any]:
    return [(leaf.shape, leaf.dtype) for leaf in leaves]


def _explain(error: Exception) -> str:
    if "C++ compiler" in str(error):
        return "no working C++ compiler was found"
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:200]}"
