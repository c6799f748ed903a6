"""The processes that `torchrun` starts to train one policy together."""

import atexit
import copy
import functools
import os
import socket
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from all.core.devices import GpuSlot, use_gpu_slot
from all.core.errors import RunError

PATIENCE = timedelta(days=1)  # the others wait while rank 0 evaluates; a rank that dies is noticed at once


class Ranks:
    """Every rank must make the same calls, in the same order."""

    def __init__(self) -> None:
        use_gpu_slot(GpuSlot(int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
        self._gpu_groups: dict[torch.device, Any] = {}
        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=PATIENCE)
            atexit.register(distributed.destroy_process_group)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def concatenate(self, rows: Tensor) -> Tensor:
        """Every rank's `rows`, which have one shape, in the order of the ranks."""
        parts = [torch.empty(rows.shape, dtype=rows.dtype) for _ in range(self.size)]
        self._call(distributed.all_gather, parts, rows.contiguous())
        return torch.cat(parts)

    def average(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        device, group = flat.device, self._gpu_group(flat.device) if flat.is_cuda else None
        flat = flat.cpu() if group is None else flat
        self._call(distributed.all_reduce, flat, distributed.ReduceOp.SUM, group)
        parts = (flat.to(device) / self.size).split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def gather(self, value: Any) -> list[Any]:
        """On rank 0, every rank's `value`."""
        values = [None] * self.size
        self._call(distributed.gather_object, _packed(value), None if self.rank else values)
        return values

    def scatter(self, values: Sequence[Any] | None = None) -> Any:
        """This rank's own of the `values` that rank 0 gives."""
        own = [None]
        self._call(distributed.scatter_object_list, own, _packed(values))
        return own[0]

    def _gpu_group(self, device: torch.device) -> Any:
        """NCCL's, if torch has it and each rank has a GPU to itself, as it demands. Without one, gloo does the work."""
        if device not in self._gpu_groups:
            own = (socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid))
            gpus: list[Any] = [None] * self.size
            self._call(distributed.all_gather_object, gpus, own if distributed.is_nccl_available() else None)
            is_possible = None not in gpus and len(set(gpus)) == self.size
            self._gpu_groups[device] = distributed.new_group(timeout=PATIENCE, backend="nccl") if is_possible else None
        return self._gpu_groups[device]

    def _call(self, collective: Callable[..., Any], *arguments: Any) -> None:
        try:
            collective(*arguments)
        except RuntimeError as error:
            raise RunError(f"rank {self.rank} has lost its connection to another rank") from error


def _packed(value: Any) -> Any:
    """With each tensor in main memory of its own. Pickle sends all that a view looks into: for a block, the ring."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=value.untyped_storage().nbytes() > value.nbytes)
    if isinstance(value, dict):
        packed = copy.copy(value)  # a module's state dict has attributes
        packed.update({key: _packed(item) for key, item in value.items()})
        return packed
    return type(value)(map(_packed, value)) if type(value) in (list, tuple) else value


@functools.cache
def torchrun_ranks() -> Ranks | None:
    return Ranks() if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ else None
