"""A policy as one C function of flat arrays, which emx-onnx-cgen writes from its ONNX graph."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from all.core import InputError
from all.core.spaces import choices, leaf_spaces, lowest
from all.core.tree import tree_leaves, tree_like
from all.serving.standalone import StandalonePolicy

NAME = "policy_network"


class FlatPolicy(nn.Module):
    """`(readings[, state])` gives `actions` or `(actions, next_state)`. Any action mask follows the observation.

    `outer` is `policy`, or what converts a table's units round it.
    """

    def __init__(self, outer: Any, policy: StandalonePolicy, observation_space: Any) -> None:
        super().__init__()
        self.outer, self.takes_state = outer, policy.takes_state
        examples = outer.example_inputs(1)
        self._inputs = examples[:-1] if self.takes_state else examples
        self.state_size = examples[-1].shape[1] if self.takes_state else 0
        self._sizes = [leaf.numel() for leaf in tree_leaves(self._inputs)]
        self._spaces = leaf_spaces(observation_space)
        self.is_double = any(leaf.dtype == torch.float64 for leaf in tree_leaves(self._inputs)) or policy.has_offsets

    def example_inputs(self, rows: int) -> tuple[Tensor, ...]:
        readings = torch.cat([leaf.reshape(1, -1).double() for leaf in tree_leaves(self._inputs)], 1)
        readings = readings.repeat(rows, 1) if self.is_double else readings.repeat(rows, 1).float()
        return (readings, torch.zeros(rows, self.state_size)) if self.takes_state else (readings,)

    def forward(self, readings: Tensor, *state: Tensor) -> Any:
        parts = zip(readings.split(self._sizes, 1), tree_leaves(self._inputs), strict=True)
        leaves = [self._typed(index, part.reshape(like.shape), like) for index, (part, like) in enumerate(parts)]
        result = self.outer(*tree_like(self._inputs, leaves), *state)
        actions = torch.cat([leaf.reshape(1, -1).float() for leaf in tree_leaves(result[0] if state else result)], 1)
        return (actions, result[1]) if state else actions

    def _typed(self, index: int, values: Tensor, like: Tensor) -> Tensor:
        """Whole numbers are clipped first. C has no defined result for one that overflows, or that indexes too far."""
        if like.dtype.is_floating_point:
            return values.to(like.dtype)
        if like.dtype == torch.bool:
            return values != 0
        space = self._spaces[index]
        if choices(space):
            ends = lowest(space), lowest(space) + np.reshape(choices(space), space.shape) - 1
        else:
            kind = np.iinfo(space.dtype)
            ends = tuple(np.round(end * (1 - 2**-24)) for end in (kind.min, kind.max))  # as float32, still within
        low, high = (torch.tensor(end, dtype=values.dtype) for end in ends)
        return values.round().maximum(low).minimum(high).to(like.dtype)


def as_c(model: Any) -> str:
    """The source of the function `NAME`, with the weights as constants and all else on the stack."""
    from emx_onnx_cgen.compiler import Compiler, CompilerOptions
    from emx_onnx_cgen.errors import CompilerError

    _transpose_weights(model.graph)
    _remove_names(model)
    options = CompilerOptions(model_name=NAME, large_temp_threshold_bytes=2**62, large_weight_threshold=0)
    try:
        source = Compiler(options).compile(model)
    except CompilerError as error:
        raise InputError(f"C has no form of one of its layers ({str(error).splitlines()[0]:.200})") from error
    # Private, so that no name of the user's program clashes with one.
    source = re.sub(r"^extern const .*\n", "", source, flags=re.MULTILINE)
    source = re.sub(r"^(?=const EMX_UNUSED )", "static ", source, flags=re.MULTILINE)
    return re.sub(rf"^(?=\w+ {NAME}(_load)?\()", "static inline ", source, flags=re.MULTILINE)


def _transpose_weights(graph: Any) -> None:
    """A C compiler can then work on several of a layer's outputs at once, without reordering any sum."""
    from onnx import numpy_helper

    weights = {each.name: each for each in graph.initializer}
    uses = [name for node in graph.node for name in node.input]
    for node in graph.node:
        if node.op_type == "Gemm" and node.input[1] in weights and uses.count(node.input[1]) == 1:
            for attribute in node.attribute:
                if attribute.name == "transB" and attribute.i:
                    weight, attribute.i = weights[node.input[1]], 0
                    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).T.copy(), weight.name))


def _remove_names(model: Any) -> None:
    """Names come from users' keys and classes, and would be written into the source."""
    graph, names = model.graph, {"": ""}
    known = {each.name for each in graph.initializer}
    inner = [each for each in graph.value_info if each.name not in known]
    del graph.value_info[:]
    graph.value_info.extend(inner)
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = names.setdefault(value.name, f"v{len(names)}")
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        for ends in (node.input, node.output):
            ends[:] = [names.setdefault(name, f"v{len(names)}") for name in ends]
    for each in (model, graph, *graph.node):
        each.ClearField("metadata_props")
        each.ClearField("doc_string")
