"""A trace as a CUDA graph."""

import torch
from torch import Tensor

from all.approximation.capture.tracing import Graph, Trace


@torch.no_grad()
def cuda_graph(trace: Trace, examples: list[Tensor]) -> Graph:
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
