"""Trains the offline agents' default presets on collected data, and d3rlpy's agents on the same transitions.

    python benchmarks/offline.py --out runs/offline [--only REGEX] [--jobs N] [--d3rlpy PYTHON]

Repeating the command runs only what is unfinished. PYTHON is that of an environment with d3rlpy in it.
"""

import argparse
import json
import re
import statistics
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scores import tuned_preset

from all import train
from all.datasets import read_dataset

SEEDS, UPDATES, EPISODES = 3, 15_000, 30
TEACHERS = {"CartPole-v1": "ppo", "Pendulum-v1": "sac"}


class Data(NamedTuple):
    env: str
    noise: float
    steps: int
    targets: dict[str, float | None]  # by agent; `None` is there to compare with


LEARNERS = ["td3bc", "iql", "cql", "bcq", "crr", "plas", "awac", "rebrac"]
DATA = {
    "cartpole-noisy": Data("CartPole-v1", 0.7, 30_000, {"bc": 450, "bcq": 250, "cql": 250}),
    "cartpole-random": Data("CartPole-v1", 1.0, 30_000, {"cql": 120}),
    "pendulum-noisy": Data("Pendulum-v1", 0.8, 30_000, {**dict.fromkeys(LEARNERS, -400), "bc": None}),
    "pendulum-clean": Data("Pendulum-v1", 0.0, 10_000, {**dict.fromkeys([*LEARNERS, "bear", "bc"], -300), "td3": None}),
}


def collect(out: Path) -> None:
    for name, data in DATA.items():
        if not (out / "data" / name).exists():
            options = {"threads": 1, "eval_every": 0, "eval_episodes": EPISODES, "resume": True, "quiet": True}
            teacher = train(
                TEACHERS[data.env], data.env, out=out / f"teacher_{data.env}", preset=tuned_preset(data.env), **options
            )
            teacher.collect(data.steps, out / "data" / name, noise=data.noise, quiet=True)


def train_ours(out: Path, name: str, agent: str, seed: int) -> None:
    options = {"seed": seed, "threads": 1, "eval_every": 0, "eval_episodes": EPISODES, "resume": True, "quiet": True}
    options["preset"] = tuned_preset(DATA[name].env)
    folder = out / f"{name}_{agent}_{seed}"
    train(agent, DATA[name].env, dataset=out / "data" / name, updates=UPDATES, out=folder, **options)


def train_peer(out: Path, name: str, agent: str, python: Path) -> None:
    result, arrays = out / f"{name}_{agent}_d3rlpy.json", out / f"{name}_{agent}_d3rlpy.npz"
    if not result.exists():
        data = read_dataset(out / "data" / name)
        np.savez(arrays, **{key: getattr(data, key) for key in ("observations", "actions", "rewards", "done", "mask")})
        script = Path(__file__).with_name("offline_d3rlpy.py")
        subprocess.run([python, script, agent, DATA[name].env, arrays, str(UPDATES), str(EPISODES), result], check=True)
        arrays.unlink()


def table(out: Path) -> str:
    lines = ["| Data | It scores | Agent | Each seed | Median | Target | d3rlpy |", "|---" * 7 + "|"]
    for name, data in DATA.items():
        logged = read_dataset(out / "data" / name).returns().mean()
        for agent, target in data.targets.items():
            files = [out / f"{name}_{agent}_{seed}/summary.json" for seed in range(SEEDS)]
            summaries = [json.loads(file.read_text()) for file in files if file.exists()]
            if scores := [summary["evaluation"]["mean"] for summary in summaries if summary["finished"]]:
                median, peer = statistics.median(scores), out / f"{name}_{agent}_d3rlpy.json"
                cells = [name, f"{logged:.0f}", f"`{agent}`", ", ".join(f"{score:.0f}" for score in scores)]
                cells += [f"{median:.0f}" + " (missed)" * (target is not None and median < target), f"{target or ''}"]
                cells += [f"{json.loads(peer.read_text())['mean']:.0f}" if peer.exists() else ""]
                lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/offline"))
    parser.add_argument("--only", default="", help="train only runs named so: DATA_AGENT_SEED or DATA_AGENT_d3rlpy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--d3rlpy", type=Path, metavar="PYTHON", help="also train d3rlpy's agents, on one seed")
    options = parser.parse_args()
    collect(options.out)
    pairs = [(name, agent) for name, data in DATA.items() for agent in data.targets]
    runs = {f"{n}_{a}_{seed}": (train_ours, options.out, n, a, seed) for seed in range(SEEDS) for n, a in pairs}
    if options.d3rlpy:
        shared = [(n, a) for n, a in pairs if a != "rebrac"]
        runs |= {f"{n}_{a}_d3rlpy": (train_peer, options.out, n, a, options.d3rlpy) for n, a in shared}
    with ProcessPoolExecutor(options.jobs) as pool:
        for job in [pool.submit(*run) for label, run in runs.items() if re.search(options.only, label)]:
            job.result()
    print(table(options.out))


if __name__ == "__main__":
    main()
