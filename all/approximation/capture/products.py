"""A compiled graph's matrix products, by a kernel that skips the zeros which a ReLU leaves."""

from typing import Any

import torch
from torch import Tensor

from all.approximation.capture import kernels

LARGEST_RIGHT = 512 * 512  # a larger matrix leaves the cache, and BLAS is faster
FEWEST_ROWS = 8  # packing the right matrix must pay


def with_products(library: Any) -> Any:
    return Products(library) if kernels.is_supported() and not isinstance(library, Products) else library


class Products:
    """Stands in for inductor's `extern_kernels`, and leaves to `others` what does not suit the kernel."""

    def __init__(self, others: Any) -> None:
        self._others = others

    def mm(self, left: Tensor, right: Tensor, *, out: Tensor) -> None:
        if not self._multiplied(left, right, None, out):
            self._others.mm(left, right, out=out)

    def addmm(self, bias: Tensor, left: Tensor, right: Tensor, *, alpha: float, beta: float, out: Tensor) -> None:
        is_plain = alpha == beta == 1 and bias.stride() == (1,) and bias.numel() > 1
        if not (is_plain and self._multiplied(left, right, bias, out)):
            self._others.addmm(bias, left, right, alpha=alpha, beta=beta, out=out)

    def _multiplied(self, left: Tensor, right: Tensor, bias: Tensor | None, out: Tensor) -> bool:
        (rows, inner), (_, columns) = left.shape, right.shape
        fits = rows >= FEWEST_ROWS and 0 < inner * columns <= LARGEST_RIGHT
        if not (fits and out.dtype is torch.float32 and out.is_contiguous()):
            return False
        bias, has_bias = (out, 0) if bias is None else (bias, 1)
        kernels.loaded("products")(
            left, right, bias, out, has_bias, rows, inner, columns, *left.stride(), *right.stride()
        )
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._others, name)
