"""Compiled graphs on disk, which load without importing the compiler.

An entry is a folder, named by all that went into it. It appears in one rename, so jobs can share the shelf.
"""

import builtins
import contextlib
import hashlib
import inspect
import json
import math
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from all.approximation.capture.kernels import cache_folder, kernel_in, loaded
from all.approximation.capture.products import Products, with_products
from all.approximation.capture.recording import Recording
from all.approximation.capture.scratch import keeping_scratch, runner
from all.approximation.capture.tracing import FILLS, Graph, Trace

MOST_ENTRIES = 400
_MANIFEST, _SOURCE = "graph.json", "graph.py"
_guards: Any = torch._C._dynamo.guards
# What inductor's Python code calls, under its names. A graph that needs anything else is not kept.
_SCOPE = {
    "torch": torch,
    "aten": torch.ops.aten,
    "math": math,
    "inf": math.inf,
    "nan": math.nan,
    "device": torch.device,
}
_SCOPE |= {"empty_strided_cpu": _guards._empty_strided_cpu, "reinterpret_tensor": _guards._reinterpret_tensor}
_SCOPE |= {"assert_size_stride": _guards.assert_size_stride, "assert_alignment": _guards.assert_alignment}
_LIBRARY = {name: getattr(torch, name) for name in ("mm", "addmm", "bmm", "baddbmm", "convolution")}


def shelved_graph(recording: Recording) -> Graph | None:
    folder = _entry(recording)
    if not folder.exists():
        return None
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest.pop("checksum") != _checksum(folder, manifest):
            raise ValueError("damaged")
        scope = {**_SCOPE, "extern_kernels": with_products(SimpleNamespace(**_LIBRARY))}
        scope |= {name: kernel_in(folder / f"{number}.so") for number, name in enumerate(manifest["kernels"])}
        source = (folder / _SOURCE).read_text("utf-8")
        if "mm(" in source and isinstance(scope["extern_kernels"], Products):
            loaded("products")
        exec(compile(source, folder / _SOURCE, "exec"), scope)
        held = [
            torch.zeros(each["shape"], dtype=getattr(torch, each["dtype"]))
            if isinstance(each, dict)
            else recording.tensor_at(each)
            for each in manifest["held"]
        ]
        draws = [(FILLS[fill], held[index]) for fill, index in manifest["draws"]]
        call = scope["Runner"](partitions=[]).call
    except Exception:  # whatever is wrong with it, compiling again puts it right
        shutil.rmtree(folder, ignore_errors=True)
        return None
    with contextlib.suppress(OSError):
        folder.touch()
    return runner(keeping_scratch(call, held), held, draws, manifest["returns_input"])


def shelve(recording: Recording, trace: Trace, call: Any) -> None:
    """`call` is inductor's. Where it cannot be kept, the next run compiles again."""
    if not inspect.ismethod(call) or call.__self__.partitions:  # type: ignore[attr-defined]
        return
    scope, used = call.__func__.__globals__, call.__func__.__code__.co_names
    kernels = [name for name in used if name.startswith("cpp_") and name in scope]
    unknown = {name for name in used if name in scope} - {*kernels, *_SCOPE, "extern_kernels", *vars(builtins)}
    source, order = inspect.getsource(call), {tensor.data_ptr(): index for index, tensor in enumerate(trace.held)}
    draws = [(fill.__name__, order[tensor.data_ptr()]) for fill, tensor in trace.draws]
    held: list[Any] = [recording.place_of(tensor) for tensor in trace.held]
    for _, index in draws:
        held[index] = {"shape": trace.held[index].shape, "dtype": str(trace.held[index].dtype).removeprefix("torch.")}
    if (
        unknown
        or None in held
        or any(part.partition("(")[0] not in _LIBRARY for part in source.split("extern_kernels.")[1:])
    ):
        return
    folder, manifest = (
        _entry(recording),
        {"kernels": kernels, "held": held, "draws": draws, "returns_input": trace.returns_input},
    )
    with contextlib.suppress(OSError, AttributeError):  # no room, another job was first, or a kernel with no file
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as name:
            draft = Path(name)
            (draft / _SOURCE).write_text(f"class Runner:\n    def __init__(self, partitions): ...\n{source}", "utf-8")
            for number, kernel in enumerate(kernels):
                shutil.copyfile(scope[kernel].__self__.__file__, draft / f"{number}.so")
            (draft / _MANIFEST).write_text(json.dumps({**manifest, "checksum": _checksum(draft, manifest)}))
            draft.rename(folder)
        for old in sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-MOST_ENTRIES]:
            shutil.rmtree(old, ignore_errors=True)


def _entry(recording: Recording) -> Path:
    return cache_folder(
        "graphs", recording.digest, torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    )


def _checksum(folder: Path, manifest: dict[str, Any]) -> str:
    files = [folder / _SOURCE, *(folder / f"{number}.so" for number in range(len(manifest["kernels"])))]
    return hashlib.sha256(b"".join([json.dumps(manifest).encode(), *map(Path.read_bytes, files)])).hexdigest()
