"""The processes that `torchrun` starts to train one policy together."""

import atexit
import functools
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from all.core.errors import RunError

PATIENCE = timedelta(days=1)  # the others wait while rank 0 evaluates; a rank that dies is noticed at once


class Ranks:
    """Every rank must make the same calls, in the same order."""

    def __init__(self) -> None:
        if not distributed.is_initialized():
            has_gpus = torch.cuda.is_available()
            if has_gpus:
                torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
            distributed.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo", timeout=PATIENCE)
            atexit.register(distributed.destroy_process_group)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def concatenate(self, rows: Tensor) -> Tensor:
        """Every rank's `rows`, which have one shape, in the order of the ranks."""
        parts = [torch.empty(rows.shape, dtype=rows.dtype) for _ in range(self.size)]
        self._call(distributed.all_gather, parts, rows.contiguous())
        return torch.cat(parts)

    def average(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        self._call(distributed.all_reduce, flat)
        parts = (flat / self.size).split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def gather(self, value: Any) -> list[Any]:
        """On rank 0, every rank's `value`."""
        values = [None] * self.size
        self._call(distributed.gather_object, value, None if self.rank else values)
        return values

    def scatter(self, values: Sequence[Any] | None = None) -> Any:
        """This rank's own of the `values` that rank 0 gives."""
        own = [None]
        self._call(distributed.scatter_object_list, own, values)
        return own[0]

    def _call(self, collective: Callable[..., Any], *arguments: Any) -> None:
        try:
            collective(*arguments)
        except RuntimeError as error:
            raise RunError(f"rank {self.rank} has lost touch with another rank") from error


@functools.cache
def torchrun_ranks() -> Ranks | None:
    return Ranks() if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ else None
