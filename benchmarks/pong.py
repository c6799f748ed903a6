"""`all train ppo GAME --preset fast`, against the time that the bare emulator needs for a million random steps.

    python benchmarks/pong.py [--game Pong] [--seeds 0 1 2 3 4] [--plot pong.png]

Each run is timed from launching Python to its exit, with an empty compiler cache. The emulator is timed just before and
after it, on every core, for 32,000 steps each. Repeating the command runs only the seeds that are missing.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from floor import environment_seconds
from matplotlib.figure import Figure

from all import Run

EPISODES_IN_A_POINT = 16


def time_run(game: str, seed: int, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    command = [sys.executable, "-m", "all", "train", "ppo", game, "--preset", "fast", "--seed", str(seed)]
    before, started = environment_seconds(game, 16, 2_000), time.perf_counter()
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run([*command, "--out", folder], env={**os.environ, "TORCHINDUCTOR_CACHE_DIR": cache}, check=True)
    seconds, after = time.perf_counter() - started, environment_seconds(game, 16, 2_000)
    (folder / "timing.json").write_text(json.dumps({"seconds": seconds, "emulator": 1e6 * (before + after) / 2}))


def plot(game: str, folders: dict[int, Path], file: Path) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="Thousands of steps", ylabel="Score", title=f"ppo on {game}, --preset fast")
    for seed, folder in folders.items():
        run = Run(folder)
        steps, scores = np.array([(episode["step"] / 1000, episode["return"]) for episode in run.episodes]).T
        means = [scores[max(0, end - EPISODES_IN_A_POINT) : end].mean() for end in range(1, len(scores) + 1)]
        (line,) = axes.plot(steps, means, linewidth=1.2, label=f"seed {seed}")
        axes.plot(run.summary["steps"] / 1000, run.summary["evaluation"]["mean"], "o", color=line.get_color())
    axes.grid(alpha=0.3)
    axes.legend(title="Lines: training. Dots: evaluation", frameon=False, fontsize=8, title_fontsize=8)
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--out", type=Path, default=Path("runs/fast"))
    parser.add_argument("--plot", type=Path, help="write the learning curves to this file")
    options = parser.parse_args()
    folders, rows = {seed: options.out / f"{options.game}_{seed}" for seed in options.seeds}, {}
    for seed, folder in folders.items():
        if not (folder / "timing.json").exists():
            time_run(options.game, seed, folder)
        seconds, emulator = json.loads((folder / "timing.json").read_text()).values()
        rows[seed] = Run(folder).summary["evaluation"]["mean"], seconds, emulator, seconds / emulator
    rows["Median"] = [statistics.median(column) for column in zip(*rows.values(), strict=True)]
    print("| Seed | Evaluation | Seconds | The emulator's million | Share of that |\n" + "|---" * 5 + "|")
    for name, row in rows.items():
        print("| {} | {:.1f} | {:.0f} | {:.0f} | {:.0%} |".format(name, *row))
    if options.plot:
        plot(options.game, folders, options.plot)


if __name__ == "__main__":
    main()
