"""Turns a tensor-only function, such as a whole update, into one compiled graph.

Eager is the contract: where a graph would not do what the function does, the function runs as it is. This is the only
package that touches torch's private names, and it does so only once something is to be compiled.
"""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from all.approximation.approximation import Approximation
from all.approximation.capture.cpu import inductor_graph
from all.approximation.capture.cuda import cuda_graph
from all.approximation.capture.reads import Reads, has_undeclared_code
from all.approximation.capture.trace import Graph, Trace
from all.core.sealing import is_sealed
from all.core.tree import Tree, arranger, tree_leaves, tree_like
from all.optim.optimizers import is_traceable

__all__ = ["Captured", "Compiler", "has_undeclared_code"]

# A recording costs as much as a few dozen eager calls, so a function may need only so many.
FREE_RECORDINGS, CALLS_FOR_A_RECORDING = 5, 100
CALLS_FOR_A_SEALED_CHECK = 100

_log = logging.getLogger("all")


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

    The first call is recorded, with the Python state that it reads, and so is any call before which that state has
    changed. The graph is used while every recording has the same operations. Unlike inputs run eagerly.
    """

    def __init__(
        self, function: Callable[[Tree], Tree], compiler: Compiler, approximations: Sequence[Approximation] = ()
    ) -> None:
        self._function, self._compiler = function, compiler
        self._approximations = [each for each in approximations if each.optimizer]
        self._compiled: _Compiled | None = None
        self._calls = self._changes = 0
        self._names: list[str] = []  # of the inputs that were recorded

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def __call__(self, inputs: Tree) -> Tree:
        for approximation in self._approximations:
            approximation.prepare()
        outputs = self._call(inputs)
        for approximation in self._approximations:
            approximation.advance()
        return outputs

    def _call(self, inputs: Tree) -> Tree:
        compiled = self._compiled
        if compiled is None:
            return self._capture(inputs) if self._compiler.enabled else self._function(inputs)
        leaves = compiled.fitted(tree_leaves(inputs)) if _names(inputs) == self._names else None
        if leaves is None:
            return self._function(inputs)
        self._calls += 1
        if (self._calls % CALLS_FOR_A_SEALED_CHECK == 0 or not is_sealed()) and (change := compiled.reads.change()):
            self._changes += 1
            if self._changes > FREE_RECORDINGS + self._calls // CALLS_FOR_A_RECORDING:
                self._give_up(f"it reads {change}, which keeps changing; keep that in a tensor, and change it in place")
                return self._function(inputs)
            return self._capture(inputs, change)
        # A user's code may depend on something that cannot be watched, so it is checked again, ever more rarely.
        if compiled.reads.has_users_code and self._calls.bit_count() == 1:
            return self._capture(inputs)
        return compiled.run(leaves)

    def _capture(self, inputs: Tree, change: str = "something outside its tensors") -> Tree:
        """A recording is a real call. If a graph can do the same, it is undone, so that every call rounds alike."""
        leaves = [leaf.detach().contiguous() for leaf in tree_leaves(inputs)]
        if reason := self._refusal(leaves[0].device):
            self._give_up(reason)
            return self._function(inputs)
        recording = None
        try:
            from all.approximation.capture.recording import Recording

            recording, reads = Recording(leaves), Reads(self._function)
            with reads.watching():
                outputs = recording.run(self._function, tree_like(inputs, leaves))
            obstacles = reads.obstacles + recording.obstacles
            if written := reads.change():
                obstacles.append(f"it changes {written}, which a graph would not do again")
            if obstacles:
                self._give_up(obstacles[0])
                return outputs
            trace = recording.trace(outputs)
            digest = trace.digest(leaves)
            if self._compiled and digest != self._compiled.digest:
                self._give_up(f"what it computes has changed with {change}")
                return outputs
            steps = [(each, each.unsettled_steps) for each in self._approximations]
            graph = self._graph(trace, leaves)
            self._names = _names(inputs)
            self._compiled = _Compiled(graph, trace, digest, reads, leaves, outputs, steps)
        except Exception as error:  # if it is the function's own, the eager call raises it again
            self._give_up(_explain(error))
        if recording:
            recording.undo()
        for approximation in self._approximations:
            approximation.unsettled_steps = 0
        return self._compiled.run(leaves) if self._compiled else self._function(inputs)

    def _refusal(self, device: torch.device) -> str | None:
        for optimizer in (each.optimizer for each in self._approximations):
            if optimizer and not is_traceable(optimizer):
                return f"{type(optimizer).__name__} is not one of the optimizers in all.optim"
        return None if device.type in ("cpu", "cuda") else f"updates are not compiled on {device.type}"

    def _graph(self, trace: Trace, leaves: list[Tensor]) -> Graph:
        if self._compiled and _addresses(trace) == _addresses(self._compiled.trace):
            return self._compiled.graph
        # Copies, since the compiler would take inputs that happen to share memory to do so always.
        examples = [leaf.clone(memory_format=torch.contiguous_format) for leaf in leaves]
        return cuda_graph(trace, examples) if examples[0].is_cuda else inductor_graph(trace, examples)

    def _give_up(self, reason: str) -> None:
        self._compiled = None
        self._compiler.give_up(reason)


class _Compiled:
    """A graph, and what must be so for it to stand in for its function."""

    def __init__(
        self,
        graph: Graph,
        trace: Trace,
        digest: str,
        reads: Reads,
        inputs: list[Tensor],
        outputs: Tree,
        steps: list[tuple[Approximation, int]],
    ) -> None:
        self.graph, self.trace, self.digest, self.reads = graph, trace, digest, reads
        self._arrange, self._steps, self._signature = arranger(outputs), steps, _signature(inputs)
        guards = torch._C._dynamo.guards.TensorGuards
        self._is_like_inputs = guards(*inputs, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    def fitted(self, leaves: list[Tensor]) -> list[Tensor] | None:
        """The graph checks nothing itself, and would read past the end of a smaller input."""
        if len(leaves) == len(self._signature) and self._is_like_inputs(*leaves):
            return leaves
        return [leaf.contiguous() for leaf in leaves] if _signature(leaves) == self._signature else None

    def run(self, leaves: list[Tensor]) -> Tree:
        outputs = self._arrange(self.graph(leaves))
        for approximation, steps in self._steps:
            approximation.unsettled_steps += steps
        return outputs


def _names(inputs: Tree) -> list[str]:
    return list(inputs) if isinstance(inputs, dict) else []


def _signature(leaves: list[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(leaf.shape, leaf.dtype) for leaf in leaves]


def _addresses(trace: Trace) -> list[int]:
    own = {each.data_ptr() for each in trace.literals} | {each.data_ptr() for _, each in trace.draws}
    return [each.data_ptr() for each in trace.held if each.data_ptr() not in own]


def _explain(error: Exception) -> str:
    if "C++ compiler" in str(error):
        return "no working C++ compiler was found"
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:200]}"
