"""Two policies on the same episodes, and the difference between them."""

from dataclasses import dataclass
from typing import Any

from all.experiments.evaluation.intervals import paired_interval
from all.experiments.evaluation.scores import Evaluation, number


@dataclass(frozen=True, kw_only=True)
class Comparison(Evaluation):
    """An evaluation beside `other`, the baseline's, whose episodes began from the same seeds."""

    other: Evaluation

    @staticmethod
    def of(ours: Evaluation, other: Evaluation) -> "Comparison":
        return Comparison(**vars(Evaluation.from_dict(vars(ours))), other=other)

    @property
    def baseline(self) -> float:
        return self.other.mean

    @property
    def difference(self) -> float:
        return self.mean - self.rival.mean

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the paired differences. One episode gives none, however often it is repeated."""
        if self.repeated and self.other.repeated:
            return None
        return paired_interval(self.returns, self.rival.returns)

    @property
    def evidence(self) -> str:
        difference = f"difference {number(self.difference)}{'' if self.rival is self.other else ' over equal time'}"
        if not self.interval:
            return f"{difference}; {'copies of one episode give' if self.repeated else 'one episode gives'} no interval"
        return f"{difference}, 95% interval {' to '.join(map(number, self.interval))}"

    @property
    def caveat(self) -> str:
        """Returns alone would flatter a policy that breaks a limit."""
        if bool(self.excesses) == bool(self.other.excesses):
            return ""
        return f"; only {'this policy' if self.excesses else 'the baseline'} breaks a limit"

    @property
    def verdict(self) -> str:
        if not self.interval:
            return self.evidence + self.caveat
        low, high = self.interval
        word = "better than" if low > 0 else "worse than" if high < 0 else "not clearly different from"
        return f"{self.evidence}: {word} the baseline{self.caveat and ' in return' + self.caveat}"

    @property
    def rival(self) -> Evaluation:
        return self.other.over_the_time_of(self)

    def as_dict(self) -> dict[str, Any]:
        compared = {"baseline": self.baseline, "difference": self.difference, "interval": self.interval}
        return {**super().as_dict(), **compared, "baseline_evaluation": self.other.as_dict()}

    def __str__(self) -> str:
        return f"{super().__str__()}\nbaseline: {self.other}\n{self.verdict}"
