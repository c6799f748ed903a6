import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

VALUES_AT_ONCE = 1 << 20  # as floats, a whole rollout of images would not fit the cache


class Scaler(nn.Module):
    """Observation normalization as a layer, so that the replay buffer holds raw values and a saved policy has it.

    `standard` is (x − μ) / (σ + `epsilon`), clipped to ±`clip`; `min-max` maps the range seen to [0, 1]. Statistics
    change only in `observe`, which an agent's driver calls with the observation's leaf at `path`, until `samples` have
    been seen. A target network shares its online network's scaler.

    With an `epsilon` of 0, units never matter, and a feature gives 0 until it has been seen to vary.
    """

    offset: Tensor
    spread: Tensor
    count: Tensor
    statistics: Tensor  # mean and variance, or least and greatest

    def __init__(
        self,
        shape: Sequence[int],
        kind: Literal["standard", "min-max"] = "standard",
        *,
        epsilon: float = 1e-3,
        clip: float = 10.0,
        samples: float = math.inf,
        path: tuple[Any, ...] = (),
    ) -> None:
        super().__init__()
        self.kind, self.epsilon, self.clip, self.samples, self.path = kind, epsilon, clip, samples, path
        self.register_buffer("offset", torch.zeros(tuple(shape)))
        self.register_buffer("spread", torch.full(tuple(shape), 1.0 if epsilon else math.inf))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("statistics", torch.zeros((2, *shape)))

    @classmethod
    def standard(cls, mean: Any, deviation: Any, **options: Any) -> "Scaler":
        """A scaler that starts with the given statistics and, unless `samples` says otherwise, keeps them."""
        mean = torch.as_tensor(mean, dtype=torch.float32)
        scaler = cls(mean.shape, "standard", **{"samples": 0, **options})
        scaler._set(mean, torch.as_tensor(deviation, dtype=torch.float32).square())
        return scaler

    @classmethod
    def min_max(cls, low: Any, high: Any, **options: Any) -> "Scaler":
        """A scaler that starts with the given range and, unless `samples` says otherwise, keeps it."""
        low = torch.as_tensor(low, dtype=torch.float32)
        scaler = cls(low.shape, "min-max", **{"samples": 0, **options})
        scaler._set(low, torch.as_tensor(high, dtype=torch.float32))
        return scaler

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x - self.offset).div_(self.spread)
        return scaled if self.clip == math.inf else scaled.clamp(-self.clip, self.clip)

    def inverse(self, x: Tensor) -> Tensor:
        return x * self.spread.nan_to_num(posinf=0) + self.offset

    @torch.no_grad()
    def observe(self, batch: Tensor) -> None:
        if len(batch) and int(self.count) < self.samples:
            for part in batch.split(max(1, VALUES_AT_ONCE // max(1, self.offset.numel()))):
                self._merge(part.to(self.offset))

    def _merge(self, batch: Tensor) -> None:
        seen, added = int(self.count), len(batch)
        first, second = self.statistics.unbind()
        if self.kind == "min-max":
            low, high = batch.aminmax(dim=0)
            self._set(*((first.minimum(low), second.maximum(high)) if seen else (low, high)))
        else:
            # Only differences are summed, or a large offset would round the variation away.
            share, shifts = added / (seen + added), batch - batch[0]
            shift = shifts.mean(0)
            variance, gap = (shifts - shift).square_().mean(0), batch[0] - first + shift
            self._set(first + share * gap, second.lerp(variance, share) + share * (1 - share) * gap.square())
        self.count += added

    def _set(self, first: Tensor, second: Tensor) -> None:
        self.statistics[0], self.statistics[1] = first, second
        self.offset.copy_(first)
        if self.kind == "standard":
            spread = second.sqrt() + self.epsilon
            self.spread.copy_(spread.where(spread > 0, math.inf))
        else:
            self.spread.copy_(torch.where(second > first, second - first, 1.0))
