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


def test_a_long_thin_product_is_a_loop_only_if_it_is_narrow():
    left, right = (torch.randint(-9, 9, shape).float() for shape in ((1_024, 257), (257, 2)))
    assert CPU_REWRITES[aten.mm.default](left, right) is NotImplemented
    assert torch.equal(CPU_REWRITES[aten.mm.default](left[:, 1:], right[1:]), left[:, 1:] @ right[1:])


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


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("sides", [(3, 2048, 512), (1, 512, 2048), (512, 3, 2048)])
@pytest.mark.parametrize("transposed", ["", "left", "right"])
def test_wide_products_go_to_onednn_on_amd_alone(sides, transposed, monkeypatch):
    rows, inner, columns = sides
    left = torch.randn(inner, rows).T if transposed == "left" else torch.randn(rows, inner)
    right = torch.randn(columns, inner).T if transposed == "right" else torch.randn(inner, columns + 1)[:, 1:]
    bias, exact, cpu = torch.randn(columns), (left.double() @ right.double()).float(), {"avx512_f": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    assert CPU_REWRITES[aten.mm.default](left, right) is NotImplemented
    cpu["cpu_name"] = "AMD EPYC"
    torch.testing.assert_close(CPU_REWRITES[aten.mm.default](left, right), exact, atol=1e-3, rtol=0)
    torch.testing.assert_close(CPU_REWRITES[aten.addmm.default](bias, left, right), exact + bias, atol=1e-3, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_large_products_go_to_onednn_where_its_units_are_wide(monkeypatch):
    left, right, cpu = torch.randn(256, 128).T, torch.randn(256, 101), {"avx512_f": True, "cpu_name": "AMD EPYC"}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    assert CPU_REWRITES[aten.mm.default](left, right) is NotImplemented
    cpu["avx512_vp2intersect"] = True
    exact = (left.double() @ right.double()).float()
    torch.testing.assert_close(CPU_REWRITES[aten.mm.default](left, right), exact, atol=1e-3, rtol=0)
    assert CPU_REWRITES[aten.mm.default](left[:32], right) is NotImplemented
