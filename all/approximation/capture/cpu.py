"""A trace as native code, which AOTInductor builds. It is kept on disk, and loads without importing the compiler."""

import gc
import hashlib
import inspect
import os
import platform
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from all.approximation.capture.replay import replayed_graph
from all.approximation.capture.trace import Graph, Trace
from all.core.random import forked_random

MOST_OPERATIONS = 3_000  # a longer trace, such as an LSTM's over a sequence, would take minutes to compile
MOST_KEPT = 200
_CHOSEN_CACHE = os.environ.get("TORCHINDUCTOR_CACHE_DIR")  # before inductor sets it for itself
_OPTIONS = {
    "fallback_random": True,  # draw from torch's own generator, as eager code does
    "size_asserts": False,
    "alignment_asserts": False,
    "compile_threads": 1,
    "cpp.vec_isa_ok": True,  # proving each instruction set would start a new Python, and import torch in it
    "cpp.use_decompose_tanh": True,
    "aot_inductor.package": True,
    "aot_inductor.enable_line_tables": False,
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
    with suppress(Exception), zipfile.ZipFile(kept) as package:  # whatever is wrong with it, building puts it right
        if package.testzip() is None:  # torch checks no sums
            with suppress(OSError):
                kept.touch()
            return _load(kept)
    # In a folder of its own, since inductor's cache does not tell one machine's code from another's.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, forked_random():
        built = _build(trace, examples, Path(folder))
        native = _load(built)
        with suppress(OSError):  # the next run then compiles again
            _keep(built, kept)
    return native


def _build(trace: Trace, examples: list[Tensor], folder: Path) -> Path:
    was_collecting = gc.isenabled()
    gc.disable()  # it would look through the compiler's many lasting objects again and again
    try:
        from torch._inductor import aot_compile
        from torch._inductor.cpp_builder import get_cpp_compiler
        from torch._inductor.package import package_aoti
        from torch.fx.experimental.proxy_tensor import make_fx

        from all.approximation.capture.rewrites import CPU_REWRITES

        get_cpp_compiler()  # if there is none, inductor would fail later, and log pages about it
        inputs = *examples, *trace.held
        with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch warns itself
            module = make_fx(trace.module(), CPU_REWRITES, tracing_mode="fake")(*inputs)
            files = aot_compile(module, inputs, options={**_OPTIONS, "aot_inductor.output_path": str(folder)})
        package_aoti(str(folder / "graph.pt2"), files)  # type: ignore[arg-type]
        return folder / "graph.pt2"
    finally:
        if was_collecting:
            gc.enable()


def _load(package: Path) -> Graph:
    return torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1).run


def _keep(built: Path, kept: Path) -> None:
    """It appears in one rename, so jobs can share the folder."""
    kept.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=kept.parent) as draft:
        Path(shutil.copy(built, draft)).replace(kept)
    for old in sorted(kept.parent.glob("*.pt2"), key=os.path.getmtime)[:-MOST_KEPT]:
        old.unlink()


def _package_path(*sources: str) -> Path:
    """Named by all that decides what the compiler makes, and where that can run."""
    settings = {name: value for name, value in os.environ.items() if name.startswith(("TORCHINDUCTOR_", "ATEN_CPU"))}
    settings.pop("TORCHINDUCTOR_CACHE_DIR", None)
    terms = (
        (sources, _OPTIONS),
        (torch.__version__, torch.version.git_version, torch.__file__, os.environ.get("CXX"), sorted(settings.items())),
        (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()),
        (platform.machine(), platform.libc_ver(), sorted(torch.cpu.get_capabilities().items())),
    )
    home = _CHOSEN_CACHE or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "all", "graphs", f"{hashlib.sha256(repr(terms).encode()).hexdigest()[:40]}.pt2")
