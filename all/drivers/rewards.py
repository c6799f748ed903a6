import math
from typing import Any

import numpy as np
from torch import Tensor

from all.core import Stateful

LARGEST_RETURN = 5
MANY_ENVIRONMENTS = 64  # from which arrays are quicker than a loop


class RewardScaler(Stateful):
    """Scales rewards on their way into an update. Memory and scores keep the raw ones.

    `clip` bounds them to ±1, `min-max` maps the range seen to [0, 1], `standard` is (r − μ) / (σ + 0.001), and `return`
    divides by the deviation of the running discounted return (arXiv 2005.12729). `rms` divides by the rewards' root
    mean square, so that 0 stays 0 and ending an episode is worth what it was. `adaptive` is `return` without its
    clipping, which would undervalue rare rewards; instead it keeps every return seen within ±5 (arXiv 2502.15280). Then
    comes `factor`.
    """

    saved = ("count", "mean", "variance", "low", "high", "returns")

    def __init__(self, kind: str = "none", factor: float = 1.0, discount_factor: float = 0.99) -> None:
        self.kind, self.factor, self.discount_factor = kind, factor, discount_factor
        self.is_identity = kind == "none" and factor == 1
        self.needs_statistics = kind not in ("none", "clip")
        self.count, self.mean, self.variance = 0, 0.0, 0.0
        self.low, self.high = 0.0, 0.0
        # Where the next row starts an episode, and so has no reward, there is `None` or a list of what to go on from.
        self.returns: Any = []

    def observe(self, rewards: list[float], done: list[bool], masks: list[float]) -> None:
        """Count one row of each environment."""
        if len(rewards) >= MANY_ENVIRONMENTS:
            self._observe_many(np.array(rewards), np.array(done), np.array(masks))
            return
        returns = self.returns = self.returns or [None] * len(rewards)
        count, mean, variance = self.count, self.mean, self.variance
        low, high = (self.low, self.high) if count else (math.inf, -math.inf)
        is_adaptive, counts_returns = self.kind == "adaptive", self.kind in ("return", "adaptive")
        for env, so_far in enumerate(returns):
            if so_far is None or type(so_far) is list:
                total = sum(so_far or (), 0.0)
            else:
                total = self.discount_factor * so_far + rewards[env]
                value = total if counts_returns else rewards[env]
                low, high = value if value < low else low, value if value > high else high
                count, shift = count + 1, value - mean
                mean += shift / count
                variance += (shift * (value - mean) - variance) / count
            total *= masks[env]
            # Values bootstrap beyond a time limit, so the returns that must span them go on too.
            returns[env] = ([total] if is_adaptive else None) if done[env] else total
        if count:
            self.count, self.mean, self.variance, self.low, self.high = count, mean, variance, low, high

    def cut(self) -> None:
        self.returns = []

    def fit(self, rewards: list[float], done: list[bool], masks: list[float]) -> None:
        """Count whole episodes, one after another."""
        self.cut()
        for reward, ended, mask in zip(rewards, done, masks, strict=True):
            self.observe([reward], [ended], [mask])
        self.cut()

    def __call__(self, rewards: Any) -> Any:
        """For arrays and tensors alike."""
        if self.kind == "clip":
            rewards = rewards.clip(-1, 1)
        elif self.kind == "min-max":
            rewards = (rewards - self.low) / (self.high - self.low or 1.0)
        elif self.kind == "standard":
            rewards = (rewards - self.mean) / (math.sqrt(self.variance) + 1e-3)
        elif self.kind == "adaptive":
            # The first reward may come in a rollout's last row, which is yet to be counted.
            rewards = rewards / (self.unit or float(abs(rewards).max()) or 1.0)
        elif self.kind != "none":
            rewards = rewards / (self.unit or 1.0)
            rewards = rewards.clip(-10, 10) if self.kind == "return" else rewards
        return rewards * self.factor

    @property
    def unit(self) -> float:
        """What `rms`, `return` and `adaptive` divide by. It is 0 until a reward has come."""
        deviation = math.sqrt(self.variance + self.mean**2 if self.kind == "rms" else self.variance)
        return max(deviation, max(-self.low, self.high) / LARGEST_RETURN) if self.kind == "adaptive" else deviation

    @property
    def worth(self) -> float | None:
        """One scaled reward in the environment's units, where scaling is a division."""
        return (self.unit or 1) / self.factor if self.kind in ("none", "rms", "return", "adaptive") else None

    def with_room_for(self, rewards: Tensor, given: Tensor) -> Tensor:
        """Scales `rewards` that the environment gave as `given`, as if the largest change came at every step."""
        if self.kind == "adaptive" and rewards is not given and (largest := float((rewards - given).abs().max())):
            self.high = max(self.high, largest / max(1 - self.discount_factor, 1e-3))
        return self(rewards)

    def _observe_many(self, rewards: np.ndarray, done: np.ndarray, masks: np.ndarray) -> None:
        """The same with arrays. `returns` then holds what each goes on from, and whether it starts an episode."""
        if isinstance(self.returns, list):
            loose = self.returns or [None] * len(rewards)
            self.returns = np.array([so_far or 0.0 for so_far in loose]), np.array([each is None for each in loose])
        so_far, starts = self.returns
        totals = np.where(starts, so_far, self.discount_factor * so_far + rewards)
        values = (totals if self.kind in ("return", "adaptive") else rewards)[~starts]
        self.returns = totals * masks * (self.kind == "adaptive" or ~done), done
        if len(values):
            low, high, shift = float(values.min()), float(values.max()), float(values.mean()) - self.mean
            self.low, self.high = (min(self.low, low), max(self.high, high)) if self.count else (low, high)
            self.count += len(values)
            share = len(values) / self.count
            self.mean += share * shift
            self.variance += share * (float(values.var()) - self.variance + (1 - share) * shift**2)
