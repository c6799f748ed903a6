"""How the scores of a varied simulator change across each argument's range."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from all.experiments.evaluation.comparison import Comparison
from all.experiments.evaluation.intervals import paired_interval
from all.experiments.evaluation.scores import Evaluation, number

PARTS = 4  # of each range


@dataclass(frozen=True)
class Part:
    """The episodes whose argument `name` lay from `low` to `high`. The `interval` is that of the paired difference."""

    name: str
    low: float
    high: float
    episodes: int
    mean: float
    costs: dict[str, float]
    baseline: float | None = None
    baseline_costs: dict[str, float] | None = None
    interval: tuple[float, float] | None = None

    @property
    def loses(self) -> bool:
        return self.baseline is not None and self.mean < self.baseline

    def __str__(self) -> str:
        return f"{self.name} {self.low:.4g}" + (f" to {self.high:.4g}" if self.high > self.low else "")


class Spread(NamedTuple):
    scores: "VariedEvaluation"

    @property
    def parts(self) -> list[Part]:
        return [self._part(name, *piece) for name in self.scores.ranges for piece in self._pieces(name)]

    def table(self) -> list[list[str]]:
        """The first row is the header."""
        costs, is_compared = list(self.scores.costs), self._other is not None
        rows = [["", "episodes", "return", *costs]]
        if is_compared:
            rows[0] += ["baseline", *(f"its {name}" for name in costs), "difference"]
        for part in self.parts:
            rows.append([str(part), str(part.episodes), number(part.mean), *map(number, part.costs.values())])
            if part.baseline is not None:
                theirs = [number((part.baseline_costs or {}).get(name, math.nan)) for name in costs]
                rows[-1] += [number(part.baseline), *theirs, number(part.mean - part.baseline)]
        return rows

    def findings(self) -> list[str]:
        scores, other, parts = self.scores, self._other, self.parts
        worst, episode = min(parts, key=lambda part: part.mean), int(np.argmin(scores.returns))
        draws = ", ".join(f"{name} {value:.4g}" for name, value in scores.draws[episode].items())
        tenth = f"worst tenth of the episodes: {number(worst_tenth(scores))}"
        lines = [
            f"worst at {worst}: {number(worst.mean)}",
            f"worst episode: {number(scores.returns[episode])}, at {draws}",
            f"{tenth}; the baseline's: {number(worst_tenth(other))}" if other else tenth,
        ]
        for name, limit in scores.limits.items():
            if over := [str(part) for part in parts if part.costs.get(name, limit) > limit]:
                lines.append(f"{name} is OVER its limit at {'; '.join(over)}")
        if other:
            places = [f"{part} ({_certainty(part)})" for part in parts if part.loses]
            lost = np.less(scores.returns, other.returns).sum()
            where = f"at {'; '.join(places)}" if places else "in no part of a range"
            lines.append(f"loses to the baseline {where}, and in {lost} of {scores.episodes} episodes")
        return lines

    def as_dict(self) -> dict[str, Any]:
        scores, parts = self.scores, self.parts
        found: dict[str, Any] = {
            "ranges": scores.ranges,
            "draws": scores.draws,
            "parts": [asdict(part) for part in parts],
        }
        found |= {"worst": asdict(min(parts, key=lambda part: part.mean)), "worst_tenth": worst_tenth(scores)}
        if self._other:
            found["baseline_worst_tenth"] = worst_tenth(self._other)
            found["loses"] = [asdict(part) for part in parts if part.loses]
        return found

    def __str__(self) -> str:
        rows = self.table()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows]
        return "\n".join([*lines, *self.findings()])

    @property
    def _other(self) -> Evaluation | None:
        return self.scores.rival if isinstance(self.scores, Comparison) else None

    def _pieces(self, name: str) -> Iterator[tuple[float, float, np.ndarray]]:
        """The ends of each part that has episodes, and their places."""
        (low, high), values = self.scores.ranges[name], np.array([each[name] for each in self.scores.draws])
        if values.dtype.kind == "i":
            edges = [low + (high - low + 1) * part // PARTS for part in range(PARTS + 1)]
            ends = [(start, stop - 1) for start, stop in itertools.pairwise(edges)]
        else:
            ends = list(dict.fromkeys(itertools.pairwise(np.linspace(low, high, PARTS + 1).tolist())))
        for start, stop in ends:
            if len(places := np.flatnonzero((values >= start) & (values <= stop))):
                yield start, stop, places

    def _part(self, name: str, low: float, high: float, places: np.ndarray) -> Part:
        def of(scores: Evaluation) -> tuple[list[float], dict[str, float]]:
            costs = {cost: float(np.take(scores.measures[cost], places).mean()) for cost in scores.costs}
            return np.take(scores.returns, places).tolist(), costs

        ours, costs = of(self.scores)
        own = name, low, high, len(places), float(np.mean(ours)), costs
        if not self._other:
            return Part(*own)
        theirs, their_costs = of(self._other)
        return Part(*own, float(np.mean(theirs)), their_costs, paired_interval(ours, theirs))


def worst_tenth(scores: Evaluation) -> float:
    return float(np.sort(scores.returns)[: math.ceil(scores.episodes / 10)].mean())


def _certainty(part: Part) -> str:
    return "clearly" if part.interval and part.interval[1] < 0 else "not clearly"


@dataclass(frozen=True, kw_only=True)
class VariedEvaluation(Evaluation):
    """Shows its scores across the `ranges` too."""

    ranges: dict[str, list[float]]

    def as_dict(self) -> dict[str, Any]:
        return {**super().as_dict(), "vary": Spread(self).as_dict()}

    def __str__(self) -> str:
        return f"{super().__str__()}\n{Spread(self)}"


@dataclass(frozen=True, kw_only=True)
class VariedComparison(VariedEvaluation, Comparison):
    """The same, beside the baseline's on the same draws."""


def across(scores: Evaluation, ranges: dict[str, list[float]]) -> VariedEvaluation:
    return (VariedComparison if isinstance(scores, Comparison) else VariedEvaluation)(**vars(scores), ranges=ranges)
