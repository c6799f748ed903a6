"""What makes a comparison unfair, or its intervals too narrow."""

import json
import math
from collections.abc import Iterator

from all.core.settings import flag
from all.environments.protocols import PROTOCOLS
from all.storage.delivery import limit_warnings
from all.studies.analysis.results import LAST_EPISODES, Groups, Result, environments, listed, shared_environments

FEWEST_RUNS = 6  # an interval lies within the range of n runs, which misses their median 2 times in 2^n
_PART_OF_THE_TASK = (
    "env_kwargs",
    "max_episode_steps",
    "wrapper",
    "vary",
    "eval_env",
    "eval_env_kwargs",
    "eval_opponents",
)


def caveats(groups: Groups) -> Iterator[str]:
    by_environment, shared = environments(groups), shared_environments(groups)
    results = [result for runs in by_environment.values() for result in runs]
    for env, runs in by_environment.items():
        yield from _unequal_conditions(env, runs)
    sticky = sorted({result.settings["sticky_actions"] for result in results if result.is_atari})
    if len(sticky) > 1:
        yield f"Sticky actions differ between runs: {listed(sticky)}."
    if len(protocols := sorted({result.protocol for result in results if result.is_atari})) > 1:
        yield f"Protocols differ between runs: {listed(protocols)}."
    yield from dict.fromkeys(filter(None, map(_departure, results)))
    if unfinished := [result.path for result in results if not result.summary.get("finished")]:
        yield f"Not finished: {listed(unfinished)}."
    if beyond := [result.path for result in results if limit_warnings(result.summary)]:
        yield f"Not known to keep their limits: {listed(beyond)}."
    if len({result.is_evaluated for result in results}) > 1:
        yield f"Some scores are evaluations, and others the mean of the last {LAST_EPISODES} training episodes."
    if not shared:
        yield "No environment has runs of every agent, so each aggregate covers different ones."
    elif partial := [env for env in by_environment if env not in shared]:
        yield f"Left out of the aggregate, since not every agent ran there: {listed(partial)}."
    if len({by_environment[env][0].has_human_score for env in shared}) > 1:
        yield "Only some environments have a human score, so the aggregate is of raw scores."
    yield from _seed_problems(groups, shared)


def _departure(result: Result) -> str | None:
    """How a run's score differs from one that a paper with its protocol would report."""
    if not (usual := PROTOCOLS[result.protocol].usual):
        return None
    actual = {name: result.settings.get(name) for name in ("steps", "eval_max_steps")}
    if result.summary.get("finished"):  # `--time` may have ended it early
        actual["steps"] = min(actual["steps"] or math.inf, max(result.budget, result.summary.get("steps", 0)))
    if result.is_evaluated and result.delivered:
        actual["eval_episodes"] = min(result.delivered["episodes"], usual.get("eval_episodes", 0))
    names = [name for name, value in actual.items() if usual.get(name, value) != value]
    flags = " and ".join(f"{flag(name)} {usual[name]}" for name in names)
    return f"The protocol {result.protocol} has {flags}, and some runs do not." if names else None


def _unequal_conditions(env: str, runs: list[Result]) -> Iterator[str]:
    budgets = sorted({result.budget for result in runs})
    overshoot = max(result.settings.get("n_envs", 1) for result in runs)
    if budgets[-1] - budgets[0] >= overshoot:
        yield f"Budgets differ on {env}: from {budgets[0]:,} to {budgets[-1]:,} steps."
    pieces = [result.piece for result in runs if result.delivered] or [0]
    if min(pieces) and len(pieces) < len(runs):
        yield f"No episode ended on {env}, so a run with no final evaluation may be scored on another length."
    if 0 < (shortest := min(pieces)) < (longest := max(pieces)):
        scaled = "" if runs[0].measure else f" Returns are scaled to {shortest:,}."
        yield f"No episode ended on {env}, and evaluations were cut after {shortest:,} to {longest:,} steps.{scaled}"
    paces = [result.pace for result in runs if result.delivered] or [0]
    if 0 < min(paces) < max(paces):
        yield (
            f"A count of steps ends episodes on {env}, and a step took from {min(paces):.4g} to {max(paces):.4g} units "
            "of time. Returns are scaled to the shortest."
        )
    if len(references := sorted({result.reference for result in runs} - {""})) > 1:
        yield f"Different environments are counted as {env}: {listed(references)}."
    for name in _PART_OF_THE_TASK:
        if len({json.dumps(result.settings.get(name) or None, sort_keys=True) for result in runs}) > 1:
            yield f"{flag(name)} differs between the runs on {env}."


def _seed_problems(groups: Groups, shared: list[str]) -> Iterator[str]:
    seeds = {
        f"{agent} on {env}": [result.settings.get("seed") for result in results]
        for agent, runs in groups.items()
        for env, results in runs.items()
    }
    if lone := [name for name, own in seeds.items() if len(own) == 1]:
        yield f"One run cannot show the spread between seeds: {listed(lone)}."
    elif few := [
        agent for agent, runs in groups.items() if sum(len(runs[env]) for env in shared or runs) < FEWEST_RUNS
    ]:
        yield f"With under {FEWEST_RUNS} runs, an interval is too narrow to cover 95%: {listed(few)}."
    if repeated := [name for name, own in seeds.items() if len(set(own)) < len(own)]:
        yield f"A seed is counted more than once: {listed(repeated)}."
    if uneven := [agent for agent, runs in groups.items() if len({len(runs[env]) for env in shared}) > 1]:
        yield f"Environments with more runs weigh more in the aggregate of {listed(uneven)}."
