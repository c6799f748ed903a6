"""An exported policy that uses its offline dataset's column names, labels and units."""

import json
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from all.core import InputError
from all.core.spaces import space_tree
from all.core.tree import Tree, tree_leaves
from all.datasets import Schema
from all.datasets.log import Field
from all.serving.standalone import StandalonePolicy, input_dtype

_ML = "ai.onnx.ml"


class ColumnPolicy(nn.Module):
    """`policy`, with inputs and outputs as the dataset has them. Tensors hold no text, so a text label is its index.

    With `by_name`, the observation and the action are dictionaries of columns.
    """

    def __init__(self, policy: StandalonePolicy, schema: Schema, by_name: bool) -> None:
        super().__init__()
        self.policy, self._schema, self._by_name = policy, schema, by_name
        self._offsets = [each.offset for each in schema.observations for _ in each.labels or [0]]
        self._is_shifted = any(self._offsets)

    def example_inputs(self, rows: int) -> tuple[Tree, ...]:
        observation, *others = self.policy.example_inputs(rows)
        if self._by_name:
            return {each.name: _example(each, rows) for each in self._schema.observations}, *others
        return observation.double() if self._is_shifted else observation, *others

    def forward(self, observation: Tree, *others: Tensor) -> Any:
        space = self._schema.observation_space
        if self._by_name:
            entries = torch.cat([_entries(each, observation[each.name]) for each in self._schema.observations], 1)
            entries = entries if isinstance(space, Box) else entries.round()
            observation = entries.reshape(-1, *space.shape or ()).to(input_dtype(space))
        elif self._is_shifted:
            observation = (observation - torch.tensor(self._offsets, dtype=torch.float64)).float()
        result = self.policy(observation, *others)
        return (
            (self._action(result[0]), *result[1:])
            if self.policy.takes_state or self.policy.outputs
            else self._action(result)
        )

    def _action(self, action: Tree) -> Tree:
        fields = self._schema.actions
        if not (self._by_name or any(each.labels for each in fields)):
            return action
        flat = [column for leaf in tree_leaves(action) for column in leaf.reshape(leaf.shape[0], -1).unbind(1)]
        columns = [_labelled(each, column) for each, column in zip(fields, flat, strict=True)]
        if self._by_name:
            return {each.name: column for each, column in zip(fields, columns, strict=True)}
        if len(columns) == 1:
            return columns[0]
        return tuple(columns) if isinstance(action, tuple) else torch.stack(columns, 1)


def with_columns(policy: StandalonePolicy, schema: Schema | None, by_name: bool) -> nn.Module:
    """`policy` itself, where the dataset needs no conversion."""
    fields = (*schema.observations, *schema.actions) if schema else ()
    if by_name and not (schema and schema.observations and schema.actions and all(each.name for each in fields)):
        raise InputError("--by-name needs a run that learned from a table with named columns, and with no ENV")
    if schema and (by_name or any(each.offset for each in fields) or any(each.labels for each in schema.actions)):
        return ColumnPolicy(policy, schema, by_name)
    return policy


def described(schema: Schema) -> str:
    """The columns, as JSON to go in the file."""
    sides = {"observation": schema.observations, "action": schema.actions}
    columns = {
        side: [{"name": each.name, "labels": list(each.labels)} for each in fields] for side, fields in sides.items()
    }
    return json.dumps(columns, ensure_ascii=False)


def with_words(model: Any, schema: Schema, by_name: bool) -> None:
    """Make an ONNX model use strings, in each input and output that is one text column."""
    from onnx import TensorProto, helper

    graph = model.graph
    inputs = zip(schema.observations, graph.input, strict=False) if by_name else ()
    is_apart = by_name or len(schema.actions) == 1 or isinstance(space_tree(schema.action_space), tuple)
    outputs = zip(schema.actions, graph.output, strict=False) if is_apart else ()
    for is_input, column, value in [*((True, *pair) for pair in inputs), *((False, *pair) for pair in outputs)]:
        if not column.is_text:
            continue
        inner, words, indexes = f"/index of {value.name}", list(column.labels), list(range(len(column.labels)))
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [inner if name == value.name else name for name in names]
        value.type.tensor_type.elem_type = TensorProto.STRING
        if is_input:  # an unknown word gets an index that is out of range, and so stops the call
            table = {"keys_strings": words, "values_int64s": indexes, "default_int64": len(words)}
            graph.node.insert(0, helper.make_node("LabelEncoder", [value.name], [inner], domain=_ML, **table))
        else:
            table = {"keys_int64s": indexes, "values_strings": words}
            graph.node.append(helper.make_node("LabelEncoder", [inner], [value.name], domain=_ML, **table))
    if any(node.domain == _ML for node in graph.node):
        model.opset_import.append(helper.make_opsetid(_ML, 2))


def _example(column: Field, rows: int) -> Tensor:
    if column.is_text:
        return torch.zeros(rows, dtype=torch.int64)
    value = column.labels[0] if column.labels else column.offset
    return torch.full((rows,), value, dtype=torch.float64 if column.offset else torch.float32)


def _entries(column: Field, values: Tensor) -> Tensor:
    if not column.labels:
        return (values - torch.tensor(column.offset, dtype=values.dtype)).float().unsqueeze(1)
    count = len(column.labels)
    if not column.is_text:  # a last match for any other number, which is then out of range
        matches = values.unsqueeze(1) == torch.tensor(column.labels, dtype=torch.float32)
        values = torch.cat([matches.float(), torch.full_like(values, 0.5).unsqueeze(1)], 1).argmax(1)
    return torch.eye(count).index_select(0, values)


def _labelled(column: Field, values: Tensor) -> Tensor:
    if not column.labels or column.is_text:
        return values
    return torch.tensor(np.array(column.labels)).index_select(0, values)
