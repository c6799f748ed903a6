"""Interrupts runs, resumes them, and checks that they end exactly as runs that were never stopped.

    python benchmarks/kills.py matrix    three kills each: replay and rollout, eager and captured, four simulators
    python benchmarks/kills.py soak      one run, killed 100 times
    python benchmarks/kills.py mixed     1,000 kills, hangups and simulator faults, with checkpoints by the clock

`--results FILE` keeps each row as it comes, and skips those that it has.
It exits with status 1 if anything differs. It needs Linux or macOS.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from all import Run, train
from all.core import Interrupted, RunError

# Each sitting is forked from a server that has done the slow imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["all.experiments", "torch.utils.tensorboard", "torch._inductor.compile_fx"])

SMALL = {"hidden": [32], "eval_episodes": 1, "eval_max_steps": 50, "threads": 1}
REPLAY = {"replay_start_size": 100, "replay_buffer_size": 500, "minibatch_size": 16, "update_frequency": 8}
ROLLOUT = {"n_envs": 2, "n_steps": 70, "epochs": 2, "minibatches": 2}
ATARI = {"preset": "fast", "n_envs": 2, "pixel_samples": 300, "sticky_actions": 0.25}
CASES = [
    ("dqn", "CartPole-v1", {**REPLAY, "prioritized": True}),
    ("ppo", "CartPole-v1", ROLLOUT),
    ("dqn", "LunarLander-v3", REPLAY),
    ("ppo", "LunarLander-v3", ROLLOUT),
    ("sac", "Hopper-v5", REPLAY),
    ("ppo", "Hopper-v5", ROLLOUT),
    ("dqn", "Breakout", {**REPLAY, **ATARI, "compress_frames": True}),
    ("ppo", "Breakout", {**ROLLOUT, **ATARI}),
]
MIXED = ("KILL", "KILL in a save", "HUP", "raise", "TERM", "nan", "KILL", "exit")


class Unreliable(gymnasium.Wrapper):
    """Fails, in the way that the file `fault` says, for as long as that file is in the working directory."""

    def step(self, action: Any) -> Any:
        observation, *rest = super().step(action)
        fault = os.readlink("fault") if os.path.islink("fault") else None
        if fault == "raise":
            raise ConnectionError("the simulator went away")
        if fault == "exit":
            sys.exit(0)
        return observation * float("nan") if fault else observation, *rest


def sit(agent: str, env: str, root: Path, options: dict[str, Any]) -> None:
    os.chdir(root)
    try:
        train(agent, env, **options)
    except Interrupted:
        sys.exit(128)
    except RunError as error:
        sys.exit(129 if os.path.islink("fault") else str(error))


class Outcome(NamedTuple):
    kills: int
    during_a_save: int
    episodes: int
    identical: bool


def results(folder: Path) -> list[Any]:
    run = Run(folder)
    rows = [{**row, "seconds": 0} for row in run.episodes + run.evaluations]
    return [rows, (folder / "policy.safetensors").read_bytes(), (folder / "best.safetensors").read_bytes()]


def latest_step(folder: Path, since: float) -> int:
    """As far as episodes.csv shows. Rows from before `since` may yet be trimmed."""
    file = folder / "episodes.csv"
    episodes = Run(folder).episodes if file.exists() and file.stat().st_mtime > since else []
    return episodes[-1]["step"] if episodes else 0


def kill_and_resume(
    agent: str, env: str, settings: dict[str, Any], kills: int, root: Path, seed: int = 0, kinds: Any = MIXED[:2]
) -> Outcome:
    """Each interruption, of the `kinds` in turn, comes after a random step."""
    chance = random.Random(seed)

    def start(name: str) -> Any:
        options = {**SMALL, **settings, "out": root / name, "resume": True, "quiet": True}
        process = PROCESSES.Process(target=sit, args=(agent, env, root, options))
        process.start()
        return process

    start("whole").join()
    folder, killed, during_a_save = root / "killed", 0, 0
    for number, step in enumerate(sorted(chance.uniform(0.05, 0.7) * settings["steps"] for _ in range(kills))):
        started, process = time.time(), start("killed")
        while process.is_alive() and latest_step(folder, started) < step:
            time.sleep(0.005)
        kind = kinds[number % len(kinds)]
        if kind.endswith("save"):
            while process.is_alive() and not is_saving(folder, started):
                time.sleep(0.0002)
        else:
            time.sleep(chance.uniform(0, 0.02))
        if kind.islower():
            (root / "fault").symlink_to(kind)
        elif process.is_alive():
            os.kill(process.pid, signal.Signals[f"SIG{kind.split()[0]}"])
        process.join()
        (root / "fault").unlink(missing_ok=True)
        killed += process.exitcode == (129 if kind.islower() else -9 if "KILL" in kind else 128)
        during_a_save += is_saving(folder, started)
    start("killed").join()
    return Outcome(killed, during_a_save, len(Run(folder).episodes), results(folder) == results(root / "whole"))


def is_saving(folder: Path, since: float) -> bool:
    try:
        return any(file.stat().st_mtime > since for file in folder.glob("checkpoint/*.partial"))
    except FileNotFoundError:
        return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["matrix", "soak", "mixed"])
    parser.add_argument("--results", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    short = {"steps": 2_000, "checkpoint_every": 150, "eval_every": 500}
    plan = [
        (*case[:2], {**case[2], **short, "compile": how}, 3) for case, how in itertools.product(CASES, ("off", "on"))
    ]
    if options.mode == "soak":
        long = {"steps": 40_000, "checkpoint_every": 200, "eval_every": 2_000, "update_frequency": 32, "n_envs": 4}
        plan = [("rainbow", "CartPole-v1", {**REPLAY, **long, "compile": "off"}, 100)]
    if options.mode == "mixed":
        flaky = {"wrapper": [f"{Path(__file__).resolve()}:Unreliable"], "replay_actions": "on", "compile": "off"}
        flaky |= {"steps": 12_000, "checkpoint_every": 0, "checkpoint_seconds": 0.05, "eval_every": 500}
        plan = [(*case[:2], {**case[2], **flaky, "seed": seed}, 50) for seed in range(10) for case in CASES[:2]]
    done = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    print("| Agent | Environment | Compile | Kills | During a save | Episodes | Identical |\n" + "|---" * 7 + "|")
    failed = False
    for number, (agent, env, settings, kills) in enumerate(plan):
        seed, kinds = options.seed + number, MIXED if options.mode == "mixed" else MIXED[:2]
        if (key := f"{options.mode} {number} {seed}") not in done:
            with tempfile.TemporaryDirectory() as root:
                done[key] = kill_and_resume(agent, env, settings, kills, Path(root), seed, kinds)
            if options.results:
                options.results.write_text(json.dumps(done))
        outcome = Outcome(*done[key])
        print("| " + " | ".join(map(str, (agent, env, settings["compile"], *outcome))) + " |", flush=True)
        failed |= not outcome.identical or outcome.kills < kills
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
