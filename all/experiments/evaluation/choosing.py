"""Which of two policies is better, by evaluations that began with the same episodes.

A policy within its limits beats one that is not, and the nearer to them is the better. Then comes the measure that
`--best-by` names, and then the return.
"""

import statistics
from collections.abc import Sequence

from all.experiments.evaluation.intervals import paired_interval
from all.experiments.evaluation.scores import Evaluation
from all.experiments.measures import measure_named, signed_measure


def is_at_least(ours: Evaluation, theirs: Evaluation, best_by: str | None) -> bool:
    """Only episodes that both have played count, or luck would choose. Limits are judged by all."""
    if not _are_comparable(ours, theirs):
        return _completeness(ours) >= _completeness(theirs)
    n, theirs = min(ours.episodes, theirs.episodes), theirs.over_the_time_of(ours)

    def rank(evaluation: Evaluation) -> list[float]:
        means = [statistics.fmean(values[:n]) for values in _criteria(evaluation, best_by)]
        return [-sum(evaluation.excesses.values()), *means]

    return rank(ours) >= rank(theirs)


def is_clearly_better(ours: Evaluation, theirs: Evaluation, best_by: str | None, recent: Sequence[float]) -> bool:
    """`recent` are the latest returns of training."""
    if not _are_comparable(ours, theirs):
        return False
    if bool(ours.excesses) != bool(theirs.excesses):
        return bool(theirs.excesses)
    theirs = theirs.over_the_time_of(ours)
    criteria = [*zip(_criteria(ours, best_by), _criteria(theirs, best_by), strict=True)]
    if ours.excesses:
        over = ours.excesses | theirs.excesses
        criteria.insert(0, (_savings(ours, list(over)), _savings(theirs, list(over))))
    for own, other in criteria:
        n = min(len(own), len(other))
        if own[:n] == other[:n]:
            continue
        if n < 3 and own is ours.returns and len(recent) > 2 and not (ours.repeated and theirs.repeated):
            return is_clearly_above(own[:n], other[:n], recent, 2)
        interval = paired_interval(own, other)  # of no width where the simulator has only one episode to give
        return interval is not None and interval[0] > 0
    return False


def is_clearly_cheaper(ours: Evaluation, theirs: Evaluation) -> bool:
    """In the costs by which `theirs` is over its limits. One episode is taken at its word."""
    own, other = (_savings(each, list(theirs.excesses)) for each in (ours, theirs))
    interval = paired_interval(own, other)
    return interval[0] > 0 if interval else own[0] > other[0]


def is_clearly_above(ours: Sequence[float], theirs: Sequence[float], recent: Sequence[float], errors: float) -> bool:
    """By so many standard errors. A few returns say little of their own spread, so training's stands in."""
    variance = sum(statistics.pvariance(each if len(each) > 2 else recent) / len(each) for each in (ours, theirs))
    return statistics.fmean(ours) - statistics.fmean(theirs) > errors * variance**0.5


def _criteria(evaluation: Evaluation, best_by: str | None) -> list[list[float]]:
    """Of each episode, signed so that the greater is the better."""
    if best_by is None:
        return [evaluation.returns]
    name = measure_named(best_by)
    values = evaluation.returns if name == "mean" else evaluation.measures.get(name)
    rows = [{name: value} for value in values] if values else [{}] * evaluation.episodes
    return [[signed_measure(row, best_by, evaluation.limits) for row in rows], evaluation.returns]


def _savings(evaluation: Evaluation, names: list[str]) -> list[float]:
    """Minus each episode's costs, as shares of their limits."""
    costs = [(evaluation.measures[name], evaluation.limits[name]) for name in names if name in evaluation.costs]
    return [-sum(each[n] / (abs(limit) or 1) for each, limit in costs) for n in range(evaluation.episodes)]


def _are_comparable(ours: Evaluation, theirs: Evaluation) -> bool:
    return ours.pieces_of == theirs.pieces_of


def _completeness(evaluation: Evaluation) -> float:
    return evaluation.pieces_of or float("inf")
