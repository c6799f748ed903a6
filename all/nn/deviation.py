"""The last layer of a Gaussian policy, with its learned standard deviations."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class GaussianOutputs(nn.Module):
    """Puts learned log-variances, which do not depend on the state, behind the means of a Gaussian policy.

    The last outputs of the layer before are the means, in units of half the action range. `shared` numbers the
    deviation that each action has, where the items of a set share theirs.
    """

    half_width: Tensor
    shared: Tensor | None

    def __init__(self, half_width: Tensor, deviation: float, shared: Sequence[int] = ()) -> None:
        super().__init__()
        self.register_buffer("half_width", half_width, persistent=False)
        self.register_buffer("shared", torch.tensor(shared) if shared else None, persistent=False)
        self.log_deviation = nn.Parameter(torch.full((len({*shared}) or len(half_width),), math.log(deviation)))

    def forward(self, x: Tensor) -> Tensor:
        logits, means = x.split([x.shape[-1] - len(self.half_width), len(self.half_width)], -1)
        log_deviation = self.log_deviation if self.shared is None else self.log_deviation[self.shared]
        return torch.cat([logits, means * self.half_width, (2 * log_deviation).expand_as(means)], -1)


class FlooredGaussianOutputs(GaussianOutputs):
    """`GaussianOutputs` whose standard deviations stay above `least`.

    Cloning a dimension that the data never varies would take its σ to 0, and its loss would drown the others.
    """

    def __init__(self, half_width: Tensor, deviation: float, least: float, shared: Sequence[int] = ()) -> None:
        super().__init__(half_width, deviation, shared)
        self.floor = 2 * math.log(least)

    def forward(self, x: Tensor) -> Tensor:
        outputs = super().forward(x)
        rest, log_variances = outputs.split([x.shape[-1], len(self.half_width)], -1)
        return torch.cat([rest, self.floor + functional.softplus(log_variances - self.floor)], -1)
