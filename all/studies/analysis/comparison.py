"""`all compare`: scores for each environment, their aggregates and profile, and the probability of improvement."""

import itertools
import logging
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from all.experiments.evaluation.scores import number
from all.studies.analysis.atari import human_normalized
from all.studies.analysis.caveats import caveats
from all.studies.analysis.estimates import AGGREGATES, estimate, estimate_improvement, estimate_profile
from all.studies.analysis.results import Folders, environments, read_groups, shared_environments

THRESHOLDS = 0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0  # of the performance profile, in human-normalized scores
_TITLES = {"median": "median", "mean": "mean", "iqm": "IQM", "optimality_gap": "optimality gap"}
_log = logging.getLogger("all")


@dataclass(frozen=True)
class Comparison:
    """`agents` gives each name its `iqm`, `interval` and `environments`. `improvement` has a row for each pair.

    Human-normalized scores also give an agent its `median`, `mean` and `optimality_gap`, each with an interval such as
    `median_interval`, and its `profile`. Single runs give an interval of `None`.
    """

    agents: dict[str, dict[str, Any]]
    improvement: list[dict[str, Any]]
    human_normalized: bool
    warnings: list[str]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        agents = self.agents.items()
        rows = [["Mean ± std (runs)", *self.agents]]
        for env in sorted({env for _, agent in agents for env in agent["environments"]}):
            cells = [agent["environments"].get(env) for _, agent in agents]
            rows.append([env, *(_with_spread(**cell) if cell else "-" for cell in cells)])
        if self.human_normalized:
            for key, title in _TITLES.items():
                cells = [_with_interval(own[key], own[_interval_key(key)], "{:.3f}".format) for _, own in agents]
                rows.append([f"Human-normalized {title} [95%]", *cells])
            rows.append(["Performance profile [95%]", *[""] * len(agents)])
            for i, threshold in enumerate(THRESHOLDS):
                points = [own["profile"][i] for _, own in agents]
                cells = [_with_interval(point["fraction"], point["interval"]) for point in points]
                rows.append([f"  Runs above {threshold:g}", *cells])
        else:
            rows.append(["IQM [95%]", *(_with_interval(own["iqm"], own["interval"], number) for _, own in agents)])
        pairs = [
            [f"{pair['agent']} over {pair['over']}", _with_interval(pair["probability"], pair["interval"])]
            for pair in self.improvement
        ]
        return aligned(rows) + (f"\n\nProbability of improvement [95%]\n{aligned(pairs)}" if pairs else "")


def compare(folders: Folders, measure: str | None = None, mix_protocols: bool = False) -> Comparison:
    """Compare the agents whose runs lie in or under `folders`, with stratified-bootstrap 95% intervals."""
    groups = read_groups(folders, measure, mix_protocols)
    by_environment, shared = environments(groups), shared_environments(groups)
    normalized = all(by_environment[env][0].has_human_score for env in shared or by_environment)
    scores = {
        agent: {env: np.array([result.score for result in results]) for env, results in sorted(runs.items())}
        for agent, runs in groups.items()
    }
    agents: dict[str, dict[str, Any]] = {}
    for agent, own in scores.items():
        strata = [human_normalized(env, own[env]) if normalized else own[env] for env in shared or own]
        agents[agent] = _aggregates(strata, normalized) | {"environments": {env: _summary(own[env]) for env in own}}
    improvement, sign = [], -1 if any(runs[0].is_less_better for runs in by_environment.values()) else 1
    for agent, other in itertools.combinations(sorted(agents, key=lambda name: -sign * agents[name]["iqm"]), 2):
        if both := [env for env in scores[agent] if env in scores[other]]:
            chance = estimate_improvement(*([sign * scores[name][env] for env in both] for name in (agent, other)))
            improvement.append(
                {"agent": agent, "over": other, "probability": chance.value, "interval": chance.interval}
            )
    warnings = list(caveats(groups))
    for warning in warnings:
        _log.warning("Warning: %s", warning)
    return Comparison(agents, improvement, normalized, warnings)


def _aggregates(strata: list[np.ndarray], normalized: bool) -> dict[str, Any]:
    """All but the IQM mean little unless environments share a scale."""
    found: dict[str, Any] = {}
    for name in AGGREGATES if normalized else ["iqm"]:
        aggregate = estimate(AGGREGATES[name], strata)
        found[name], found[_interval_key(name)] = aggregate.value, aggregate.interval
    if normalized:
        found["profile"] = [
            {"threshold": threshold, "fraction": above.value, "interval": above.interval}
            for threshold, above in zip(THRESHOLDS, estimate_profile(strata, THRESHOLDS), strict=True)
        ]
    return found


def _interval_key(aggregate: str) -> str:
    return "interval" if aggregate == "iqm" else f"{aggregate}_interval"


def _summary(scores: np.ndarray) -> dict[str, Any]:
    return {"mean": float(scores.mean()), "std": statistics.pstdev(scores.tolist()), "scores": scores.tolist()}


def _with_spread(mean: float, std: float, scores: list[float]) -> str:
    spread = f" ± {number(std)}" if len(scores) > 1 else ""
    return f"{number(mean)}{spread} ({len(scores)})"


def _with_interval(value: float, interval: list[float] | None, shown: Callable[[float], str] = "{:.2f}".format) -> str:
    return f"{shown(value)} [{', '.join(map(shown, interval)) if interval else 'none'}]"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in rows
    )
