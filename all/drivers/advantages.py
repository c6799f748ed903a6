"""Standardizing advantages over many rollouts."""

from torch import Tensor

from all.core import Stateful
from all.functional import weighted_mean


class AdvantageScaler(Stateful):
    """Centres each rollout's advantages, and divides them by their standard deviation over about `rollouts` of them.

    Divided by its own, a batch with a rare disaster would count no more than one without, so the risk would look small.
    """

    saved = ("_seen", "_variance")

    def __init__(self, rollouts: int) -> None:
        self._rollouts, self._seen, self._variance = rollouts, 0, 0.0

    def __call__(self, advantages: Tensor, weights: Tensor) -> Tensor:
        centred = advantages - weighted_mean(advantages, weights)
        self._seen = min(self._seen + 1, self._rollouts)
        self._variance += (float(weighted_mean(centred.square(), weights)) - self._variance) / self._seen
        return centred / (self._variance**0.5 + 1e-8)
