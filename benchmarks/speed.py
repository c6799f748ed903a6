"""Steady-state training steps a second, beside Stable-Baselines3, SBX and RLtools, on the same work.

The peers live in an environment of their own:

    python -m venv peers
    peers/bin/pip install torch==2.13.0 stable-baselines3 sb3-contrib sbx-rl ale-py opencv-python-headless
    peers/bin/pip install "rltools[mkl]"
    python benchmarks/speed.py --peer-python peers/bin/python [--only REGEX] [--rounds N]

Each library trains in a process of its own. After warming up they take turns at short slices, so that a noisy machine
slows all alike. Each figure is the median slice; for Stable-Baselines3, at the better of its thread counts.
The floor is the bare environment plus the bare arithmetic. Start-up is the time of a process that makes one slice,
with an empty compiler cache and then a full one. Set DEVICE=cuda to train on a GPU.

On a busy machine, set CLOCK=cpu: each library then has one thread, and its CPU time counts. A peer may have a Python of
its own, as in `--peers rltools=PYTHON`. The peer `earlier=PYTHON` is another version of this library.
"""

import argparse
import contextlib
import importlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple


class Work(NamedTuple):
    agent: str
    env: str
    n_envs: int
    hidden: list[int]
    batch: int
    update_frequency: int  # of replay agents
    slice_steps: int
    threads: tuple[int, ...]
    n_steps: int = 128  # of rollout agents
    epochs: int = 4
    lstm: int = 0  # units; the actor and the critic each have their own
    is_batched: bool = False

    def source(self) -> Any:
        import gymnasium

        return gymnasium.make_vec(self.env, self.n_envs, "vector_entry_point") if self.is_batched else self.env


WORK = {
    "DQN, CartPole": Work("dqn", "CartPole-v1", 1, [64, 64], 64, 1, 2_000, (1, 2)),
    "PPO, CartPole": Work("ppo", "CartPole-v1", 8, [64, 64], 256, 0, 5_120, (1, 2)),
    "SAC, Pendulum": Work("sac", "Pendulum-v1", 1, [256, 256], 256, 1, 100, (1, 2)),
    "SAC, Pendulum, small": Work("sac", "Pendulum-v1", 1, [64, 64], 100, 1, 500, (1, 2)),
    "PPO, Pong": Work("ppo", "Pong", 8, [512], 256, 0, 2_048, (2,)),
    "DQN, Pong": Work("dqn", "Pong", 1, [512], 32, 4, 200, (2,)),
    # rl-baselines3-zoo's rollouts and epochs for CartPole without velocities
    "Recurrent PPO, CartPole": Work("ppo", "CartPole-v1", 8, [64], 256, 0, 512, (1, 2), 32, 20, lstm=64),
    # Gymnasium's own vector CartPole. The peers cannot step it, so it is measured against its floor.
    "PPO, 1,024 CartPoles": Work("ppo", "CartPole-v1", 1_024, [64, 64], 8_192, 0, 131_072, (1, 2), 32, is_batched=True),
}
REPLAY_START, REPLAY_SIZE = 50, 20_000
WARM_UP_SLICES = 2
MARK = "steps a second:"  # a peer may print lines of its own
OURS = "all", "earlier"
DEVICE = os.environ.get("DEVICE", "cpu")
BY_CPU_TIME = os.environ.get("CLOCK") == "cpu"
clock = time.process_time if BY_CPU_TIME else time.perf_counter


