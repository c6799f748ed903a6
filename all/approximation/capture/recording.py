"""A digest of what a function computes, from running it once and undoing that. It needs no compiler.

Source files are never consulted. Whatever edit or setting changes an operation, a shape or a number changes the digest.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Place = tuple[int, int, list[int], list[int], str]  # a storage's number, then the offset, shape, strides and type


class Recording(TorchDispatchMode):
    """Storages are numbered in the order in which the function meets them, which is the same in every process."""

    def __init__(self, function: Callable[..., list[Tensor]], examples: list[Tensor]) -> None:
        super().__init__()
        self._digest = hashlib.sha256()
        self._numbers: dict[int, int] = {}
        self._storages: list[Any] = []  # kept alive, so that no address comes twice
        self._originals: dict[int, Any] = {}  # the contents of those that the function did not make
        self._literals: list[Tensor] = []
        self._note(examples, is_made=True)
        given = [example.clone() for example in examples]
        try:
            with self:
                outputs = function(*examples)
            self._note(outputs, is_made=False)
        finally:
            for number, original in self._originals.items():
                self._storages[number].copy_(original)
            for example, original in zip(examples, given, strict=True):
                example.detach().copy_(original)
        self._storages = [each if number in self._originals else None for number, each in enumerate(self._storages)]
        self._originals = {}

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    def place_of(self, tensor: Tensor) -> Place | None:
        """Where a later recording of the same digest has this tensor that the function closed over, or wrote out."""
        number = self._numbers.get(tensor.untyped_storage().data_ptr())
        if number is not None and self._storages[number] is not None:
            return self._place(tensor)
        layout = tensor.dtype, tensor.stride()
        twins = (each for each in self._literals if (each.dtype, each.stride()) == layout and each.equal(tensor))
        return next(map(self._place, twins), None)

    def tensor_at(self, place: Place) -> Tensor:
        number, offset, shape, strides, dtype = place
        return torch.empty(0, dtype=getattr(torch, dtype)).set_(self._storages[number], offset, shape, strides)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import it

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._note((operation, args, sorted((kwargs or {}).items())), is_made=False)
        if operation is torch.ops.aten.lift_fresh.default:  # as torch.tensor([1, 2]) gives
            self._literals.append(args[0])
            self._note(args[0].tolist(), is_made=False)
        result = operation(*args, **(kwargs or {}))
        self._note(result, is_made=True)
        return result

    def _note(self, value: Any, is_made: bool) -> None:
        if isinstance(value, (list, tuple)):
            self._digest.update(f"{len(value)}:".encode())
            for item in value:
                self._note(item, is_made)
            return
        if isinstance(value, Tensor):
            storage = value.untyped_storage()
            if storage.data_ptr() not in self._numbers:
                self._numbers[storage.data_ptr()] = number = len(self._storages)
                self._storages.append(storage)
                if not is_made:
                    self._originals[number] = storage.clone()
            value = self._place(value)
        self._digest.update(f"{value!r};".encode())

    def _place(self, tensor: Tensor) -> Place:
        number, dtype = self._numbers[tensor.untyped_storage().data_ptr()], str(tensor.dtype).removeprefix("torch.")
        return number, int(tensor.storage_offset()), list(tensor.shape), list(tensor.stride()), dtype
