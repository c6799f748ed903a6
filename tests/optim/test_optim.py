import copy

import pytest
import torch

from all.optim import SGD, Adam, LinearScheduler, RMSprop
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


def test_reading_a_schedule_never_advances_it():
    schedule = LinearScheduler(1, 0, 10, 20)
    values = []
    for steps in (0, 10, 15, 15, 20, 99):
        schedule.seek(steps)
        assert float(schedule) == schedule.value == schedule.tensor
        values.append(schedule.value)
    assert values == [1, 1, 0.5, 0.5, 0, 0]
