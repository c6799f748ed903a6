"""Estimates CartPole policies from one log, and sets each estimate beside the value that playing gives.

python benchmarks/estimates.py
"""

import statistics
import tempfile
from pathlib import Path

from all import train

# Steps of ppo, and the seed. After one step its weights are still random, and some such policies are lucky.
POLICIES = {"good": (50_000, 0), "middling": (600, 0), "random 0": (1, 0), "random 1": (1, 1)}
DISCOUNT = 0.99


def main(out: Path) -> None:
    options = {"eval_every": 0, "eval_episodes": 100, "quiet": True}
    runs = {
        name: train("ppo", "CartPole-v1", steps=steps, seed=seed, out=out / name, **options)
        for name, (steps, seed) in POLICIES.items()
    }
    data = runs["good"].collect(30_000, out / "data", noise=0.7, quiet=True)
    print("| Policy | Return | Discounted return | Estimate |\n|---|---|---|---|")
    for name, run in runs.items():
        lengths = run.summary["evaluation"]["lengths"]
        played = statistics.mean((1 - DISCOUNT**length) / (1 - DISCOUNT) for length in lengths)
        estimate = run.estimate(data, discount_factor=DISCOUNT, quiet=True)
        print(f"| {name} | {statistics.mean(lengths):.0f} | {played:.1f} | {estimate.value:.1f} |", flush=True)
    print(f"The log's own discounted return is {estimate.logged_value:.1f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
