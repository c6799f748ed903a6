import math
from typing import Any

import torch
from torch import Tensor, nn

from all.approximation.approximation import Approximation, optimize
from all.core.state import Device
from all.optim import Adam


class Temperature(Approximation):
    """The weight α of an entropy bonus, tuned to hold the policy's entropy at a target (arXiv 1812.05905, eq. 18)."""

    default_name = "temperature"

    def __init__(self, initial: float = 1.0, lr: float = 3e-4, device: Device = "cpu", **options: Any) -> None:
        self.log_alpha = nn.Parameter(torch.tensor(math.log(initial), device=device))
        super().__init__(nn.ParameterList([self.log_alpha]), Adam([self.log_alpha], lr), **options)

    @property
    def value(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def tune(self, entropy: Tensor, target: Tensor | float) -> None:
        """One step: α falls while `entropy` is above `target`, and rises while it is below."""
        optimize(self.log_alpha * (entropy.detach() - target), self)
