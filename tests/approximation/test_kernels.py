from types import SimpleNamespace

import numpy as np
import pytest
import torch

from all.approximation.capture import kernels, products
from all.approximation.capture.cells import Cells
from all.approximation.capture.tracing import trace
from all.core.threads import torch_threads
from all.nn.cores import CellCore, whole_sequences

pytestmark = pytest.mark.skipif(not kernels.is_supported(), reason="the kernel is for x86")


@pytest.fixture(scope="module")
def library():
    return products.Products(SimpleNamespace(mm=torch.mm, addmm=torch.addmm))


def matrix(random, rows, columns, density=1.0):
    """Whole numbers, so that every order of summing gives the same. It is plain, turned, padded or repeated."""
    values = torch.tensor(random.integers(-4, 5, (rows, columns)) * (random.random((rows, columns)) < density)).float()
    padded = torch.full((rows + 2, 2 * columns + 3), torch.nan)
    forms = [values, values.T.contiguous().T, values[:1].expand(rows, -1), values[:, :1].expand(-1, columns)]
    forms += [padded[1:-1, 1 : columns + 1].copy_(values), padded.clone()[1:-1, : 2 * columns : 2].copy_(values)]
    return forms[random.integers(len(forms))]


def test_any_shape_layout_and_sparsity_gives_torchs_product(library):
    random = np.random.default_rng(0)
    for _ in range(400):
        rows, inner, columns = (int(random.choice([random.integers(1, 300), 2 ** random.integers(9)])) for _ in "mkn")
        left, right = matrix(random, rows, inner, random.choice([0, 0.2, 1])), matrix(random, inner, columns)
        bias, room = matrix(random, 1, columns)[0], torch.full((rows * columns + 32,), 7.0)
        out = room[16:-16].view(rows, columns)
        with torch_threads(int(random.integers(1, 4))):
            library.mm(left, right, out=out)
            assert out.equal(left @ right)
            library.addmm(bias, left, right, alpha=1, beta=1, out=out)
        assert out.equal(left @ right + bias)
        assert room[:16].eq(7).all() and room[-16:].eq(7).all()


def test_threads_change_no_bit_and_a_nan_is_not_skipped(library):
    left, right, outs = torch.randn(200, 130).relu(), torch.randn(130, 150), torch.empty(2, 200, 150)
    left[:90] += 1  # one thread's rows are dense, and the other's sparse
    left[199, 7] = torch.nan
    for threads, out in enumerate(outs, 1):
        with torch_threads(threads):
            library.mm(left, right, out=out)
    assert outs[0, :199].equal(outs[1, :199]) and outs[:, 199].isnan().all()


def core_results(core, inputs, state, starts):
    outputs, last = core(inputs, state, starts)
    loss = (outputs * torch.linspace(-1, 2, outputs.numel()).view_as(outputs)).sum() + sum(
        x.sin().sum() for x in last.values()
    )
    return [outputs, *last.values(), *torch.autograd.grad(loss, [inputs, *state.values(), *core.parameters()])]


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
@pytest.mark.parametrize(("norm", "width", "rows"), [(False, 5, 1), (False, 64, 9), (True, 19, 4)])
def test_a_whole_sequence_gives_the_loops_outputs_and_gradients(kind, norm, width, rows):
    core, inputs = CellCore(kind(3, width, 2), norm), torch.randn(7, rows, 3, requires_grad=True)
    for weight in core.norms.parameters():
        weight.data.normal_()
    state = {name: torch.randn_like(value, requires_grad=True) for name, value in core.initial(inputs).items()}
    starts = torch.rand(7, rows) < 0.2 if rows > 1 else None
    with whole_sequences(Cells.apply):
        quick = core_results(core, inputs, state, starts)
    torch.testing.assert_close(quick, core_results(core, inputs, state, starts), atol=2e-4, rtol=1e-4)


def test_a_recurrent_graph_does_not_grow_with_its_sequence():
    core = CellCore(torch.nn.LSTM(3, 4))

    def update(inputs):
        return list(torch.autograd.grad(core(inputs, core.initial(inputs))[0].sum(), list(core.parameters())))

    with whole_sequences(Cells.apply):
        short, long = (len(trace(update, [torch.ones(steps, 2, 3)]).module.graph.nodes) for steps in (4, 32))
    assert short == long
