"""Our own C++ kernels. Inductor's toolchain builds each once, and later processes load it from the shelf."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_CHOSEN_CACHE = os.environ.get("TORCHINDUCTOR_CACHE_DIR")  # before inductor sets it for itself
_ARGUMENTS = {
    "products": [*["const float*"] * 3, "float*", *["int64_t"] * 8],
    "cells": [*["float*"] * 7, *["const float*"] * 5, *["int64_t"] * 6],
}


def is_supported() -> bool:
    return sys.platform != "win32" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@functools.cache
def loaded(name: str) -> Any:
    return started(name)()


@functools.cache
def started(name: str) -> Callable[[], Any]:
    """Any compiling goes on in the background. The function that this gives waits for the kernel."""
    folder = cache_folder("kernels", name)
    for file in folder.glob("*.so"):
        if file.stem == _checksum(file):
            return functools.partial(kernel_in, file)
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    AsyncCompile.pool.cache_clear()  # a forked process inherits the pool without its threads, and would wait for ever
    source = "".join(Path(__file__).with_name(f"{each}.cpp").read_text("utf-8") for each in ("multiply", name))
    with config.patch({"cpp.vec_isa_ok": True, "compile_threads": 2}):
        built = CppPythonBindingsCodeCache.load_pybinding_async(_ARGUMENTS[name], source, submit_fn=AsyncCompile.submit)
    return lambda: _kept(built(), folder)


def cache_folder(shelf: str, *terms: Any) -> Path:
    """Named by `terms`, and by all else that decides what the compiler makes."""
    settings = sorted(pair for pair in os.environ.items() if pair[0].startswith(("TORCHINDUCTOR_", "CXX", "ATEN_CPU")))
    settings = [pair for pair in settings if pair[0] != "TORCHINDUCTOR_CACHE_DIR"]
    home = _CHOSEN_CACHE or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "all", shelf, hashlib.sha256(repr((terms, _toolchain(), settings)).encode()).hexdigest()[:40])


def kernel_in(file: Path) -> Any:
    guards: Any = torch._C._dynamo.guards
    os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(guards._torchinductor_pyobject_tensor_data_ptr)
    spec: Any = importlib.util.spec_from_file_location(f"{file.parent.name}_{file.stem}.kernel", file)
    return importlib.util.module_from_spec(spec).kernel


def _kept(kernel: Any, folder: Path) -> Any:
    with contextlib.suppress(OSError):  # the next process then compiles again
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            copy = Path(shutil.copy(kernel.__self__.__file__, draft))
            copy.replace(folder / f"{_checksum(copy)}.so")
    return kernel


def _checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def _toolchain() -> Any:
    ours = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.*"))]
    versions = torch.__version__, torch.version.git_version, torch.__file__, sys.version
    return ours, versions, sorted(torch.cpu.get_capabilities().items())
