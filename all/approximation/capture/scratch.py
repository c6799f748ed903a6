"""Inductor's code allocates its buffers and makes its views anew on every call, which is a third of a small update."""

import ast
import inspect
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from types import MethodType
from typing import Any

from torch import Tensor

from all.approximation.capture.tracing import Graph

KEPT_SCRATCH_BYTES = 256 << 10  # larger buffers are better freed, so that later ones reuse their place in the cache
ALLOCATE, VIEW = "empty_strided_cpu", "reinterpret_tensor"


def runner(call: Graph, held: list[Tensor], draws: list[Any], returns_input: bool) -> Graph:
    """`call` with the tensors that it holds, of which `draws` are filled first."""

    def run(leaves: list[Tensor]) -> Sequence[Tensor]:
        for draw, tensor in draws:
            draw(tensor)
        outputs = call(leaves + held)
        # An output that is an input, or a view of one, would change under its reader.
        return [output.clone() for output in outputs] if returns_input else outputs

    return run


def keeping_scratch(call: Any, held: list[Tensor]) -> Graph:
    """`call`, which from its second time on uses those tensors again that hold neither an input nor an output.

    Another torch may write code that this cannot read. That code is then called as it is.
    """
    if not (isinstance(call, MethodType) and call.__func__.__globals__.keys() >= {ALLOCATE, VIEW}):
        return call
    later: Any = None

    def run(inputs: list[Tensor]) -> Sequence[Tensor]:
        nonlocal later
        if later:
            return later(inputs)
        made: dict[str, Tensor] = {}
        later = first = call
        with suppress(Exception):
            first = _rewritten(call, {}, made)
        outputs = first(inputs)  # never tried twice, since it changes the weights
        with suppress(Exception):
            later = _rewritten(call, _lasting(made, outputs, held), None)
        return outputs

    return run


def _lasting(made: dict[str, Tensor], outputs: Sequence[Tensor], held: list[Tensor]) -> dict[str, Tensor]:
    buffers = [tensor for name, tensor in made.items() if name.startswith(ALLOCATE)]
    small = {_place(each) for each in buffers if each.untyped_storage().nbytes() <= KEPT_SCRATCH_BYTES}
    places = (small - set(map(_place, outputs))) | set(map(_place, held))
    return {name: tensor for name, tensor in made.items() if _place(tensor) in places}


def _rewritten(call: MethodType, kept: dict[str, Tensor], made: dict[str, Tensor] | None) -> MethodType:
    """With each allocation and view, named by its place in the source, taken from `kept` or else noted in `made`."""
    if call.__func__.__closure__:
        raise NotImplementedError("its source alone does not give a function that has a closure")

    class Rewrite(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            self.generic_visit(node)
            if not (isinstance(node.func, ast.Name) and node.func.id in (ALLOCATE, VIEW)):
                return node
            name = f"{node.func.id}_{node.lineno}_{node.col_offset}"
            if name in kept:
                return ast.Name(name, ast.Load())
            return node if made is None else ast.Call(ast.Name("note", ast.Load()), [ast.Constant(name), node], [])

    tree = ast.fix_missing_locations(Rewrite().visit(ast.parse(textwrap.dedent(inspect.getsource(call)))))
    scope = {**call.__func__.__globals__, **kept, "note": None if made is None else made.setdefault}
    exec(compile(tree, "<captured graph>", "exec"), scope)
    return MethodType(scope[call.__name__], call.__self__)


def _place(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
