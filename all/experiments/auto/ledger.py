"""trials/race.json: what the probe found, and each leg's result."""

import shutil
import time
from typing import Any

from all.core import InputError
from all.experiments.auto.lanes import Scored, spent_on
from all.experiments.auto.legs import Candidate, Leg, Result, Trials
from all.storage.files import FORMAT_VERSION, read_json, require_known_format, write_json
from all.storage.folder import RunFolder


def request_in(folder: RunFolder) -> RunFolder:
    """Its config.json records the call, where the run's own is the winner's."""
    return RunFolder(folder.trials)


class Ledger:
    """`totals` are the steps that `all resume` has asked for, of which `totals_done` are reached."""

    def __init__(self, folder: RunFolder) -> None:
        self._file, self._began = folder.trials / "race.json", time.monotonic()
        saved: dict[str, Any] = {}
        if self._file.exists():
            saved = read_json(self._file)
            require_known_format(self._file, saved.get("format_version"))
        self.findings: dict[str, Any] | None = saved.get("findings")
        self.legs: dict[str, Leg] = {}
        self.results: dict[str, Result] = {}
        for (trial, candidate, *numbers), result in saved.get("legs", ()):
            leg = Leg(trial, Candidate(*candidate), *numbers)
            self.legs[leg.key], self.results[leg.key] = leg, Result(*result)
        self._winner: str | None = saved.get("winner")
        self.totals: list[int] = saved.get("totals", [])
        self.totals_done: int = saved.get("totals_done", 0)
        self.verdict_steps: int = saved.get("verdict_steps", 0)
        self.is_finished: bool = saved.get("finished", False)
        self._earlier_seconds: float = saved.get("seconds", 0.0)

    @property
    def seconds(self) -> float:
        return round(self._earlier_seconds + time.monotonic() - self._began, 3)

    @property
    def spent(self) -> int:
        """The steps of the probe, and of every leg's training and scoring."""
        legs = [Scored(leg, self.results[key]) for key, leg in self.legs.items()]
        return (self.findings or {}).get("steps", 0) + spent_on(legs)

    @property
    def winner(self) -> Scored | None:
        return Scored(self.legs[self._winner], self.results[self._winner]) if self._winner else None

    def expected_seconds(self, leg: Leg) -> float:
        """At the best pace so far of its kind, or else of any. The best, since the first trials also compile."""
        trials: dict[str, tuple[str, int, float]] = {}
        for key, each in self.legs.items():
            if each.steps and self.results[key].row:
                _, steps, seconds = trials.get(each.trial, ("", 0, 0.0))
                trials[each.trial] = each.candidate.kind, max(steps, each.steps), seconds + self.results[key].seconds
        paces = [(kind != leg.candidate.kind, seconds / steps) for kind, steps, seconds in trials.values()]
        trained = trials[leg.trial][1] if leg.trial in trials else 0
        return max(leg.steps - trained, 0) * min(paces)[1] if paces else 0

    def add(self, leg: Leg, result: Result) -> None:
        self.legs[leg.key], self.results[leg.key] = leg, result._replace(warnings=())
        self.save()

    def crown(self, winner: Scored | None, is_extension: bool = False) -> None:
        assert winner
        self._winner, self.totals_done = winner.leg.key, self.totals_done + is_extension
        self.save()

    def extend(self, steps: int | None, planned: int | None) -> None:
        before = max([planned or self.spent, *self.totals])
        if steps is not None and steps < before:
            raise InputError(f"--steps is a new total, and {self._file.parents[1]} already has {before:,}")
        if steps is not None and steps > before:
            self.totals, self.is_finished = [*self.totals, steps], False

    def finish(self, trials: Trials) -> None:
        """Only the winner may go on, so the others' checkpoints are of no more use."""
        self.is_finished = True
        self.save()
        for leg in self.legs.values():
            if self.winner and leg.trial != self.winner.leg.trial:
                shutil.rmtree(trials.folder(leg).checkpoint, ignore_errors=True)

    def save(self) -> None:
        content = {"format_version": FORMAT_VERSION, "finished": self.is_finished, "seconds": self.seconds}
        content |= {name: getattr(self, name) for name in ("findings", "totals", "totals_done", "verdict_steps")}
        legs = [(leg, self.results[key]) for key, leg in self.legs.items()]
        write_json(self._file, {**content, "winner": self._winner, "legs": legs})
