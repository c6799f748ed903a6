"""A policy's estimated value, compared with that of the behaviour policy, which produced the data."""

import dataclasses
from dataclasses import dataclass
from typing import Any

MOST_UNSUPPORTED = 0.2
_SENTENCES = {
    "better": "The policy looks better than the one that produced the data.",
    "worse": "The policy looks worse than the one that produced the data.",
    "unclear": "The data cannot tell this policy from the one that produced it.",
    "unsupported": "The policy too often takes actions that the data lacks, so do not trust this estimate.",
}


@dataclass(frozen=True)
class Estimate:
    """Discounted returns from the initial states: the policy's `value`, and the behaviour policy's `logged_value`.

    Both bootstrap past truncation, where `logged_return` stops. `interval` is a rough 95% one for their `difference`.
    """

    value: float
    discount_factor: float
    logged_value: float
    logged_return: float
    interval: tuple[float, float]
    episodes: int
    distance: float  # from the logged action, per dimension: 1 is another discrete action, or the opposite bound
    unsupported: float  # the share of steps whose action the log never took in a similar state

    @property
    def difference(self) -> float:
        return self.value - self.logged_value

    @property
    def verdict(self) -> str:
        if self.unsupported > MOST_UNSUPPORTED:
            return "unsupported"
        return "better" if self.interval[0] > 0 else "worse" if self.interval[1] < 0 else "unclear"

    def as_dict(self) -> dict[str, Any]:
        derived = {"interval": list(self.interval), "difference": self.difference, "verdict": self.verdict}
        return dataclasses.asdict(self) | derived

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Estimate":
        known: dict[str, Any] = {field.name: values[field.name] for field in dataclasses.fields(cls)}
        known["interval"] = tuple(known["interval"])
        return cls(**known)

    def __str__(self) -> str:
        return (
            f"estimated value {self.value:.5g}, against the behaviour policy's {self.logged_value:.5g}, "
            f"at discount factor {self.discount_factor:g}\n"
            f"difference {self.difference:+.4g}, likely between {self.interval[0]:+.4g} and {self.interval[1]:+.4g}, "
            f"from {self.episodes:,} episode{'s' * (self.episodes != 1)}\n"
            f"actions: {self.distance:.0%} of their range from the logged ones; {self.unsupported:.1%} were never "
            f"tried in a similar state\n{_SENTENCES[self.verdict]}"
        )
