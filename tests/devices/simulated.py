"""An accelerator made of torch's `meta` device, which is as strict as a GPU, and whose tensors do have values.

Each meta storage has a twin in main memory, on which the operations really run.
"""

import sys
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from all.approximation.capture import Captured
from all.core import devices

aten, META = torch.ops.aten, torch.device("meta")
CROSSING = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class DeviceFault(BaseException):
    """No `except Exception` may swallow it."""


class Accelerator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.in_graph, self.graphs, self.operations = False, 0, 0
        self.most_bytes = 0  # in one tensor of bytes

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = _tensors([*args, *kwargs.values()])
        target = kwargs.get("device")
        if target != META and not any(tensor.is_meta for tensor in tensors):
            if self.in_graph and not operation.is_view:
                raise DeviceFault(f"a graph would freeze the result of {operation} in main memory")
            return operation(*args, **kwargs)
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        self._check(operation, tensors, target)
        self.operations += 1
        self.most_bytes = max([self.most_bytes, *(x.nbytes for x in tensors if x.is_meta and x.dtype == torch.uint8)])
        options = {name: _mapped(_twin, value) for name, value in kwargs.items()}
        result = operation(*_mapped(_twin, args), **(options | {"device": torch.device("cpu")} if target else options))
        returns = operation._schema.returns
        if returns and returns[0].alias_info:
            return kwargs.get("out", args[0])
        return result if target not in (None, META) else _mapped(_on_device, result)

    def _check(self, operation, tensors, target):
        kind, hosted = operation.overloadpacket, [tensor for tensor in tensors if not tensor.is_meta]
        is_gather = kind is aten.index and all(index.dtype != torch.bool for index in tensors[1:])
        is_masking = kind in INDEXING and any(index.dtype == torch.bool for index in tensors[1:-1])
        waits = is_masking or (not is_gather and WAITING.intersection(operation.tags))
        if self.in_graph and (hosted or target not in (None, META) or waits):
            raise DeviceFault(f"{operation} synchronizes with main memory inside a graph")
        may_mix = kind in CROSSING or (kind in INDEXING and tensors[0].is_meta) or target
        if not may_mix and any(tensor.ndim for tensor in hosted):
            raise DeviceFault(f"{operation} mixes devices")

    @contextmanager
    def graph(self, is_inside=True):
        before, self.in_graph = self.in_graph, is_inside
        try:
            yield
        finally:
            self.in_graph = before


@contextmanager
def simulated(monkeypatch):
    """Inside, `device="meta"` is accepted, and whatever would be captured runs under a graph's rules."""
    accelerator, counts, data_ptr = Accelerator(), devices.device_counts(), Tensor.data_ptr

    def capture(captured, inputs):
        def inside(inputs, function=captured._function):
            accelerator.graphs += 1
            with accelerator.graph():
                return function(inputs)

        captured._function = captured._capture = inside
        return inside(inputs)

    def with_values(create):
        """On `meta`, torch drops the data. In a graph, these are constants, which tracing lifts out."""

        def created(data, *args, device=None, **options):
            if isinstance(data, Tensor) or device is None or torch.device(device) != META:
                return create(data, *args, device=device, **options)
            with accelerator.graph(False):
                wants_gradient = options.pop("requires_grad", False)
                return create(data, *args, **options).to(META).requires_grad_(wants_gradient)

        return created

    def address(tensor):
        with _disable_current_modes():
            return data_ptr(_twin(tensor))

    with monkeypatch.context() as patch:
        patch.setattr(devices, "device_counts", lambda: counts | {"meta": 1})
        for name, module in list(sys.modules.items()):
            if name.startswith("all.") and module is not devices and hasattr(module, "gpu_memory"):
                patch.setattr(module, "gpu_memory", lambda device: (device == META) << 30)
        patch.setattr(Captured, "_capture", capture)
        patch.setattr(Tensor, "data_ptr", address)
        patch.setattr(Tensor, "new_tensor", lambda self, data: torch.tensor(data, dtype=self.dtype, device=self.device))
        for name in ("tensor", "as_tensor"):
            patch.setattr(torch, name, with_values(getattr(torch, name)))
        with accelerator:
            yield accelerator


def _twin(tensor):
    if not tensor.is_meta:
        return tensor
    storage = tensor.untyped_storage().twin
    return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_device(twin):
    if twin.dtype == torch.float64:
        raise DeviceFault("float64, which MPS lacks and most GPUs are slow at")
    storage = torch.UntypedStorage(twin.untyped_storage().nbytes(), device=META)
    storage.twin = twin.untyped_storage()
    empty = torch.empty(0, dtype=twin.dtype, device=META)
    return empty.set_(storage, twin.storage_offset(), twin.shape, twin.stride())


def _mapped(function, value):
    if isinstance(value, (list, tuple)):
        return type(value)([_mapped(function, item) for item in value])
    return function(value) if isinstance(value, Tensor) else value


def _tensors(values):
    found = []
    _mapped(found.append, values)
    return found
