"""Trains the tuned presets on standard tasks, and writes their scores and learning curves.

    python benchmarks/scores.py --out runs/scores [--only REGEX] [--jobs N]

Repeating the command runs only what is unfinished.
"""

import argparse
import json
import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from all import Run, train
from all.experiments.reporting.curves import smoothed_returns


class Row(NamedTuple):
    env: str
    agent: str
    target: float
    published: str
    seeds: int = 3
    episodes: int = 30
    settings: tuple[tuple[str, object], ...] = ()

    @property
    def label(self) -> str:
        return f"{self.agent} {dict(self.settings).get('core', '')}".strip()

    @property
    def task(self) -> str:
        return self.env.rpartition(":")[2]


# Published scores are single runs from rl-baselines3-zoo's benchmark.md, some on earlier versions of an environment.
ROWS = [
    *(
        Row("CartPole-v1", agent, 475, "500")
        for agent in ["ppo", "dqn", "ddqn", "c51", "qrdqn", "iqn", "fqf", "rainbow", "bbf", "pqn", "sac", "a2c", "vpg"]
    ),
    *(Row("CartPole-v1", agent, 200, "") for agent in ("vac", "vqn", "vsarsa")),
    *(Row("Acrobot-v1", agent, -100, "−77") for agent in ("dqn", "rainbow")),
    Row("MountainCar-v0", "dqn", -130, "−101"),
    *(Row("Pendulum-v1", agent, -200, "−151 to −157", episodes=100) for agent in ("ddpg", "td3", "sac", "tqc")),
    Row("LunarLander-v3", "ppo", 200, "242"),
    Row("Hopper-v5", "ppo", 2_000, "2,410", seeds=1, episodes=10),
    Row("HalfCheetah-v5", "sac", 5_000, "9,535 at 1M steps", seeds=1, episodes=10),
]


def tuned_preset(task: str) -> str:
    names = {"LunarLander": "box2d", "Hopper": "mujoco", "HalfCheetah": "mujoco", "Pendulum": "continuous"}
    return next((preset for name, preset in names.items() if name in task), "classic_control")


def folder(out: Path, row: Row, seed: int) -> Path:
    return out / f"{row.task}_{row.label}_{seed}".replace(" ", "-")


def train_one(out: Path, row: Row, seed: int) -> None:
    options = {
        "preset": tuned_preset(row.task),
        "seed": seed,
        "threads": 1,
        "eval_every": 0,
        "eval_episodes": row.episodes,
    }
    train(row.agent, row.env, out=folder(out, row, seed), resume=True, quiet=True, **options, **dict(row.settings))


def finished(out: Path, row: Row) -> list[dict]:
    files = [folder(out, row, seed) / "summary.json" for seed in range(row.seeds)]
    return [summary for file in files if file.exists() and (summary := json.loads(file.read_text()))["finished"]]


def table(out: Path, rows: list[Row]) -> str:
    lines = ["| Environment | Agent | Steps | Each seed | Median | Target | Published |", "|---" * 7 + "|"]
    for row in rows:
        if summaries := finished(out, row):
            scores = [summary["evaluation"]["mean"] for summary in summaries]
            median, digits = statistics.median(scores), 2 * (abs(row.target) < 10)
            cells = [
                row.task,
                f"`{row.label}`",
                f"{round(summaries[0]['steps'], -3):,}",
                ", ".join(f"{s:.{digits}f}" for s in scores),
            ]
            cells += [f"{median:.{digits}f}" + " (missed)" * (median < row.target), f"{row.target}", row.published]
            lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def plot(out: Path, rows: list[Row], file: Path) -> None:
    rows = [row for row in rows if finished(out, row)]
    columns = 5
    lines = -(-len(rows) // columns)
    figure = Figure(figsize=(2.6 * columns, 1.9 * lines), layout="constrained")
    for index, row in enumerate(rows):
        axes = figure.add_subplot(lines, columns, index + 1)
        for seed in range(row.seeds):
            if (folder(out, row, seed) / "summary.json").exists():
                steps, returns = smoothed_returns(Run(folder(out, row, seed)).episodes)
                axes.plot(steps / 1000, returns, linewidth=1)
        axes.axhline(row.target, color="grey", linestyle=":", linewidth=1)
        axes.set_title(f"{row.label} on {row.task}", fontsize=9)
        axes.tick_params(labelsize=7)
    figure.supxlabel("Thousands of steps", fontsize=9)
    figure.supylabel("Training return", fontsize=9)
    figure.savefig(file, dpi=90)


def main(rows: list[Row], description: str, out: str) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(out))
    parser.add_argument("--only", default="", help="train only runs whose name, ENV_AGENT_SEED, matches")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--plot", type=Path, help="write the learning curves to this file")
    options = parser.parse_args()
    runs = [(row, seed) for seed in range(3) for row in rows if seed < row.seeds]
    chosen = [run for run in runs if re.search(options.only, folder(options.out, *run).name)]
    with ProcessPoolExecutor(options.jobs) as pool:
        for job in [pool.submit(train_one, options.out, *run) for run in chosen]:
            job.result()
    print(table(options.out, rows))
    if options.plot:
        plot(options.out, rows, options.plot)


if __name__ == "__main__":
    main(ROWS, __doc__, "runs/scores")
