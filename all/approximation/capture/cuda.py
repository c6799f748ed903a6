"""A trace as a CUDA graph."""

import torch
from torch import Tensor

from all.approximation.capture.trace import Graph, Trace


@torch.no_grad()
def cuda_graph(trace: Trace, examples: list[Tensor]) -> Graph:
    device, module = examples[0].device, trace.module()
    _require_one_device(trace, device)
    # Work on a GPU other than the stream's would be run and not recorded, which leaves an empty graph.
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # where recording fails, `torch.cuda.graph` does not give the stream back
            # Libraries choose their kernels on first use, which must not be while recording. Copies spare the weights.
            module(*examples, *[tensor.clone() for tensor in trace.held])
            with torch.cuda.graph(graph, stream=stream):
                outputs = module(*examples, *trace.held)
        torch.cuda.current_stream().wait_stream(stream)
    return _Replay(graph, examples, trace.held, outputs)


class _Replay:
    """The graph knows its tensors by address alone, so `held` is kept: nothing else may own a network's constant."""

    def __init__(
        self, graph: torch.cuda.CUDAGraph, inputs: list[Tensor], held: list[Tensor], outputs: list[Tensor]
    ) -> None:
        self._graph, self._inputs, self._held, self._outputs = graph, inputs, held, outputs

    def __call__(self, leaves: list[Tensor]) -> list[Tensor]:
        for own, leaf in zip(self._inputs, leaves, strict=True):
            own.copy_(leaf, non_blocking=True)
        with torch.cuda.device(self._inputs[0].device):
            self._graph.replay()
        return [output.clone() for output in self._outputs]


def _require_one_device(trace: Trace, device: torch.device) -> None:
    """Torch lets a number in main memory take part in a GPU's arithmetic, but a graph would freeze its first value."""
    places = [tensor.device for tensor in trace.held] + [node.kwargs.get("device") for node in trace.graph.nodes]
    for place in places:
        if isinstance(place, torch.device) and place.type != device.type:
            raise NotImplementedError(f"a graph on {device} cannot hold a tensor that is on {place}")
