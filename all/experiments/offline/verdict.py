"""A policy's estimated value, compared with that of the behaviour policy, which produced the data."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

MOST_UNSUPPORTED = 0.2
FEWEST_EPISODES = 6  # with fewer, the interval always holds 0


@dataclass(frozen=True)
class Estimate:
    """Discounted returns from the initial states: the policy's `value`, and the behaviour policy's `logged_value`.

    Both bootstrap past truncation, where `logged_return` stops. `interval` is a 95% one for the gain over whole
    episodes, on the scale of `difference`, and widened to hold that.

    Unless the `verdict` is better or worse, the log cannot tell, and `as_dict` and `str` omit the policy's figures.
    """

    value: float
    discount_factor: float
    logged_value: float
    logged_return: float
    interval: tuple[float, float]
    episodes: int  # that the policy was neither trained nor chosen on
    distance: float  # from the logged action, per dimension: 1 is another discrete action, or the opposite bound
    unsupported: float  # the share of steps with an action, or in a state, that the log does not cover

    @property
    def difference(self) -> float:
        return self.value - self.logged_value

    @property
    def verdict(self) -> Literal["better", "worse", "unclear", "unsupported"]:
        if self.episodes < FEWEST_EPISODES:
            return "unclear"
        if self.unsupported > MOST_UNSUPPORTED:
            return "unsupported"
        if self.interval[0] > 0:
            return "better"
        return "worse" if self.interval[1] < 0 else "unclear"

    def figures(self) -> dict[str, Any]:
        """Every field, whatever the verdict."""
        derived = {"interval": list(self.interval), "difference": self.difference, "verdict": self.verdict}
        return dataclasses.asdict(self) | derived

    def as_dict(self) -> dict[str, Any]:
        return reported(self.figures())

    def __str__(self) -> str:
        return describe(self.as_dict())


def reported(row: dict[str, Any]) -> dict[str, Any]:
    """Where the log cannot tell, no figure is left that could pass for a gain or a loss."""
    if row["verdict"] in ("better", "worse"):
        return row
    is_level = row["value"] is not None and math.isclose(row["value"], row["logged_value"], rel_tol=1e-5)
    return row | {"value": row["logged_value"] if is_level else None, "difference": None, "interval": None}


def describe(row: dict[str, Any]) -> str:
    """An estimate's fields in words, with the verdict last."""
    episodes, verdict = row["episodes"], row["verdict"]
    if verdict in ("better", "worse"):
        low, high = row["interval"]
        return (
            f"estimated value {row['value']:.5g}, against the behaviour policy's {row['logged_value']:.5g}, "
            f"at discount factor {row['discount_factor']:g}\n"
            f"difference {row['difference']:+.4g}, likely between {low:+.4g} and {high:+.4g}, "
            f"from {episodes:,} episodes\n"
            f"actions: {row['distance']:.0%} of their range from the logged ones\n"
            f"The policy looks {verdict} than the one that produced the data."
        )
    if verdict == "unsupported":
        reason = "The policy too often takes actions, or leads to states, that the data lacks."
    elif episodes == 0:
        reason = "The policy was trained or chosen on all of these episodes. Give others, or train with --holdout."
    elif episodes < FEWEST_EPISODES:
        reason = (
            f"A verdict needs at least {FEWEST_EPISODES} independent episodes that the policy was neither trained nor "
            f"chosen on, and has {episodes}. Log more, or raise --holdout."
        )
    else:
        reason = f"Over {episodes:,} episodes, any difference is within chance. More episodes may tell."
    return f"{reason}\nThe data cannot tell whether this policy is better or worse than the one that produced it."
