"""A trace as native code, which inductor builds. It is kept on disk, and loads without importing the compiler."""

import gc
import hashlib
import inspect
import os
import platform
import shutil
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from safetensors import torch as safetensors
from torch import Tensor, fx

from all.approximation.capture.replay import replayed_graph
from all.approximation.capture.trace import Graph, Trace
from all.core.random import forked_random

MOST_OPERATIONS = 3_000  # a longer trace, such as an LSTM's over a sequence, would take minutes to compile
MOST_KEPT = 200
LONGEST_WAIT = 120  # seconds, for a job that is building the same graph
_CHOSEN_CACHE = os.environ.get("TORCHINDUCTOR_CACHE_DIR")  # before inductor sets it for itself
_ENTRY = "inductor_entry_cpp"
_OPTIONS = {
    "fallback_random": True,  # draw from torch's own generator, as eager code does
    "size_asserts": False,
    "alignment_asserts": False,
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,  # proving each instruction set would start a new Python, and import torch in it
    "cpp.use_decompose_tanh": True,
    "cpp_wrapper": True,  # no Python between the kernels
    "pattern_matcher": False,  # setting its patterns up takes a second, and none of them serves these graphs
    "fx_graph_cache": False,
}


def inductor_graph(trace: Trace, examples: list[Tensor]) -> Graph:
    if len(trace.graph.nodes) > MOST_OPERATIONS:
        return replayed_graph(trace)
    native = _kept_or_built(trace, examples)

    def run(inputs: list[Tensor]) -> Sequence[Tensor]:
        trace.draw()
        return native(inputs + trace.held)

    return run


def _kept_or_built(trace: Trace, examples: list[Tensor]) -> Graph:
    from all.approximation.capture import rewrites  # a kept graph may call its operations too

    kept = _package_path(trace.digest(examples), inspect.getsource(rewrites))
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # of jobs that start together, one builds and the others wait
            kept.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            stack.enter_context(FileLock(kept.with_suffix(".lock"), timeout=LONGEST_WAIT))
        with suppress(Exception):  # whatever is wrong with it, building puts it right
            native = _load(kept)
            with suppress(OSError):
                kept.touch()
            return native
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        with forked_random():
            built = _build(trace, examples, Path(folder))
        with suppress(OSError):  # the next run then compiles again
            _keep(built, kept)
        return _load(built)


def _build(trace: Trace, examples: list[Tensor], folder: Path) -> Path:
    """A package of the native module, and the constants that it takes after its inputs."""
    was_collecting = gc.isenabled()
    gc.disable()  # it would look through the compiler's many lasting objects again and again
    try:
        constants = _compile(trace, [*examples, *trace.held], folder)
    finally:
        if was_collecting:
            gc.enable()
    (library,) = (each for each in folder.rglob("*.main.*") if each.suffix in (".so", ".pyd"))
    with zipfile.ZipFile(folder / "graph.zip", "w") as package:
        package.write(library, library.name)
        package.writestr("constants", safetensors.save({f"{n:04}": each for n, each in enumerate(constants)}))
    return folder / "graph.zip"


def _compile(trace: Trace, inputs: list[Tensor], folder: Path) -> list[Tensor]:
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.utils import fresh_cache
    from torch.fx.experimental.proxy_tensor import make_fx

    from all.approximation.capture.rewrites import CPU_REWRITES

    constants: list[Tensor] = []

    def compile_whole(module: fx.GraphModule, *arguments: Any, **options: Any) -> Any:
        """The module is called without the Python that torch puts round it, so that must have nothing to do."""
        if _ends(module.graph) != _ends(trace.graph):
            raise NotImplementedError("it changes a tensor in a way that the compiler leaves to Python")
        compiled: Any = compile_fx_inner(module, *arguments, **options)
        constants.extend(compiled.constants.values())
        return compiled

    get_cpp_compiler()  # if there is none, inductor would fail later, and log pages about it
    with (
        fresh_cache(dir=str(folder), delete=False),  # inductor's own does not tell one machine's code from another's
        torch.no_grad(),
        warnings.catch_warnings(action="ignore", category=FutureWarning),  # torch warns itself
    ):
        compile_fx(make_fx(trace.module(), CPU_REWRITES, tracing_mode="fake")(*inputs), inputs, compile_whole, _OPTIONS)
    return constants


def _ends(graph: fx.Graph) -> tuple[int, int]:
    return len(graph.find_nodes(op="placeholder")), len(graph.output_node().args[0])  # type: ignore[arg-type]


def _load(path: Path) -> Graph:
    """Reading the package checks its sums."""
    with zipfile.ZipFile(path) as package, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        constants = [each for _, each in sorted(safetensors.load(package.read("constants")).items())]
        library = package.extract(package.namelist()[0], folder)
        reader = torch._C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr  # type: ignore[attr-defined]
        os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(reader)  # the module looks for it there
        spec = ModuleSpec(_ENTRY, ExtensionFileLoader(_ENTRY, library), origin=library)
        entry = getattr(module_from_spec(spec), _ENTRY)
    handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors
    tensors = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs
    return lambda inputs: tensors(entry(handles(inputs + constants)))


def _keep(built: Path, kept: Path) -> None:
    """It appears in one rename, so jobs can share the folder."""
    with tempfile.TemporaryDirectory(dir=kept.parent) as draft:
        Path(shutil.copy(built, draft)).replace(kept)
    for old in sorted(kept.parent.glob("*.zip"), key=os.path.getmtime)[:-MOST_KEPT]:
        old.unlink()
        old.with_suffix(".lock").unlink(missing_ok=True)


def _package_path(*sources: str) -> Path:
    """Named by all that decides what the compiler makes, and where that can run."""
    settings = {name: value for name, value in os.environ.items() if name.startswith(("TORCHINDUCTOR_", "ATEN_CPU"))}
    settings.pop("TORCHINDUCTOR_CACHE_DIR", None)
    terms = (
        (sources, _OPTIONS),
        (torch.__version__, torch.version.git_version, torch.__file__, os.environ.get("CXX"), sorted(settings.items())),
        (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()),
        (sys.version, platform.machine(), platform.libc_ver(), sorted(torch.cpu.get_capabilities().items())),
    )
    home = _CHOSEN_CACHE or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "all", "graphs", f"{hashlib.sha256(repr(terms).encode()).hexdigest()[:40]}.zip")
