import torch
from torch import Tensor

from all.approximation.temperature import Temperature

LOG_RANGE = -20, 14


class Multiplier(Temperature):
    """A Lagrange multiplier. It is bounded, since offline a constraint may be out of reach for a whole run."""

    default_name = "multiplier"

    def ascend(self, violation: Tensor) -> None:
        """One step: it rises while `violation` is above 0, and falls while it is below."""
        self.tune(-violation, 0.0)

    def tune(self, entropy: Tensor, target: Tensor | float) -> None:
        super().tune(entropy, target)
        with torch.no_grad():
            self.log_alpha.clamp_(*LOG_RANGE)
