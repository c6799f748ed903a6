"""`--holdout`: choosing a run's best policy with no simulator, by its estimate on episodes that it never saw."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from all.core.random import derive_seed
from all.core.saving import constant, decode, encode
from all.datasets import Dataset
from all.datasets.splitting import hold_out
from all.drivers.learner import Learner
from all.experiments.offline.collecting import logged_space
from all.experiments.offline.estimation import Estimation, Estimator
from all.experiments.offline.verdict import Estimate
from all.presets.run_preset import RunPreset
from all.storage.files import write_atomically

SPLIT_SEED, ESTIMATE_SEED = 2, 3
_STORED = ("observations", "actions", "rewards", "done", "mask", "extras")
_COLUMNS = ("step", "value", "logged_value", "difference", "low", "high", "distance", "unsupported", "verdict")


class Holdout:
    """The held-out episodes, and each estimate so far. A checkpoint holds both, so resuming needs no file."""

    def __init__(self, preset: RunPreset) -> None:
        self._preset = preset
        self._rows: list[dict[str, Any]] = []
        self._conclusion: dict[str, Any] | None = None

    def split(self, dataset: Dataset) -> Dataset:
        """Returns the training set."""
        rest, held = hold_out(dataset, self._preset.run.holdout, derive_seed(self._preset.run.seed, SPLIT_SEED))
        self._use(held)
        return rest

    def note(self) -> str:
        return f"Held out for estimates: {self._held.transitions:,} transitions, in {self._held.episodes:,} segments"

    @property
    def best(self) -> dict[str, Any] | None:
        """The estimate with the highest lower bound, among those that the data supports if there are any.

        A policy that leads where the log never went may have the highest value, but the critics disagree about it.
        """
        rows = self._rows[::-1]
        return max(rows, key=lambda row: (row["verdict"] != "unsupported", row["interval"][0]), default=None)

    @property
    def prefers_best(self) -> bool:
        """Whether the best policy is clearly better than the last."""
        best = self.best
        return best is not None and best["interval"][0] > self._rows[-1]["interval"][1]

    def conclude(self, learner: Learner, step: int, tick: Callable[[], None]) -> dict[str, Any]:
        """What is reported of the delivered policy, which `learner` holds and which is that of `step`."""
        self._conclusion = {"step": step, **self._estimator.estimate(learner, lambda _: tick()).as_dict()}
        return self._conclusion

    def estimate(self, learner: Learner, step: int, tick: Callable[[], None]) -> dict[str, Any]:
        self._rows.append({"step": step, **self._estimator.estimate(learner, lambda _: tick()).as_dict()})
        return self._rows[-1]

    def write(self, path: Path) -> None:
        text = io.StringIO()
        table = csv.DictWriter(text, _COLUMNS, extrasaction="ignore")
        table.writeheader()
        table.writerows({**row, "low": row["interval"][0], "high": row["interval"][1]} for row in self._rows)
        write_atomically(path, text.getvalue().encode())

    def state_dict(self) -> dict[str, Any]:
        held = encode({name: getattr(self._held, name) for name in _STORED})
        return {"held": constant("held-out", held), "rows": self._rows, "conclusion": self._conclusion}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._use(Dataset(logged_space(self._preset), self._preset.action_space, **decode(state["held"]["value"])))
        self._rows = decode(state["rows"])
        self._conclusion = decode(state.get("conclusion"))

    def _use(self, held: Dataset) -> None:
        run, self._held = self._preset.run, held
        wanted, seed = Estimation(updates=run.estimate_updates), derive_seed(run.seed, ESTIMATE_SEED)
        self._estimator = Estimator(self._preset, held, wanted, seed, budget=run.updates)


def progress_line(row: dict[str, Any]) -> str:
    return f"Estimate at step {row['step']:,}: {row['value']:.5g}, behaviour policy {row['logged_value']:.5g}"


def verdict(best: dict[str, Any]) -> str:
    return f"The best policy, which --best takes, is that of step {best['step']:,}:\n{Estimate.from_dict(best)}"
