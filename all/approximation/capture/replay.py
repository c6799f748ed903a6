"""A trace as the bare list of torch's operations, without the Python and the autograd between them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx

from all.approximation.capture.trace import Graph, Trace, is_random
from all.core.tree import Tree, arranger, tree_leaves

# Python bindings that take their operation's arguments as they are, and half as long to call.
_METHODS = {"addmm", "mm", "add", "sub", "mul", "div", "div_", "clamp", "relu", "tanh", "sigmoid", "exp", "argmax"}
_METHODS |= {"view", "squeeze", "unsqueeze", "t", "select", "clone"}
_FUNCTIONS = {"_log_softmax", "_softmax", "cat", "stack"}


def replayed_graph(trace: Trace) -> Graph:
    """Views of held tensors, such as a weight's transpose, are made once."""
    graph, copies = fx.Graph(), {}
    inputs = trace.graph.find_nodes(op="placeholder")
    constants = dict(zip(inputs[len(inputs) - len(trace.held) :], trace.held, strict=True))
    for node in trace.graph.nodes:
        if getattr(node.target, "is_view", False) and all(each in constants for each in node.all_input_nodes):
            view = node.target(*fx.map_arg(node.args, constants.__getitem__), **node.kwargs)
            if isinstance(view, Tensor):
                constants[node] = view
    for node in inputs[: len(inputs) - len(trace.held)] + list(constants):
        copies[node] = graph.placeholder(node.name)
    for node in trace.graph.nodes:
        if node.target is torch.ops.aten.detach.default and node not in copies:
            copies[node] = copies[node.args[0]]
        elif node not in copies:
            copies[node] = copy = graph.node_copy(node, copies.__getitem__)
            name = getattr(node.target, "__name__", "").partition(".")[0]
            if name in _METHODS:
                copy.op, copy.target = "call_method", name
            elif name in _FUNCTIONS:
                copy.target = getattr(torch, name)
    forward, held = fx.GraphModule(torch.nn.Module(), graph).forward, list(constants.values())

    def run(inputs: list[Tensor]) -> Sequence[Tensor]:
        trace.draw()
        return forward(*inputs, *held)

    return run


def replayed(function: Callable[[Tree], Tree], example: Tree) -> Callable[[list[Tensor]], Tree] | None:
    """For a function whose Python state never changes, as one of its input's leaves. `None` if it draws or reads a
    value."""
    try:
        from all.approximation.capture.recording import Recording

        recording = Recording(tree_leaves(example))
        with torch.no_grad():
            trace = recording.trace(result := recording.run(function, example))
        recording.undo()
        trace.graph.eliminate_dead_code()
        graph, arrange = replayed_graph(trace), arranger(result)
    except Exception:  # if it is the function's own, the ordinary call raises it again
        return None
    if recording.obstacles or trace.draws or any(map(is_random, trace.graph.nodes)):
        return None
    return lambda leaves: arrange(graph(leaves))
