"""Wall time of whole commands, from launching Python to its exit.

    python benchmarks/commands.py [start-up] [defaults] [sweep] [predict] [slow-simulator] [--peer-python PYTHON]

`defaults` runs Stable-Baselines3 too; speed.py says how to install it.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

SHORT_RUNS = ["dqn CartPole-v1", "ppo CartPole-v1", "sac Pendulum-v1", "ppo CartPole-v1 --core lstm"]
PEER = """
import sys, stable_baselines3 as sb3
from stable_baselines3.common.evaluation import evaluate_policy
model = getattr(sb3, sys.argv[1].upper())("MlpPolicy", sys.argv[2], seed=0).learn(int(sys.argv[3]))
print("trained")
print(evaluate_policy(model, model.get_env(), 100)[0])
"""


def seconds(line: str, out: Path, **environment: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "all", *shlex.split(line), "--out", str(out), "--quiet"]
    subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def summary(run: Path) -> dict:
    return json.loads((run / "summary.json").read_text())


def start_up(folder: Path, _: str) -> Iterator[list[str]]:
    yield ["2,048 steps of", "Eager, s", "Compiled, warm cache", "Compiled, empty cache"]
    for number, run in enumerate(SHORT_RUNS):

        def took(compile: str, repeat: int, run: str = run, own: Path = folder / str(number)) -> float:
            line = f"train {run} --steps 2048 --compile {compile}"
            return seconds(line, own / f"{compile}{repeat}", TORCHINDUCTOR_CACHE_DIR=str(own / "cache"))

        cold, pairs = took("on", 0), [(took("off", repeat), took("on", repeat)) for repeat in (1, 2, 3)]
        eager, warm = map(statistics.median, zip(*pairs, strict=True))
        yield [f"`{run}`", f"{eager:.1f}", f"{warm / eager:.2f}×", f"{cold / eager:.1f}×"]


def defaults(folder: Path, peer_python: str) -> Iterator[list[str]]:
    from all import Run

    yield ["`all train`", "Steps", "Seconds", "Stable-Baselines3", "Share of its time", "Return", "Its return"]
    for agent, env in (("ppo", "CartPole-v1"), ("sac", "Pendulum-v1")):
        seconds(f"train {agent} {env} --steps 2048 --compile on", folder / f"{agent}-warming")
        ours, started = seconds(f"train {agent} {env}", folder / agent), time.perf_counter()
        steps = summary(folder / agent)["steps"]
        with subprocess.Popen([peer_python, "-u", "-c", PEER, agent, env, str(steps)], stdout=subprocess.PIPE) as peer:
            peer.stdout.readline()  # it has trained; its evaluation is not timed
            theirs, their_score = time.perf_counter() - started, float(peer.stdout.readline())
        cells = [
            f"{ours:.1f}",
            f"{theirs:.0f}",
            f"{ours / theirs:.2f}",
            f"{Run(folder / agent).evaluate(100).mean:.0f}",
        ]
        yield [f"`{agent} {env}`", f"{steps:,}", *cells, f"{their_score:.0f}"]


def sweep(folder: Path, _: str) -> Iterator[list[str]]:
    yield ["16 runs of 20,000 steps, two jobs", "Seconds", "The runs' own, over two", "Ratio"]
    took = seconds("sweep ppo CartPole-v1 --seeds 0-15 --steps 20000 --jobs 2", folder / "sweep")
    own = sum(summary(file.parent)["seconds"] for file in (folder / "sweep").rglob("summary.json")) / 2
    yield ["`ppo CartPole-v1`", f"{took:.1f}", f"{own:.1f}", f"{took / own:.2f}×"]


def predict(folder: Path, _: str) -> Iterator[list[str]]:
    import torch
    from torch import nn

    from all import load, train

    yield ["One observation, 64-64", "`predict`, µs", "The bare network, µs", "Ratio"]
    torch.set_num_threads(1)
    policy = load(train("ppo", "CartPole-v1", steps=1_000, out=folder / "policy", quiet=True).path)
    bare = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))
    batch = torch.zeros(1, 4)
    observation = batch[0].numpy()
    with torch.no_grad():
        calls = lambda: policy.predict(observation), lambda: bare(batch)
        turns = [[timeit.timeit(call, number=500) / 500 * 1e6 for call in calls] for _ in range(21)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    yield ["`ppo CartPole-v1`", f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}×"]


def slow_simulator(folder: Path, _: str) -> Iterator[list[str]]:
    import gymnasium

    from all import train

    def seconds_a_step(agent: str, env: str, pause: float, **settings: object) -> tuple[float, float]:
        """Of the run, and of its simulator alone, once updates have begun."""
        marks = []

        class Sleeping(gymnasium.Wrapper):
            def step(self, action: object) -> tuple:
                started = time.perf_counter()
                time.sleep(pause)
                row = super().step(action)
                marks.append((started, time.perf_counter() - started))
                return row

        out = folder / f"{agent}-{pause}"
        settings |= {"steps": 2_500, "eval_every": 0, "compile": "on", "threads": 1, "quiet": True}
        train(agent, lambda: Sleeping(gymnasium.make(env)), out=out, **settings)
        starts, own = zip(*marks[1_200:], strict=True)
        return (starts[-1] - starts[0]) / (len(starts) - 1), statistics.fmean(own)

    yield ["A simulator that sleeps as long as a step's updates", "Its ms a step", "The run's", "Ratio"]
    for agent in ("xqc", "sac"):
        learning, own = seconds_a_step(agent, "Pendulum-v1", 0)
        whole, own = seconds_a_step(agent, "Pendulum-v1", learning - own)
        yield [f"`{agent} Pendulum-v1`", f"{1e3 * own:.1f}", f"{1e3 * whole:.1f}", f"{whole / own:.2f}×"]


def main() -> None:
    tables = {"start-up": start_up, "defaults": defaults, "sweep": sweep, "predict": predict}
    tables["slow-simulator"] = slow_simulator
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            for number, row in enumerate(tables[name](Path(folder), options.peer_python)):
                print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (not number), flush=True)
        print()


if __name__ == "__main__":
    main()
