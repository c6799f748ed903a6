"""Tunes the rules of simulators_textbook.py again, and scores them beside random play.

    python benchmarks/rules.py [--only REGEX] [--held-out] [--score] [--episodes N]

It prints the constants to copy into the source. `--score` scores the source's constants instead, and `--held-out` takes
the simulators of simulators_held_out.py. Tuning needs scipy, and never plays the seeds under 1,000, which score.
"""

import argparse
import copy
import dataclasses
import importlib
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.simulators_textbook import TEXTBOOK, Plant

FIRST_TUNING_SEED = 1_000_000


def episode(simulator: Plant, seed: int, rule: Callable[[Any], Any] | None) -> Iterator[tuple[Any, float]]:
    """Each observation and reward. With no rule, it plays at random among the actions that are allowed."""
    observation, info = simulator.reset(seed=seed)
    if rule is None:
        actions = copy.deepcopy(simulator.action_space)
        actions.seed(seed + 2**32)  # the same seed would draw the simulator's own numbers
    terminated = truncated = False
    while not (terminated or truncated):
        action = rule(observation) if rule else actions.sample(info.get("action_mask"))
        observation, reward, terminated, truncated, info = simulator.step(action)
        yield observation, reward


def returns(kind: type[Plant], seeds: Iterable[int], new_rule: Callable[[], Any] = lambda: None) -> list[float]:
    simulator = kind()
    return [sum(reward for _, reward in episode(simulator, seed, new_rule())) for seed in seeds]


def tune(kind: type[Plant]) -> dict[str, float]:
    """Differential evolution finds the valley and Nelder-Mead its floor, with every trial on the same episodes."""
    from scipy.optimize import differential_evolution, minimize

    fields = dataclasses.fields(kind.Rule)
    low, high = np.array([each.metadata["range"] for each in fields]).T
    seeds, size = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + kind.tuning_episodes), len(fields)

    def constants(point: np.ndarray) -> dict[str, float]:
        return {
            each.name: float(f"{value:.4g}") for each, value in zip(fields, low + point * (high - low), strict=True)
        }

    def loss(point: np.ndarray) -> float:
        trial = constants(point)
        return -statistics.fmean(returns(kind, seeds, lambda: kind.Rule(**trial)))

    bounds = [(0, 1)] * size
    start = differential_evolution(loss, bounds, popsize=4, maxiter=4, tol=0, polish=False, rng=0).x
    simplex = np.vstack([start, start + np.diag(np.where(start < 0.5, 0.15, -0.15))])
    options = {"initial_simplex": simplex, "maxfev": 25 * size, "xatol": 0.005, "fatol": np.inf}
    return constants(minimize(loss, start, method="Nelder-Mead", bounds=bounds, options=options).x)


def report(kind: type[Plant], constants: dict[str, float], episodes: int) -> str:
    def score(*new_rule: Callable[[], Any]) -> str:
        scores = returns(kind, range(episodes), *new_rule)
        return f"{statistics.fmean(scores):,.1f} ± {statistics.stdev(scores) / episodes**0.5:,.1f}"

    return f"{kind.__name__}: random {score()}, rule {score(lambda: kind.Rule(**constants))} with {constants}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="")
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--score", action="store_true")
    parser.add_argument("--episodes", type=int, default=100)
    args = parser.parse_args()
    for kind in importlib.import_module("benchmarks.simulators_held_out").HELD_OUT if args.held_out else TEXTBOOK:
        if re.search(args.only, kind.__name__):
            constants = dataclasses.asdict(kind.Rule()) if args.score else tune(kind)
            print(report(kind, constants, args.episodes), flush=True)


if __name__ == "__main__":
    main()
