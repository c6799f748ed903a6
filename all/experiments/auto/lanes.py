"""A lane runs heats of legs, one after another, and keeps the best policy that they have given."""

import functools
import statistics
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from all.experiments.auto.legs import MOST_EPISODES, Leg, Result
from all.experiments.evaluation.choosing import is_at_least, is_clearly_better
from all.experiments.evaluation.scores import Evaluation


class Scored(NamedTuple):
    leg: Leg
    result: Result


Heats = Generator[list[Leg], list[Result], None]


class Lane:
    """`heat` has the legs whose results it waits for, and is empty once it has ended. `branches` are the lanes that it
    has opened."""

    def __init__(
        self, procedure: Callable[["Lane"], Heats], best_by: str | None, champion: Scored | None = None
    ) -> None:
        self.champion, self._best_by = champion, best_by
        self.scored: list[Scored] = []
        self.branches: list[Lane] = []
        self._heats = procedure(self)
        self.heat: list[Leg] = next(self._heats, [])

    @property
    def spent(self) -> int:
        return spent_on(self.scored)

    def advance(self, results: list[Result]) -> None:
        try:
            self.heat = self._heats.send(results)
        except StopIteration:
            self.heat = []

    def run(self, legs: list[Leg]) -> Generator[list[Leg], list[Result], list[Scored]]:
        """Gives those of `legs` that have not clearly lost, the best first. The champion plays as many episodes."""
        champion, allowance = self.champion, max(leg.allowance for leg in legs)
        again = []
        if champion and champion.leg.allowance < allowance and champion.result.evaluation.episodes < MOST_EPISODES:
            again = [champion.leg._replace(allowance=allowance)]
        results = yield legs + again
        scored = list(map(Scored, legs + again, results))
        self.scored += scored
        order = ranked(scored[: len(legs)], self._best_by)
        champion = scored[-1] if again else champion
        if champion and order and self._has_outgrown(order[0], champion):
            champion = None
        self.champion = next(iter(ranked([*order, champion], self._best_by)), None)
        return [each for each in order if not self._beats(order[0], each)]

    def _has_outgrown(self, later: Scored, earlier: Scored) -> bool:
        """As in any run, an earlier policy must be clearly better, or a few lucky episodes would undo training."""
        if later.leg.trial != earlier.leg.trial or not earlier.result.row:
            return False
        ours, theirs = (_with_margins(each.result.evaluation) for each in (earlier, later))
        return not is_clearly_better(ours, theirs, self._best_by, ())

    def _beats(self, ours: Scored, theirs: Scored) -> bool:
        return is_clearly_better(ours.result.evaluation, theirs.result.evaluation, self._best_by, ())


def with_branches(lanes: Iterable[Lane]) -> Iterator[Lane]:
    """In an order that does not depend on which lane was quicker."""
    for lane in lanes:
        yield lane
        yield from with_branches(lane.branches)


def ranked(entries: Iterable[Scored | None], best_by: str | None) -> list[Scored]:
    """The best first, and of equals the earlier in `entries`."""

    def order(*pair: Scored) -> int:
        ours, theirs = (_with_margins(each.result.evaluation) for each in pair)
        return is_at_least(theirs, ours, best_by) - is_at_least(ours, theirs, best_by)

    return sorted((each for each in entries if each and each.result.row), key=functools.cmp_to_key(order))


def spent_on(legs: Iterable[Scored]) -> int:
    """Steps of training and of scoring. A trial's later legs go on from its earlier ones."""
    trained: dict[str, int] = {}
    scored = 0
    for leg, result in legs:
        trained[leg.trial], scored = max(trained.get(leg.trial, 0), result.trained), scored + result.scored
    return sum(trained.values()) + scored


def _with_margins(evaluation: Evaluation) -> Evaluation:
    """Of many policies near a limit, one would seem to keep it by luck. So it must be kept by a standard error."""
    errors = {
        name: statistics.pstdev(evaluation.measures[name]) / evaluation.episodes**0.5 for name in evaluation.costs
    }
    return replace(evaluation, limits={name: limit - errors.get(name, 0) for name, limit in evaluation.limits.items()})
