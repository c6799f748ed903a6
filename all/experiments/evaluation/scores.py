"""The scores of a policy's episodes."""

import statistics
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

from all.experiments.evaluation.intervals import paired_interval
from all.experiments.measures import SUCCESS, name_of

_WHERE_THEY_APPLY = ["measures", "costs", "limits", "sampled", "repeated", "pieces_of", "missing", "other_keys"]
_WHERE_THEY_APPLY += ["durations"]


@dataclass(frozen=True)
class Evaluation:
    """Unclipped scores of whole episodes. `cut_short` of them reached the step limit instead of an end.

    `measures` has each episode's success, costs and `log_info` values. `sampled` says that actions were drawn, and
    `repeated` that all episodes were copies of one. `pieces_of` is the length at which they were cut, if none was
    expected to end or time ran out. The `missing` keys never came in `info`, which had `other_keys`. Under
    `--vary`, `draws` has each episode's arguments. Under `--duration`, `durations` has each one's time, unless some
    terminated.
    """

    returns: list[float]
    lengths: list[int]
    cut_short: int = 0
    _: KW_ONLY
    measures: dict[str, list[float]] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    sampled: bool = False
    repeated: bool = False
    pieces_of: int = 0
    missing: list[str] = field(default_factory=list)
    other_keys: list[str] = field(default_factory=list)
    draws: list[dict[str, float]] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)

    @staticmethod
    def from_dict(row: Mapping[str, Any]) -> "Evaluation":
        return Evaluation(**{each.name: row[each.name] for each in fields(Evaluation) if each.name in row})

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def reward_per_step(self) -> float:
        return sum(self.returns) / max(sum(self.lengths), 1)

    @property
    def means(self) -> dict[str, float]:
        return {name: statistics.fmean(values) for name, values in self.measures.items()}

    @property
    def success(self) -> float | None:
        """The share of episodes that ended with `info["is_success"]`, where the environment gives that."""
        return self.means.get(SUCCESS)

    @property
    def costs(self) -> dict[str, float]:
        """The mean episode sum of each that came."""
        return {name: self.means[name] for name in self.limits if name in self.measures}

    @property
    def excesses(self) -> dict[str, float]:
        """By how much each cost that is over its limit is so, as a share of that limit."""
        over = {name: cost - self.limits[name] for name, cost in self.costs.items()}
        return {name: excess / (abs(self.limits[name]) or 1) for name, excess in over.items() if excess > 0}

    def over_the_time_of(self, other: "Evaluation") -> "Evaluation":
        """Where a count of steps ends both policies' episodes, the slower one had longer to earn. This has the returns
        that it would have had in the `other`'s time."""
        is_counted = all(a == b for a, b in zip(self.lengths, other.lengths, strict=False))
        times = list(zip(self.durations, other.durations, strict=False))
        if not is_counted or all(ours == theirs for ours, theirs in times):
            return self
        return replace(
            self, returns=[x * theirs / ours for x, (ours, theirs) in zip(self.returns, times, strict=False)]
        )

    def as_dict(self) -> dict[str, Any]:
        row = {"episodes": self.episodes, "mean": self.mean, "std": self.std, "reward_per_step": self.reward_per_step}
        row |= {name: getattr(self, name) for name in ("returns", "lengths", "cut_short")}
        return row | self.means | {name: value for name in _WHERE_THEY_APPLY if (value := getattr(self, name))}

    def _is_clearly_within(self, name: str) -> bool:
        costs = self.measures[name]
        if not any(costs) and not self.repeated:  # the rule of three: an event that never came may yet be that common
            return self.limits[name] * len(costs) >= 3
        interval = paired_interval(costs, [self.limits[name]] * len(costs))
        return interval[1] <= 0 if interval else False

    def __str__(self) -> str:
        std = self.std if self.std > 1e-6 * abs(self.mean) else 0  # any less is float32's rounding
        text = f"mean return {number(self.mean)} ± {number(std)} over {self.episodes} episodes"
        if self.cut_short == self.episodes:
            text = (
                f"reward per step {self.reward_per_step:.4g}, as no episode ended; "
                f"{text} of {max(self.lengths):,} steps"
            )
        if self.durations:
            text += f"; {sum(self.returns) / sum(self.durations):.4g} per unit of time"
        for name, mean in self.means.items():
            text += f"; success {mean:.0%}" if name == SUCCESS else f"; {name} {number(mean)}"
            if name in self.limits and self.cut_short and name not in self.excesses:
                text += f" until episodes were cut short, so its limit of {self.limits[name]:g} is UNCHECKED"
            elif name in self.limits:
                text += f", {'OVER' if name in self.excesses else 'within'} its limit of {self.limits[name]:g}"
                if name not in self.excesses and not self._is_clearly_within(name):
                    text += ", though these episodes leave that in doubt"
        for key in self.missing:
            text += f"; {key} never came in info"
            if (name := name_of(key)) in self.limits:
                text += f", so its limit of {self.limits[name]:g} is UNCHECKED"
        if self.other_keys:
            text += f" (it has {', '.join(self.other_keys)})"
        if self.sampled:
            text += "; actions sampled"
        return text


def number(value: float) -> str:
    """Rewards come in any units."""
    return f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value:.2f}"


@dataclass(frozen=True)
class GameEvaluation(Evaluation):
    """An episode is one player's part in one game. `played_by` names that player, for each of `returns`."""

    played_by: list[str] = field(default_factory=list)
    opponents: str = "self"

    @property
    def players(self) -> dict[str, float]:
        """Each player's mean return."""
        pairs = list(zip(self.played_by, self.returns, strict=True))
        return {name: statistics.fmean(x for who, x in pairs if who == name) for name in dict.fromkeys(self.played_by)}

    def as_dict(self) -> dict[str, Any]:
        return {**super().as_dict(), "played_by": self.played_by, "opponents": self.opponents, "players": self.players}

    def __str__(self) -> str:
        text = super().__str__() + (" against random players" if self.opponents == "random" else "")
        if set(self.returns) <= {-1, 0, 1} and not self.cut_short:
            won, drawn, lost = (self.returns.count(result) / self.episodes for result in (1, 0, -1))
            text += f"; {won:.1%} won, {drawn:.1%} drawn, {lost:.1%} lost"
        return f"{text} ({', '.join(f'{name} {mean:.2f}' for name, mean in self.players.items())})"
