"""Other ways to compute the same operations, which are faster on a CPU. `NotImplemented` keeps the original."""

from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

# A call to BLAS costs more than a product of up to this many multiplications does as a loop inside a fused kernel.
SMALL_PRODUCT, SMALL_THIN_PRODUCT = 1 << 16, 1 << 18  # BLAS is slow on a side that is shorter than `UNROLLED`
NARROW = 256  # a thin product with no wider a second side is faster as a loop, however long its third
UNROLLED = 8  # inductor writes out shorter sums, and vectorizes along the result's rows instead
WIDE_SIDE, WIDE_MATRIX = 512, 1 << 20  # as in the layer after the Nature network's convolutions
LARGE_PRODUCT, SHORTEST_SIDE = 1 << 21, 32  # from which oneDNN repays the 15 µs of calling it

# As an operation of our own, since inductor accepts torch's only with weights that it has packed itself.
_library = torch.library.Library("all_rl", "FRAGMENT")
_library.define("onednn_mm(Tensor left, Tensor right, Tensor? bias) -> Tensor")
_library.impl("onednn_mm", lambda left, right, bias: left.new_empty(len(left), right.shape[1]), "Meta")
_library.impl(
    "onednn_mm",
    lambda left, right, bias: torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], ""),
    "CPU",
)


def suits_onednn(left: Tensor, right: Tensor) -> bool:
    """MKL leaves AVX-512 unused on AMD's CPUs. That slows wide products, and halves the speed of all large ones from
    Zen 5 on, whose units are 512 bits wide, and which is known by its VP2INTERSECT."""
    cpu, (shortest, middle, longest) = torch.cpu.get_capabilities(), sorted([*left.shape, right.shape[1]])
    if not (cpu.get("avx512_f") and "AMD" in cpu.get("cpu_name", "") and torch.backends.mkldnn.is_available()):
        return False
    is_wide = middle >= WIDE_SIDE and middle * longest >= WIDE_MATRIX
    is_large = shortest >= SHORTEST_SIDE and shortest * middle * longest >= LARGE_PRODUCT
    is_faster = is_wide or (is_large and bool(cpu.get("avx512_vp2intersect")))
    return is_faster and left.dtype == torch.float32 and 0 not in right.stride()


def _onednn_mm(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.all_rl.onednn_mm(left.contiguous(), right, bias)  # inductor transposes it faster


def _mm(left: Tensor, right: Tensor) -> Tensor:
    return _onednn_mm(left, right) if suits_onednn(left, right) else _small_mm(left, right)


def _addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    if scales:
        return NotImplemented
    if bias.shape == right.shape[1:] and bias.is_contiguous() and suits_onednn(left, right):
        return _onednn_mm(left, right, bias)
    product = _small_mm(left, right)
    return (left @ right if product is NotImplemented else product) + bias  # the next kernel adds it on its way


def _small_mm(left: Tensor, right: Tensor) -> Tensor:
    from torch._inductor.inductor_prims import force_stride_order

    (rows, inner), columns = left.shape, right.shape[1]
    (shortest, middle, _), size = sorted([rows, inner, columns]), rows * inner * columns
    if size > SMALL_PRODUCT and not (shortest < UNROLLED and (size <= SMALL_THIN_PRODUCT or middle <= NARROW)):
        return NotImplemented
    if inner < UNROLLED <= min(rows, columns) and not right.is_contiguous():
        right = force_stride_order(right.contiguous(), (columns, 1))  # or the whole layer would be scalar code
    elif columns < UNROLLED <= rows and left.stride(0) == 1:
        product = (right.unsqueeze(2) * left.T.unsqueeze(1)).sum(0)  # a first layer's gradient, along its long side
        return force_stride_order(product, (rows, 1)).T.contiguous()
    return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)


def _unstrided_backward(gradient: Tensor, images: Tensor, weight: Tensor, bias: Any, strides: Any, *rest: Any) -> Any:
    """A strided convolution is one of stride 1 over blocks of pixels, whose input gradient is twice as fast."""
    (padding, dilation, transposed, _, groups, wanted), step = rest, strides[0]
    sides = (*images.shape[2:], *weight.shape[2:])
    is_plain = len(sides) == 4 and not any(padding) and set(dilation) == {1} and groups == 1 and not transposed
    if not (is_plain and wanted[0] and set(strides) == {step} != {1} and not any(side % step for side in sides)):
        return NotImplemented

    def blocks(x: Tensor) -> Tensor:
        split = x.unflatten(3, (-1, step)).unflatten(2, (-1, step))
        return split.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)

    backward, (rows, channels, height, width) = aten.convolution_backward.default, images.shape
    like = torch.empty(
        (rows, channels * step**2, height // step, width // step), dtype=images.dtype, memory_format=torch.channels_last
    )
    of_blocks = backward(gradient, like, blocks(weight), None, [1, 1], *rest[:-1], [True, False, False])[0]
    split = of_blocks.unflatten(1, (step, step, channels)).permute(0, 4, 1, 5, 2, 3)
    of_images = split.reshape(rows, height, width, channels).permute(0, 3, 1, 2)
    return of_images, *backward(gradient, images, weight, bias, strides, *rest[:-1], [False, *wanted[1:]])[1:]


CPU_REWRITES: Any = {
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten.convolution_backward.default: _unstrided_backward,
}
