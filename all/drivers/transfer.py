import torch
from torch import Tensor

from all.core.tree import Tree, tree_map


class Transfer:
    """Carries tensors between main memory, where states and replay are, and the networks' `device`."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_needed, self._can_pin = device, device.type != "cpu", device.type == "cuda"

    def up(self, tensors: Tree) -> Tree:
        return tree_map(self._uploaded, tensors) if self._is_needed else tensors

    def down(self, tensors: Tree) -> Tree:
        return tree_map(Tensor.cpu, tensors) if self._is_needed else tensors

    def _uploaded(self, tensor: Tensor) -> Tensor:
        """From pinned memory, a copy does not wait for the work that is queued on the GPU."""
        if self._can_pin and tensor.is_cpu:
            return tensor.contiguous().pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)
