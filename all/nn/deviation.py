import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from all.nn.encoders import GaussianOutputs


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
