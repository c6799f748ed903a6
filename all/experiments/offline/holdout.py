"""`--holdout`: with no simulator, a run's policy is chosen on some held-out episodes, and judged on the others."""

import csv
import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from all.core.random import derive_seed
from all.core.saving import constant, decode, encode
from all.datasets import Dataset
from all.datasets.splitting import hold_out, independent_episodes, subset
from all.drivers.learner import Learner
from all.experiments.evaluation.intervals import student_bound
from all.experiments.offline.estimation import Estimation, Estimator
from all.experiments.offline.logged import logged_space
from all.experiments.offline.verdict import MOST_UNSUPPORTED, describe, reported
from all.presets.run_preset import RunPreset
from all.storage.files import write_atomically

SPLIT_SEED, ESTIMATE_SEED = 2, 3
CHOOSING_SHARE = 1 / 3  # the verdict matters more than the choice
_STORED = ("observations", "actions", "rewards", "done", "mask", "extras")
_COLUMNS = ("step", "value", "logged_value", "difference", "low", "high", "distance", "unsupported", "verdict")


class Holdout:
    """The held-out episodes, and each estimate so far. A checkpoint holds both, so resuming needs no file."""

    def __init__(self, preset: RunPreset) -> None:
        self._preset = preset
        self._rows: list[dict[str, Any]] = []
        self._gains: dict[str, np.ndarray] = {}  # of the "best" policy and the "last", in each episode that chooses
        self._fresh: Dataset | None = None  # none if only one episode is held out

    def split(self, dataset: Dataset, is_new: np.ndarray) -> Dataset:
        """Returns the training set. `used` then says of each transition whether it trains or chooses the policy, as
        do all that are not new to its `--init`."""
        held = hold_out(dataset, self._preset.run.holdout, derive_seed(self._preset.run.seed, SPLIT_SEED))
        lengths = independent_episodes(dataset, held).lengths
        choosing = lengths[: max(1, int(CHOOSING_SHARE * len(lengths)))].sum()
        fresh = held & is_new & (np.cumsum(held) > choosing)
        self._choose_on(independent_episodes(dataset, held & ~fresh))
        self._fresh = independent_episodes(dataset, fresh) if fresh.any() else None
        self.used = ~fresh
        return subset(dataset, ~held)

    def note(self) -> str:
        fresh = self._fresh.episodes if self._fresh else 0
        return f"Held-out episodes: {self._choosing.episodes:,} to choose the policy, and {fresh:,} to judge it"

    @property
    def best(self) -> dict[str, Any] | None:
        """The estimate with the highest lower bound, among those that the data supports if there are any."""
        return max(self._rows[::-1], key=lambda row: (_is_supported(row), row["interval"][0]), default=None)

    @property
    def prefers_best(self) -> bool:
        """Whether the best policy is clearly better than the last, by a paired t-test on the episodes that choose."""
        best = self.best
        if best is None or "best" not in self._gains or self._choosing.episodes < 2:
            return False
        if best["verdict"] == "better" and not _is_supported(self._rows[-1]):
            return True  # the last one's gains mean nothing
        lead = self._gains["best"] - self._gains["last"]
        return bool(lead.mean() > student_bound(len(lead) - 1) * lead.std(ddof=1) / math.sqrt(len(lead)))

    def estimate(self, learner: Learner, step: int, tick: Callable[[], object]) -> dict[str, Any]:
        """For choosing. Its figures flatter the policy that they pick, so `conclude` gives those to report."""
        estimate, self._gains["last"] = self._estimator.estimate(learner, lambda _: tick())
        self._rows.append({"step": step, **estimate.figures()})
        if self._rows[-1] is self.best:
            self._gains["best"] = self._gains["last"]
        return self._rows[-1]

    def conclude(self, learner: Learner, step: int, tick: Callable[[], object]) -> dict[str, Any]:
        """What is reported of the delivered policy, which `learner` holds and which is that of `step`."""
        estimator = self._estimator_for(self._fresh) if self._fresh else self._estimator
        estimate, _ = estimator.estimate(learner, lambda _: tick(), is_fresh=self._fresh is not None)
        return {"step": step, **estimate.as_dict()}

    def write(self, path: Path) -> None:
        text = io.StringIO()
        table = csv.DictWriter(text, _COLUMNS, extrasaction="ignore")
        table.writeheader()
        table.writerows({**reported(row), "low": row["interval"][0], "high": row["interval"][1]} for row in self._rows)
        write_atomically(path, text.getvalue().encode())

    def state_dict(self) -> dict[str, Any]:
        state = {"held": _packed("held-out", self._choosing), "rows": self._rows}
        if self._fresh:
            state["fresh"] = _packed("fresh", self._fresh)
        if self._gains:
            state["gains"] = encode(self._gains)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._choose_on(self._unpacked(state["held"]))
        self._fresh = self._unpacked(state["fresh"]) if "fresh" in state else None
        self._rows, self._gains = decode(state["rows"]), decode(state.get("gains", {}))

    def _choose_on(self, episodes: Dataset) -> None:
        self._choosing, self._estimator = episodes, self._estimator_for(episodes)

    def _estimator_for(self, episodes: Dataset) -> Estimator:
        run = self._preset.run
        wanted, seed = Estimation(updates=run.estimate_updates), derive_seed(run.seed, ESTIMATE_SEED)
        return Estimator(self._preset, episodes, wanted, seed, budget=run.updates)

    def _unpacked(self, packed: dict[str, Any]) -> Dataset:
        return Dataset(logged_space(self._preset), self._preset.action_space, **decode(packed["value"]))


def _is_supported(row: dict[str, Any]) -> bool:
    return bool(row["unsupported"] <= MOST_UNSUPPORTED)


def _packed(name: str, episodes: Dataset) -> dict[str, Any]:
    return constant(name, encode({field: getattr(episodes, field) for field in _STORED}))


def progress_line(row: dict[str, Any]) -> str:
    return f"Step {row['step']:,}: scored on the held-out episodes that choose the policy"


def verdict(conclusion: dict[str, Any]) -> str:
    return f"The policy of step {conclusion['step']:,}:\n{describe(conclusion)}"
