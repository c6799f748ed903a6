"""`all compare`: scores for each environment, their interquartile mean, and the probability of improvement."""

import itertools
import logging
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from all.studies.analysis.atari import human_normalized
from all.studies.analysis.caveats import caveats
from all.studies.analysis.estimates import estimate_improvement, estimate_iqm
from all.studies.analysis.results import Folders, environments, read_groups, shared_environments

_log = logging.getLogger("all")


@dataclass(frozen=True)
class Comparison:
    """`agents` gives each name its `iqm`, `interval` and `environments`. `improvement` has a row for each pair."""

    agents: dict[str, dict[str, Any]]
    improvement: list[dict[str, Any]]
    human_normalized: bool
    warnings: list[str]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        agents = self.agents.values()
        rows = [["Mean ± std (runs)", *self.agents]]
        for env in sorted({env for agent in agents for env in agent["environments"]}):
            cells = [agent["environments"].get(env) for agent in agents]
            rows.append([env, *(f"{c['mean']:.2f} ± {c['std']:.2f} ({len(c['scores'])})" if c else "-" for c in cells)])
        title, digits = ("Human-normalized IQM", 3) if self.human_normalized else ("IQM", 2)
        rows.append([f"{title} [95%]", *(_with_interval(agent["iqm"], agent["interval"], digits) for agent in agents)])
        pairs = [
            [f"{pair['agent']} over {pair['over']}", _with_interval(pair["probability"], pair["interval"], 2)]
            for pair in self.improvement
        ]
        return aligned(rows) + (f"\n\nProbability of improvement [95%]\n{aligned(pairs)}" if pairs else "")


def compare(folders: Folders, measure: str | None = None) -> Comparison:
    """Compare the agents whose runs lie in or under `folders`, with stratified-bootstrap 95% intervals."""
    groups = read_groups(folders, measure)
    by_environment, shared = environments(groups), shared_environments(groups)
    normalized = all(by_environment[env][0].has_human_score for env in shared or by_environment)
    scores = {
        agent: {env: np.array([result.score for result in results]) for env, results in sorted(runs.items())}
        for agent, runs in groups.items()
    }
    agents: dict[str, dict[str, Any]] = {}
    for agent, own in scores.items():
        iqm, *interval = estimate_iqm(
            [human_normalized(env, own[env]) if normalized else own[env] for env in shared or own]
        )
        agents[agent] = {"iqm": iqm, "interval": interval, "environments": {env: _summary(own[env]) for env in own}}
    improvement = []
    for agent, other in itertools.combinations(sorted(agents, key=lambda name: -agents[name]["iqm"]), 2):
        if both := [env for env in scores[agent] if env in scores[other]]:
            chance, *interval = estimate_improvement(*([scores[name][env] for env in both] for name in (agent, other)))
            improvement.append({"agent": agent, "over": other, "probability": chance, "interval": interval})
    warnings = list(caveats(groups))
    for warning in warnings:
        _log.warning("Warning: %s", warning)
    return Comparison(agents, improvement, normalized, warnings)


def _summary(scores: np.ndarray) -> dict[str, Any]:
    return {"mean": float(scores.mean()), "std": float(scores.std()), "scores": scores.tolist()}


def _with_interval(value: float, interval: list[float], digits: int) -> str:
    return f"{value:.{digits}f} [{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows)
