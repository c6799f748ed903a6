"""`all train bbf GAME --protocol 100k` on eight games, beside SPR's published scores.

    python benchmarks/atari.py [--games Pong Boxing] [--seeds 0 1 2] [--out runs/atari] [--plot docs/atari.png]

Runs go one at a time, each on all cores. Repeating the command resumes the one that was stopped, and skips those that
are done. The table is written to OUT/results.md after each. Other flags go to `all train`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from all.studies.analysis import plot
from all.studies.analysis.atari import human_normalized

# From the BBF paper's table (arXiv 2305.19452). Settings may be chosen on the first three games only.
SPR = {"Pong": -5.4, "Breakout": 19.6, "Boxing": 35.7}
SPR |= {"Asterix": 962, "MsPacman": 1_318, "Qbert": 866, "RoadRunner": 12_213, "Seaquest": 558}
HELD_OUT = list(SPR)[3:]


def finished(folder: Path) -> dict | None:
    """The run's summary."""
    file = folder / "summary.json"
    summary = json.loads(file.read_text()) if file.exists() else {}
    return summary if summary.get("finished") else None


def table(done: dict[str, list[dict]]) -> str:
    lines = ["| Game | Seeds | bbf | SPR | Normalized: bbf | SPR | Minutes, at most |", "|---" * 7 + "|"]
    normalized = {}
    for game, runs in done.items():
        score = statistics.fmean(run["evaluation"]["mean"] for run in runs)
        normalized[game] = ours, theirs = human_normalized(game, score), human_normalized(game, SPR[game])
        minutes = max(run["seconds"] for run in runs) / 60
        lines.append(
            f"| {game} | {len(runs)} | {score:,.1f} | {SPR[game]:,} | {ours:.2f} | {theirs:.2f} | {minutes:.0f} |"
        )
    for label, games in (("the five held out", HELD_OUT), ("all eight", SPR)):
        if done.keys() >= set(games):
            for name, statistic in (("Mean", statistics.fmean), ("Median", statistics.median)):
                ours, theirs = map(statistic, zip(*map(normalized.get, games), strict=True))
                lines.append(f"| {name} of {label} | | | | {ours:.2f} | {theirs:.2f} | |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--games", nargs="+", choices=SPR, default=list(SPR))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/atari"))
    parser.add_argument("--plot", type=Path, help="write the learning curves to this file")
    options, flags = parser.parse_known_args()
    done: dict[str, list[dict]] = {}
    for seed in options.seeds:
        for game in options.games:
            folder = options.out / game / f"seed-{seed}"
            if not finished(folder):
                start = ["train", "bbf", game, "--protocol", "100k", "--seed", str(seed), "--out", folder, *flags]
                call = ["resume", folder] if (folder / "config.json").exists() else start
                if status := subprocess.run([sys.executable, "-m", "all", *call]).returncode:
                    sys.exit(status)
            if summary := finished(folder):
                done.setdefault(game, []).append(summary)
                (options.out / "results.md").write_text(table(done))
    print(table(done))
    if options.plot:
        plot(options.out, options.plot)


if __name__ == "__main__":
    main()
