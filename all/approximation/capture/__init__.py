"""Turns a tensor-only function, such as a whole update, into one compiled graph.

Eager is the contract: where capture fails, the same function runs as it is. This is the only package that touches
torch's private names.
"""

import gc
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from all.approximation.approximation import Approximation
from all.approximation.capture.cells import Cells
from all.approximation.capture.cpu import inductor_graph
from all.approximation.capture.cuda import cuda_graph
from all.approximation.capture.kernels import is_supported
from all.approximation.capture.recording import Recording
from all.approximation.capture.shelf import shelved_graph
from all.approximation.capture.tracing import Graph, trace
from all.core.random import forked_random
from all.core.tree import Tree, arranger, tree_leaves, tree_like
from all.nn.cores import whole_sequences

_log = logging.getLogger("all")


class Compiler:
    """The switch that an agent's captured functions share, so that a failure is reported once."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.later_kernels: list[str] = []  # of our own, which can be built while an earlier graph is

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
        self._arrange: Any = None
        self._is_like_examples: Any = None

    @property
    def is_compiled(self) -> bool:
        return self._graph is not None

    def __call__(self, inputs: Tree) -> Tree:
        for approximation in self._approximations:
            approximation.prepare()
        if self._graph is None and self._compiler.enabled:
            self._capture(inputs)
        if self._graph is not None and (leaves := self._fitted(tree_leaves(inputs))):
            outputs = self._arrange(self._graph(leaves))
            for approximation, steps in zip(self._approximations, self._steps, strict=True):
                approximation.unsettled_steps += steps
        else:
            outputs = self._function(inputs)
        for approximation in self._approximations:
            approximation.advance()
        return outputs

    def _fitted(self, leaves: list[Tensor]) -> list[Tensor] | None:
        """The graph checks nothing itself, and would read past the end of a smaller input."""
        if len(leaves) == len(self._signature) and self._is_like_examples(*leaves):
            return leaves
        return [leaf.contiguous() for leaf in leaves] if _signature(leaves) == self._signature else None

    def _capture(self, inputs: Tree) -> None:
        def flat(*leaves: Tensor) -> list[Tensor]:
            for approximation in self._approximations:
                approximation.unsettled_steps = 0
            outputs = self._function(tree_like(inputs, leaves))
            self._arrange = arranger(outputs)
            return [output.detach() for output in tree_leaves(outputs)]

        # Copies, since the compiler would take inputs that happen to share memory to do so always.
        examples = [leaf.clone(memory_format=torch.contiguous_format) for leaf in tree_leaves(inputs)]
        try:
            with forked_random(), whole_sequences(Cells.apply if examples[0].is_cpu and is_supported() else None):
                recording = Recording(flat, examples) if examples[0].is_cpu else None
                graph = (recording and shelved_graph(recording)) or self._compile(flat, examples, recording)
            guards: Any = torch._C._dynamo.guards.TensorGuards
            self._is_like_examples = guards(*examples, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
            self._graph, self._signature = graph, _signature(examples)
        except Exception as error:
            self._compiler.give_up(_explain(error))
        finally:
            self._steps = [approximation.unsettled_steps for approximation in self._approximations]
            for approximation in self._approximations:
                approximation.unsettled_steps = 0

    def _compile(self, flat: Callable[..., list[Tensor]], examples: list[Tensor], recording: Recording | None) -> Graph:
        was_collecting = gc.isenabled()
        gc.disable()  # it would look through the compiler's many lasting objects again and again
        try:
            traced = trace(flat, examples)
            if examples[0].is_cuda:
                return cuda_graph(traced, examples)
            return inductor_graph(traced, examples, recording, self._compiler.later_kernels)
        finally:
            if was_collecting:
                gc.enable()


def _signature(leaves: list[Tensor]) -> list[Any]:
    return [(leaf.shape, leaf.dtype) for leaf in leaves]


def _explain(error: Exception) -> str:
    if "C++ compiler" in str(error):
        return "no working C++ compiler was found"
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:200]}"
