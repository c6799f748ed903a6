import pytest
import torch

from all.approximation.capture.rewrites import CPU_REWRITES, aten


@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0)])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(32, 4, 16), (16, 32, 4), (32, 16, 2), (1, 4, 16)])
def test_small_products(rows, inner, columns, transposed):
    shapes = (rows, inner), (inner, columns)
    left, right = (
        torch.randn(b, a).T if t else torch.randn(a, b) for (a, b), t in zip(shapes, transposed, strict=True)
    )
    bias = torch.randn(columns)
    torch.testing.assert_close(CPU_REWRITES[aten.addmm.default](bias, left, right), left @ right + bias)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding", "rewritten"),
    [(10, 4, 2, 0, True), (12, 8, 4, 0, True), (9, 4, 2, 0, False), (10, 3, 2, 0, False), (10, 4, 2, 1, False)],
)
def test_the_gradients_of_a_strided_convolution(size, kernel, stride, padding, rewritten):
    images, weight = torch.randn(2, 3, size, size + stride), torch.randn(5, 3, kernel, kernel)
    gradient = torch.randn_like(torch.conv2d(images, weight, None, stride, padding))
    arguments = gradient, images, weight, [5], [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1, [True] * 3
    ours = CPU_REWRITES[aten.convolution_backward.default](*arguments)
    assert (ours is not NotImplemented) == rewritten
    if rewritten:
        torch.testing.assert_close(ours, aten.convolution_backward(*arguments), atol=1e-4, rtol=0)
