"""A trace as C++ kernels, compiled by inductor and called with as little Python as can be."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from all.approximation.capture import kernels as own_kernels
from all.approximation.capture.products import with_products
from all.approximation.capture.recording import Recording
from all.approximation.capture.scratch import keeping_scratch, runner
from all.approximation.capture.shelf import shelve
from all.approximation.capture.tracing import Graph, Trace
from all.core.threads import usable_cores

_PRODUCTS = torch.ops.aten.mm.default, torch.ops.aten.addmm.default
_INDUCTOR_OPTIONS = {
    "fallback_random": True,  # draw from torch's own generator, as eager code does
    "size_asserts": False,
    "alignment_asserts": False,
    "compile_threads": min(usable_cores(), 8),
    "cpp.vec_isa_ok": True,  # proving each instruction set would start a new Python, and import torch in it
    "cpp.use_decompose_tanh": True,
}


def inductor_graph(
    trace: Trace, examples: list[Tensor], recording: Recording | None = None, later_kernels: Sequence[str] = ()
) -> Graph:
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._inductor.cpp_builder import get_cpp_compiler

    if not examples[0].is_cpu:
        raise NotImplementedError(f"updates are not compiled on {examples[0].device.type}")
    get_cpp_compiler()  # if there is none, inductor would fail later, and log pages about it
    AsyncCompile.pool.cache_clear()  # a forked process inherits the pool without its threads, and would wait for ever
    held, draws, returns_input, kernels = trace.held, trace.draws, trace.returns_input, []
    inputs, n_outputs = [*examples, *held], len(trace.module.graph.output_node().args[0])  # type: ignore[arg-type]

    def keep_kernel(module: torch.fx.GraphModule, *arguments: Any, **options: Any) -> Any:
        compiled: Any = compile_fx_inner(module, *arguments, **options)
        if "extern_kernels" in (scope := getattr(compiled.current_callable, "__globals__", {})):
            scope["extern_kernels"] = with_products(scope["extern_kernels"])
        counts = len(module.graph.find_nodes(op="placeholder")), len(module.graph.output_node().args[0])  # type: ignore[arg-type]
        if counts == (len(inputs), n_outputs):
            kernels.append(compiled.current_callable)
        return compiled

    multiplies = own_kernels.is_supported() and any(node.target in _PRODUCTS for node in trace.module.graph.nodes)
    if multiplies:
        own_kernels.started("products")
    for name in later_kernels if own_kernels.is_supported() else ():
        own_kernels.started(name)
    with torch.no_grad(), config.patch(_INDUCTOR_OPTIONS), torch._functorch.config.patch(enable_autograd_cache=False):
        wrapped: Any = compile_fx(trace.module, inputs, inner_compile=keep_kernel)
    if multiplies:  # here, where a failure still leads back to eager code
        own_kernels.loaded("products")
    # torch's wrappers cost as much as a small graph. They have work to do only if they changed its inputs or outputs.
    call = keeping_scratch(kernels[0], held) if kernels else lambda tensors: wrapped(*tensors)
    if kernels and recording:
        shelve(recording, trace, kernels[0])
    return runner(call, held, draws, returns_input)
