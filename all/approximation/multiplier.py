from torch import Tensor

from all.approximation.temperature import Temperature
from all.core.state import Device

LOG_RANGE = -20, 14


class Multiplier(Temperature):
    """A Lagrange multiplier. It is bounded, since offline a constraint may be out of reach for a whole run."""

    default_name = "multiplier"

    def __init__(self, initial: float = 1.0, lr: float = 3e-4, device: Device = "cpu") -> None:
        super().__init__(initial, lr, device, projection=lambda model: model[0].clamp_(*LOG_RANGE))

    def ascend(self, violation: Tensor) -> None:
        """One step: it rises while `violation` is above 0, and falls while it is below."""
        self.tune(-violation, 0.0)
