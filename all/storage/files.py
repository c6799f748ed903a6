"""Atomic writes and checked reads of JSON and safetensors files. Nothing is pickled."""

import functools
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from all.core import InputError
from all.core.replacing import replace_file

FORMAT_VERSION = 3
PARTIAL = ".partial"
FACTS = "__facts__"  # a tree's key for JSON metadata, which `read_tree` returns only `with_facts`


class Damaged(InputError):
    """A file is missing, or does not hold what was written."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Reports an `OSError` as a bad output path."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None


def write_atomically(path: Path, *pieces: bytes | memoryview, backup: Path | None = None) -> None:
    """The file that it replaces becomes `backup`."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if backup and path.exists():
            replace_file(path, backup)
        replace_file(partial, path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Makes the names in it survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    return content


def require_known_format(path: Path, version: Any) -> None:
    if not isinstance(version, int):
        raise Damaged(f"{path} is damaged: it has no format version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}; upgrade all-rl"
        )


def write_tree(path: Path, tree: Any, backup: Path | None = None) -> None:
    """Tensors and plain values, nested in any way, as one safetensors file. The nesting is JSON in its metadata."""
    tensors: dict[str, Tensor] = {}
    names: dict[Any, str] = {}

    def pack(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            # Parts are reachable by several routes; each tensor is written once.
            identity = value.data_ptr(), value.device, value.shape, value.stride(), value.dtype
            if identity not in names:
                names[identity] = name if name not in tensors else f"{name}#{len(tensors)}"
                tensors[names[identity]] = value.detach().cpu().contiguous()
            return {"tensor": names[identity]}
        if isinstance(value, dict):
            return {"dict": [[pack(key, name), pack(item, f"{name}/{key}".lstrip("/"))] for key, item in value.items()]}
        if isinstance(value, (list, tuple)):
            items = [pack(item, f"{name}/{index}") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        return value

    facts = {FACTS: json.dumps(tree[FACTS])} if isinstance(tree, dict) and FACTS in tree else {}
    layout = json.dumps(pack({key: item for key, item in tree.items() if key != FACTS} if facts else tree, ""))
    crc32 = _checksum(layout + facts.get(FACTS, ""), tensors)
    # One key, because safetensors writes several in a random order, and equal weights should give equal files.
    header = json.dumps({"format_version": FORMAT_VERSION, "crc32": crc32, "layout": layout, **facts})
    pieces = _as_safetensors(tensors, {"all": header})
    tensors.clear()  # `pack` is in a cycle, and would keep them until a rare full collection
    write_atomically(path, *pieces, backup=backup)


def _as_safetensors(tensors: dict[str, Tensor], metadata: dict[str, str]) -> list[bytes | memoryview]:
    """The file's pieces, which share the tensors' memory. The library's own writer would make two copies of it."""
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))  # each then starts aligned
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": _type_name(tensor.dtype), "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return [len(header).to_bytes(8, "little"), header, *(_bytes_of(tensors[name]) for name in names)]


@functools.cache
def _type_name(dtype: torch.dtype) -> str:
    return json.loads(safetensors.torch.save({"one": torch.empty(0, dtype=dtype)})[8:])["one"]["dtype"]


def _bytes_of(tensor: Tensor) -> memoryview:
    # Strided anew, since torch counts a single value as contiguous whatever its stride.
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data


def read_tree(path: Path, with_facts: bool = False) -> Any:
    if not path.is_file():
        raise Damaged(f"{path} is missing")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["all"])
            require_known_format(path, header["format_version"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(header["layout"] + header.get(FACTS, ""), tensors) != header["crc32"]:
            raise ValueError("its checksum does not match")
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return tensors[value["tensor"]]
        return tuple(unpack(value["tuple"])) if "tuple" in value else dict(unpack(value["dict"]))

    tree = unpack(json.loads(header["layout"]))
    tensors.clear()  # `unpack` is in a cycle, and would keep the file mapped, which Windows cannot replace
    return {**tree, FACTS: json.loads(header[FACTS])} if with_facts and FACTS in header else tree


def _checksum(layout: str, tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(layout.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(_bytes_of(tensors[name]), checksum)
    return checksum
