"""Estimates three CartPole policies from one log, and sets each estimate beside the value that playing gives.

    python benchmarks/estimates.py

The good and the middling one are ppo, after long and short training. The random one is a clone of random play.
"""

import statistics
import tempfile
from pathlib import Path

from all import train

ENV, DISCOUNT = "CartPole-v1", 0.99


def main(out: Path) -> None:
    options = {"eval_every": 0, "eval_episodes": 100, "quiet": True}
    good = train("ppo", ENV, steps=50_000, out=out / "good", **options)
    middling = train("ppo", ENV, steps=2_500, out=out / "middling", **options)
    random_play = good.collect(1_000, out / "random-play", noise=1, quiet=True)
    random = train("bc", ENV, dataset=random_play, updates=1_000, out=out / "random", **options)
    data = good.collect(30_000, out / "data", noise=0.7, quiet=True)
    print("| Policy | Return | Discounted return | Estimate | Verdict |\n|---|---|---|---|---|")
    for run in (good, middling, random):
        lengths = run.summary["evaluation"]["lengths"]
        played = statistics.mean((1 - DISCOUNT**length) / (1 - DISCOUNT) for length in lengths)
        estimate = run.estimate(data, discount_factor=DISCOUNT, quiet=True)
        figures = f"{statistics.mean(lengths):.0f} | {played:.1f} | {estimate.value:.1f}"
        print(f"| {run.path.name} | {figures} | {estimate.verdict} |", flush=True)
    print(f"The log's own discounted return is {estimate.logged_return:.1f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