class Turns:
    """A peer calls it after every step of the environments. After a slice it reports, and waits its turn."""

    def __init__(self, work: Work) -> None:
        self.work, self.calls, self.started = work, 0, clock()

    def __call__(self, *_) -> bool:
        self.calls += 1
        if self.calls % (self.work.slice_steps // self.work.n_envs) == 0:
            self.end_slice()
        return True

    def end_slice(self) -> None:
        print(MARK, self.work.slice_steps / (clock() - self.started), flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self.started = clock()


def our_settings(work: Work) -> dict:
    settings = {"n_envs": work.n_envs, "hidden": work.hidden, "observation_scaler": "pixel", "reward_scaler": "none"}
    settings |= {"held_noise": 0, "adapt_discount": False}  # the peers do neither
    settings |= {"precision": "float32", "device": DEVICE} | ({"threads": 1} if BY_CPU_TIME else {})
    if work.agent == "ppo":
        settings |= {"n_steps": work.n_steps, "epochs": work.epochs, "minibatch_size": work.batch}
    else:
        settings |= {"n_steps": 1, "minibatch_size": work.batch, "update_frequency": work.update_frequency}
        settings |= {"replay_start_size": REPLAY_START, "replay_buffer_size": REPLAY_SIZE}
    if work.lstm:
        settings |= {"core": "lstm", "core_size": work.lstm, "sequence_length": work.n_steps, "share_encoder": False}
    return settings


def run_ours(work: Work) -> None:
    """The whole of `train`, with its logs and files. Only evaluation is off."""
    from all import train
    from all.experiments.training.loop import Loop

    turns, work_until = Turns(work), Loop._work

    def work_in_slices(loop: Loop, until: float) -> None:
        end = (loop.trainer.steps // work.slice_steps + 1) * work.slice_steps
        work_until(loop, min(until, end))
        if loop.trainer.steps >= end:
            turns.end_slice()

    Loop._work = work_in_slices
    with tempfile.TemporaryDirectory() as out:
        train(work.agent, work.source(), steps=10**7, eval_every=0, quiet=True, out=out, **our_settings(work))


def run_peer(library: str, work: Work, threads: int) -> None:
    import ale_py  # noqa: F401
    import torch
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(threads)
    if work.env == "Pong":
        env, policy, options = VecFrameStack(make_atari_env("PongNoFrameskip-v4", work.n_envs), 4), "CnnPolicy", {}
    else:
        env, policy, options = (
            make_vec_env(work.env, work.n_envs),
            "MlpPolicy",
            {"policy_kwargs": {"net_arch": work.hidden}},
        )
    if work.agent == "ppo":
        options |= {"n_steps": work.n_steps, "n_epochs": work.epochs}
    else:
        options |= {"train_freq": work.update_frequency, "learning_starts": REPLAY_START, "buffer_size": REPLAY_SIZE}
    if work.lstm:
        agent, policy = importlib.import_module("sb3_contrib").RecurrentPPO, "MlpLstmPolicy"
        options["policy_kwargs"]["lstm_hidden_size"] = work.lstm
    else:
        agent = getattr(importlib.import_module(library), work.agent.upper())
    agent(policy, env, batch_size=work.batch, device=DEVICE, **options).learn(10**7, callback=Turns(work))


def run_rltools(work: Work) -> None:
    """Its C++ loop, on the same Python simulator."""
    import gymnasium
    from rltools import SAC

    def make() -> gymnasium.Env:
        return gymnasium.wrappers.RescaleAction(gymnasium.make(work.env), -1, 1)

    sizes = {f"{part}_BATCH_SIZE": work.batch for part in ("ACTOR", "CRITIC")}
    sizes |= {f"{part}_HIDDEN_DIM": work.hidden[0] for part in ("ACTOR", "CRITIC")}
    options = {"STEP_LIMIT": 10**7, "REPLAY_BUFFER_CAP": REPLAY_SIZE, "EPISODE_STEP_LIMIT": 200, **sizes}
    with contextlib.redirect_stdout(sys.stderr):
        state = SAC(make, enable_evaluation=False, interface_name=f"wide{work.hidden[0]}", **options).State(0)
    turns = Turns(work)
    while turns():
        state.step()


def can_run(library: str, work: Work) -> bool:
    if library in OURS:
        return True
    return not work.is_batched and {"sbx": not work.lstm, "rltools": work.agent == "sac"}.get(library, True)


def start_up(name: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, __file__, "--worker", "all", name, "0"]
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def floor(work: Work) -> tuple[float, float]:
    """Microseconds a step, of the environment and of arithmetic."""
    from floor import arithmetic_seconds, environment_seconds

    steps = work.n_steps * work.n_envs if work.agent == "ppo" else 20
    counts = (1,) if BY_CPU_TIME else work.threads
    arithmetic = min(arithmetic_seconds(work.agent, work.source(), our_settings(work), steps, n) for n in counts)
    return 1e6 * environment_seconds(work.source(), work.n_envs, 200), 1e6 * arithmetic


def measure(name: str, libraries: dict[str, str], rounds: int) -> dict[str, float]:
    def speed_of(process: subprocess.Popen) -> float:
        return next(float(line.partition(MARK)[2]) for line in process.stdout if MARK in line)

    def take_turn(process: subprocess.Popen) -> float:
        process.stdin.write("\n")
        process.stdin.flush()
        return speed_of(process)

    processes = {}
    try:
        for library, python in libraries.items():
            counts = WORK[name].threads if library == "stable_baselines3" else (2,)  # the others choose
            for threads in (1,) if BY_CPU_TIME else counts:
                command = [python, __file__, "--worker", library, name, str(threads)]
                process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
                processes[library, threads] = process
        for process in processes.values():
            speed_of(process)
        slices = [
            {key: take_turn(process) for key, process in processes.items()} for _ in range(WARM_UP_SLICES - 1 + rounds)
        ]
    finally:
        for process in processes.values():
            process.communicate()
    medians = {key: statistics.median(each[key] for each in slices[-rounds:]) for key in processes}
    return {library: max(speed for key, speed in medians.items() if key[0] == library) for library in libraries}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peers", nargs="+", default=["stable_baselines3", "sbx", "rltools"])
    parser.add_argument("--only", default="")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--start-up", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        library, name, threads = options.worker
        if library == "rltools":
            return run_rltools(WORK[name])
        return run_ours(WORK[name]) if library in OURS else run_peer(library, WORK[name], int(threads))
    peers = (each.partition("=") for each in options.peers)
    libraries = {"all": sys.executable} | {library: python or options.peer_python for library, _, python in peers}
    titles = [
        "Work",
        *libraries,
        "Ratio to the fastest peer",
        "Share of the floor",
        "Environment + arithmetic, µs",
        "Start-up, s",
    ]
    print(f"| {' | '.join(titles)} |\n" + "|---" * len(titles) + "|")
    for name in filter(re.compile(options.only).search, WORK):
        work = WORK[name]
        able = {library: python for library, python in libraries.items() if can_run(library, work)}
        with tempfile.TemporaryDirectory() as cache:
            start_ups = ""
            if options.start_up:
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
                start_ups = f"{start_up(name):.0f} cold, {start_up(name):.0f} warm"
            speeds = measure(name, able, options.rounds)
        cells = [f"{speeds[library]:,.0f}" if library in speeds else "" for library in libraries]
        ours, parts = speeds.pop("all"), floor(work)
        speeds.pop("earlier", None)
        cells += [f"{ours / max(speeds.values()):.2f}×" if speeds else "", f"{ours * sum(parts) / 1e6:.0%}"]
        cells += ["{:,.1f} + {:,.1f}".format(*parts)]
        print(f"| {name} | {' | '.join(cells)} | {start_ups} |", flush=True)


if __name__ == "__main__":
    main()
