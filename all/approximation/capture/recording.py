"""Runs a function for real, notes each of torch's operations, and can undo them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from all.approximation.capture.trace import Trace, is_random
from all.core.tree import Tree, tree_leaves

aten = torch.ops.aten
_DRAWS = {aten.rand.default: Tensor.uniform_, aten.randn.default: Tensor.normal_}
_READERS = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.__repr__}
_READERS |= {Tensor.__float__, Tensor.__int__, Tensor.__index__}
_READS_A_VALUE = "it reads a tensor's value in Python, as .item(), a branch on a tensor or a NumPy call does"


class Recording(TorchDispatchMode):
    """`obstacles` says why a graph would not do what the function does."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.obstacles: list[str] = []
        self._trace = Trace(fx.Graph(), [], [], [])
        self._nodes: dict[int, fx.Node] = {}  # by a tensor's id
        self._places: dict[object, fx.Node] = {}  # by its place in memory, which a tensor and its `data` share
        self._seen: list[Tensor] = []  # kept alive, so that no id comes twice
        self._originals: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        # Only torch's generators: a simulator may be drawing from NumPy's meanwhile, on another thread.
        gpus = {tensor.device.index for tensor in inputs if tensor.is_cuda}
        generators = [torch.default_generator, *(torch.cuda.default_generators[index] for index in gpus)]
        self._generators = [(generator, generator.get_state()) for generator in generators]
        self._random_state = torch.get_rng_state()  # after the latest draw
        self._last_input: fx.Node | None = None
        for number, tensor in enumerate(inputs):
            self._nodes[id(tensor)] = self._placeholder(f"input_{number}")
            self._seen.append(tensor)
            self._back_up(tensor)

    def run(self, function: Callable[[Tree], Tree], inputs: Tree) -> Tree:
        with _ValueReads(self.obstacles), self:
            outputs = function(inputs)
        self._require_unseeded()
        return outputs

    def undo(self) -> None:
        for storage, original in reversed(self._originals):
            storage.copy_(original)
        for generator, state in self._generators:
            generator.set_state(state)

    def trace(self, outputs: Tree) -> Trace:
        graph = self._trace.graph
        results = [self._node(leaf) for leaf in tree_leaves(outputs)]
        random = list(filter(is_random, graph.nodes))
        # Drawing beforehand, in the same order, gives the same numbers, and lets the compiler fuse across the draws.
        if all(node.target in _DRAWS and node.meta["result"].is_cpu for node in random):
            for node in random:
                numbers = torch.zeros_like(node.meta["result"])
                self._trace.draws.append((_DRAWS[node.target], numbers))
                node.target, node.args, node.kwargs = aten.clone.default, (self._hold(numbers),), {}
        for node in random:
            del node.meta["result"]
        # An output that is an input, or a view of one, would change under its reader.
        graph.output(tuple(self._call(aten.clone.default, (node,)) for node in results))
        self._trace.held = [tensor.detach() for tensor in self._trace.held]
        return self._trace

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would spend seconds importing it

    def __torch_dispatch__(self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if operation is aten.lift_fresh.default:
            self._trace.literals.append(literal := args[0].clone())
            self._name(args[0], self._call(aten.clone.default, (self._hold(literal),)))
            return args[0]
        if operation.namespace == "profiler":
            return operation(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in operation.tags:
            self._require_unseeded()
        arguments = fx.node.map_aggregate((tuple(args), kwargs or {}), self._argument)
        result = operation(*args, **(kwargs or {}))
        node = self._call(operation, *arguments)
        if torch.Tag.data_dependent_output in operation.tags:
            self.obstacles.append(_READS_A_VALUE)
        if torch.Tag.dynamic_output_shape in operation.tags and not _is_gather(operation, args):
            self.obstacles.append(f"the shape that {operation} gives depends on a tensor's values")
        if torch.Tag.inplace_view in operation.tags and arguments[0][0].op == "placeholder":
            self.obstacles.append(f"it reshapes a tensor that it did not make, in place, by {operation}")
        if is_random(node):
            node.meta["result"], self._random_state = result, torch.get_rng_state()
        if isinstance(result, Tensor):
            self._name(result, node)
        elif isinstance(result, (list, tuple)):
            for index, item in enumerate(result):
                if isinstance(item, Tensor):
                    self._name(item, self._call(operator.getitem, (node, index)))
        return result

    def _require_unseeded(self) -> None:
        if not torch.get_rng_state().equal(self._random_state):
            self.obstacles.append("it seeds or restores torch's generator")

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):
            self.obstacles.append("it draws from a torch.Generator of its own")
        return self._node(value) if isinstance(value, Tensor) else value

    def _node(self, tensor: Tensor) -> fx.Node:
        if id(tensor) not in self._nodes:
            if _place(tensor) not in self._places:
                self._places[_place(tensor)] = self._hold(tensor)
                self._back_up(tensor)
            self._name(tensor, self._places[_place(tensor)])
        return self._nodes[id(tensor)]

    def _hold(self, tensor: Tensor) -> fx.Node:
        self._trace.held.append(tensor)
        return self._placeholder(f"held_{len(self._trace.held)}")

    def _back_up(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        self._originals.append((storage, storage.clone()))

    def _name(self, tensor: Tensor, node: fx.Node) -> None:
        self._nodes[id(tensor)] = node
        self._places.setdefault(_place(tensor), node)
        self._seen.append(tensor)

    def _placeholder(self, name: str) -> fx.Node:
        graph = self._trace.graph
        with graph.inserting_after(self._last_input) if self._last_input else graph.inserting_before():
            self._last_input = graph.placeholder(name)
        return self._last_input

    def _call(self, target: Any, args: Any, kwargs: Any = None) -> fx.Node:
        return self._trace.graph.call_function(target, args, kwargs)


class _ValueReads(TorchFunctionMode):
    """Those ways out of a tensor that are no operation."""

    def __init__(self, obstacles: list[str]) -> None:
        super().__init__()
        self._obstacles = obstacles

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if function in _READERS:
            self._obstacles.append(_READS_A_VALUE)
        elif function in (torch.tensor, torch.as_tensor, Tensor.new_tensor) and args and _lists_tensors(args[-1]):
            self._obstacles.append("it makes a tensor from a list of tensors, which reads them; torch.stack does not")
        return function(*args, **(kwargs or {}))


def _place(tensor: Tensor) -> object:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _lists_tensors(data: object) -> bool:
    return isinstance(data, (list, tuple)) and any(isinstance(each, Tensor) or _lists_tensors(each) for each in data)


def _is_gather(operation: Any, args: Sequence[Any]) -> bool:
    return operation is aten.index.Tensor and all(each is None or each.dtype != torch.bool for each in args[1])
