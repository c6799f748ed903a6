import copy

import pytest
import torch

from all.optim import SGD, Adam, LinearScheduler, Muon, RMSprop
from all.optim.optimizers import ConvMuon
from tests.helpers import close


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (Adam, torch.optim.Adam, {"eps": 1e-3}),
        (Adam, torch.optim.AdamW, {"weight_decay": 0.1, "betas": (0.0, 0.9)}),
        (RMSprop, torch.optim.RMSprop, {}),
        (SGD, torch.optim.SGD, {"momentum": 0.9}),
    ],
)
def test_optimizers_match_torch(ours, theirs, options):
    first = torch.nn.Linear(3, 2)
    second = copy.deepcopy(first)
    pairs = (
        (first, ours(first.parameters(), lr=0.01, **options)),
        (second, theirs(second.parameters(), lr=0.01, **options)),
    )
    for step in range(30):
        x = torch.randn(4, 3)
        for model, optimizer in pairs:
            optimizer.param_groups[0]["lr"] = 0.01 / (1 + step // 10)
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
    close(first.weight, second.weight.detach(), 1e-6)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (16, 4, 3, 3)])
def test_muon_matches_torch_on_matrices_and_adam_on_the_rest(shape):
    ours = [torch.zeros(each, requires_grad=True) for each in (shape, (2, 40), (40,))]
    matrix, *rest = theirs = [each.detach().flatten(int(each.ndim > 1)).clone().requires_grad_() for each in ours]
    optimizers = (
        Muon(ours, lr=0.01),
        torch.optim.Muon([matrix], 0.01, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(rest, 0.01),
    )
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape)
            other.grad = one.grad.reshape(other.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0].flatten(1) - matrix).norm() < 0.03 * matrix.norm()  # torch's works in bfloat16
    for one, other in zip(ours[1:], rest, strict=True):
        close(one, other.detach(), 1e-6)


def test_conv_muon_is_muon_at_twice_the_rate_on_filters_and_adam_on_dense_layers():
    ours, theirs = ([torch.zeros(each, requires_grad=True) for each in ((16, 4, 3, 3), (32, 40))] for _ in range(2))
    optimizers = ConvMuon(ours, lr=0.01), Muon(theirs[:1], lr=0.02), torch.optim.Adam(theirs[1:], 0.01)
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn(one.shape)
        for optimizer in optimizers:
            optimizer.step()
    for one, other in zip(ours, theirs, strict=True):
        close(one, other.detach(), 1e-6)


def test_reading_a_schedule_never_advances_it():
    schedule = LinearScheduler(1, 0, 10, 20)
    values = []
    for steps in (0, 10, 15, 15, 20, 99):
        schedule.seek(steps)
        assert float(schedule) == schedule.value == schedule.tensor
        values.append(schedule.value)
    assert values == [1, 1, 0.5, 0.5, 0, 0]
