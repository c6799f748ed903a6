"""What each feature costs, beside its peer, the plain run or its floor, on a small input and on ten times that.

    CLOCK=cpu python benchmarks/features.py --out runs/features.json [--only REGEX] [--peer-python PYTHON]

Figures are CPU time on one thread. The two sides of a row take turns at short slices, and the row has the medians.
Each result is kept as it comes, and repeating the command measures only what is missing. Rows whose peer cannot be
imported by `--peer-python` are left out: it needs sb3-contrib for masks, and d3rlpy for the offline fit.
"""

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache, partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

ROUNDS, SIZES = 5, (1, 10)
GAME = "classic/tictactoe-v3"
GIVEN = "info", "action_mask", "unused_mask"
FOLDER = tempfile.TemporaryDirectory()
NAMES = (Path(FOLDER.name, str(number)) for number in count())
PEER_PYTHON = [sys.executable]
Side = Callable[[int], Iterator[float]]  # from the input's size, the seconds for one unit of work, slice after slice


class Tanks(gymnasium.Env):
    """Six tanks leak, and the action fills them. It steps quickly, so that what the library adds shows."""

    def __init__(self, is_continuous: bool = False, gives: str = "", leak: float = 0.05) -> None:
        self.gives, self.leak = gives, leak
        self.observation_space = Box(0, 2_000, (6, 1) if gives == "table" else (6,))
        self.action_space = Box(0, 100, (6,)) if is_continuous else Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.levels, self.left = self.np_random.uniform(0, 1_000, 6), self.np_random.integers(50, 150)
        return self._shown()

    def step(self, action: Any) -> Any:
        self.levels *= 1 - self.leak
        if np.ndim(action):
            self.levels += action
        else:
            self.levels[action] += 100
        self.left -= 1
        observation, info = self._shown()
        return observation, -abs(float(self.levels[0]) - 300), False, self.left <= 0, info

    def _shown(self) -> tuple[np.ndarray, dict[str, Any]]:
        observation = self.levels.astype(np.float32).reshape(self.observation_space.shape)
        if self.gives in ("action_mask", "unused_mask"):
            return observation, {self.gives: self.levels <= self.levels.mean()}
        return observation, {"water": float(self.levels[0]) / 1_000} if self.gives == "info" else {}


def emptiest(levels: np.ndarray) -> int:
    return int(levels.argmin())


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def repeated(work: Callable[[], object], units: float = 1) -> Iterator[float]:
    while True:
        started = cpu_seconds()
        work()
        yield (cpu_seconds() - started) / units


def settings_of(agent: str, size: int, settings: dict[str, Any]) -> dict[str, Any]:
    """The defaults, but for the number of copies, with minibatches that stay the same."""
    own = {"n_envs": 8 * size, "minibatch_size": 256, "n_steps": 64} if agent == "ppo" else {"n_envs": size}
    return {"steps": 10**6, "threads": 1, "compile": "on", **own, **settings}


@cache
def slice_the_loop() -> None:
    """A run on a greenlet that has a `slice` then hands back after so many steps."""
    from greenlet import getcurrent

    from all.experiments.training.loop import Loop

    def in_slices(loop: Loop, until: float) -> None:
        if not hasattr(run := getcurrent(), "slice"):
            return work(loop, until)
        work(loop, min(until, run.began + run.slice))
        if (position := loop.trainer.position) >= run.began + run.slice:
            taken, run.began = position - run.began, position
            run.parent.switch(taken, loop.trainer.learner.updates)

    work, Loop._work = Loop._work, in_slices


def training(agent: str, env: Any, steps: int, size: int, /, **settings: Any) -> Iterator[float]:
    from greenlet import greenlet

    from all import train

    slice_the_loop()
    options = {"eval_every": 0, "quiet": True, "out": next(NAMES), **settings_of(agent, size, settings)}
    run = greenlet(partial(train, agent, env, **options))
    run.slice, run.began = steps, 0
    try:
        while not run.switch()[1]:
            pass
        while True:
            started = cpu_seconds()
            taken, _ = run.switch()
            yield (cpu_seconds() - started) / taken
    finally:
        run.throw()


def ppo(env: Any = Tanks, **settings: Any) -> Side:
    return partial(training, "ppo", env, 5_120, **settings)


def dqn(env: Any = Tanks, **settings: Any) -> Side:
    return partial(training, "dqn", env, 1_000, **{"replay_start_size": 10_000, **settings})


def floor(agent: str, env: Any, steps: int, size: int) -> Iterator[float]:
    from floor import arithmetic_seconds

    arithmetic = arithmetic_seconds(agent, env, settings_of(agent, size, {}), steps, 1)
    return (arithmetic + seconds for seconds in bare_steps(env))


def bare_steps(factory: Any) -> Iterator[float]:
    env = factory()
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(1_000)]
    return repeated(lambda: [env.step(action)[3] and env.reset() for action in actions], len(actions))


def bare_game(size: int) -> Iterator[float]:
    """A step is one player's move, and the other's answer."""
    import pettingzoo

    game = pettingzoo.make("aec", GAME)
    game.reset(seed=0)

    def move() -> None:
        if any(game.terminations.values()):
            game.reset()
        game.step(int(game.last()[0]["action_mask"].argmax()))

    return repeated(lambda: [move() for _ in range(1_000)], 500)


def own_loop(agent: str, steps: int, size: int, **settings: Any) -> Iterator[float]:
    from all import build

    settings = settings_of(agent, size, settings)
    envs = gymnasium.vector.SyncVectorEnv([Tanks] * settings["n_envs"])
    learner = build(agent, envs.single_observation_space, envs.single_action_space, **settings)
    actions = [learner.act(envs.reset(seed=0)[0])]

    def work() -> None:
        for _ in range(steps // envs.num_envs):
            actions[0] = learner.act(*envs.step(actions[0]))

    while not learner.learner.updates:
        work()
    return repeated(work, steps)


def trained(size: int = 1, agent: str = "ppo", **settings: Any) -> Any:
    from all import train

    options = {"steps": 2_000 * size, "eval_episodes": 0, "compile": "off", "quiet": True, **settings}
    return train(agent, Tanks, out=next(NAMES), **options)


def bare_network(rows: int) -> Iterator[float]:
    import torch
    from torch import nn

    network = nn.Sequential(nn.Linear(6, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 6))
    batch = torch.rand(rows, 6)
    return repeated(torch.no_grad()(lambda: [network(batch) for _ in range(200)]), 200)


def predicting(size: int) -> Iterator[float]:
    from all import load

    policy, rows = load(trained().path), np.ones((6,) if size == 1 else (size, 6), np.float32)
    return repeated(lambda: [policy.predict(rows) for _ in range(200)], 200)


def exported(size: int) -> Iterator[float]:
    import onnxruntime

    trained().export(file := next(NAMES).with_suffix(".onnx"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    inputs = {session.get_inputs()[0].name: np.ones((size, 6), np.float32)}
    return repeated(lambda: [session.run(None, inputs) for _ in range(200)], 200)


def evaluating(size: int) -> Iterator[float]:
    run = trained()
    return repeated(partial(run.evaluate, 20 * size), sum(run.evaluate(20 * size).lengths))


def plain_evaluation(size: int) -> Iterator[float]:
    return (step + call for step, call in zip(bare_steps(Tanks), bare_network(1), strict=True))


def reporting(size: int) -> Iterator[float]:
    run = trained(size)
    return repeated(lambda: run.report(next(NAMES).with_suffix(".html"), episodes=20))


def evaluating_and_plotting(size: int) -> Iterator[float]:
    run = trained(size)
    return repeated(lambda: (run.evaluate(20), run.plot(next(NAMES).with_suffix(".svg"))))


def resuming(size: int) -> Iterator[float]:
    """A run with this many steps in its replay buffer, for one step more."""
    run = trained(5 * size, "dqn", replay_start_size=10**6, replay_buffer_size=10**6)
    return repeated(lambda: run.resume(run.summary["steps"] + 1, quiet=True))


def starting(size: int) -> Iterator[float]:
    return repeated(partial(trained, agent="dqn", steps=1))


def log(size: int) -> Path:
    rows, file = np.arange(100_000 * size), next(NAMES).with_suffix(".csv")
    random = np.random.default_rng(0)
    columns = [rows // 100, random.uniform(0, 999, (len(rows), 6)), random.integers(6, size=len(rows)), rows % 7]
    header = ",".join(["episode", *(f"observation_{number}" for number in range(6)), "action", "reward"])
    np.savetxt(file, np.column_stack(columns), "%.6g", ",", header=header, comments="")
    return file


def reading(size: int) -> Iterator[float]:
    from all.datasets import read_dataset

    return repeated(partial(read_dataset, log(size)), 100_000 * size)


def pandas_reading(size: int) -> Iterator[float]:
    import pandas

    return repeated(partial(pandas.read_csv, log(size)), 100_000 * size)


def fitting(size: int) -> Iterator[float]:
    settings = {"dataset": log(size), "updates": 10**6, "steps": 0, "hidden": [64, 64], "minibatch_size": 128}
    return training("cql", None, 200, 1, **settings)


def python(*words: str) -> Iterator[float]:
    command = [sys.executable, *words]
    return repeated(lambda: subprocess.check_output([each.format(next(NAMES)) for each in command]))


def peer(name: str, size: int) -> Iterator[float]:
    command = [*PEER_PYTHON, __file__, "--peer", name, str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if line.startswith("seconds "):
                yield float(line.split()[1])
                print(file=process.stdin, flush=True)


def maskable_ppo(size: int) -> Iterator[float]:
    from sb3_contrib import MaskablePPO
    from sb3_contrib.common.wrappers import ActionMasker
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = DummyVecEnv([lambda: ActionMasker(Tanks(), lambda env: env.levels <= env.levels.mean())] * 8 * size)
    model = MaskablePPO("MlpPolicy", envs, n_steps=64, batch_size=256, n_epochs=8)
    return repeated(partial(model.learn, 5_120, reset_num_timesteps=False), 5_120)


def d3rlpy_cql(size: int) -> Iterator[float]:
    import d3rlpy

    rows = np.loadtxt(log(size), np.float32, delimiter=",", skiprows=1)
    ends = np.arange(len(rows)) % 100 == 99
    data = d3rlpy.dataset.MDPDataset(rows[:, 1:7], rows[:, 7].astype(int), rows[:, 8], np.zeros(len(rows)), ends)
    network = d3rlpy.models.VectorEncoderFactory([64, 64])
    model = d3rlpy.algos.DiscreteCQLConfig(encoder_factory=network, batch_size=128).create()
    model.build_with_dataset(data)
    return repeated(lambda: [model.update(data.sample_transition_batch(128)) for _ in range(200)], 200)


class Feature(NamedTuple):
    unit: str
    ours: Side
    beside: str
    theirs: Side


def beside_ppo(env: Any = Tanks, plain: Any = Tanks, **settings: Any) -> Feature:
    return Feature("step", ppo(env, **settings), "plain `ppo`", ppo(plain))


def family(agent: str, env: Any, steps: int) -> Feature:
    return Feature("step", partial(training, agent, env, steps), "its floor", partial(floor, agent, env, steps))


def features() -> dict[str, Feature]:
    from puzzles import BitFlip

    valves, (telling, masked, unmasked) = partial(Tanks, True), (partial(Tanks, gives=each) for each in GIVEN)
    late, command = {"replay_start_size": 10_000}, ["-m", "all", "train", "ppo", "CartPole-v1", "--quiet"]
    short = ["--steps", "512", "--eval-episodes", "0", "--out", "{}"]
    return {
        "`ppo`": family("ppo", Tanks, 5_120),
        "`dqn`": family("dqn", Tanks, 1_000),
        "`rainbow`": family("rainbow", Tanks, 400),
        "`sac`": family("sac", valves, 200),
        "`xqc`": family("xqc", valves, 50),
        "Masks": beside_ppo(masked, unmasked),
        "Masks, beside the peer": Feature("step", ppo(masked), "sb3-contrib", partial(peer, "maskable_ppo")),
        "`--cost-limit`": beside_ppo(telling, telling, cost="water", cost_limit=30),
        "`--log-info`": beside_ppo(telling, telling, log_info="water"),
        "`--duration`": beside_ppo(telling, telling, duration="water"),
        "`--vary`": beside_ppo(vary={"leak": [0.02, 0.1]}),
        "`--max-change` †": beside_ppo(valves, valves, max_change=10),
        "`--averages` †": beside_ppo(averages=True),
        "`--frame-stack 4` †": beside_ppo(frame_stack=4),
        "`--teacher` †": beside_ppo(teacher=emptiest),
        "`--curiosity` †": beside_ppo(curiosity=0.1),
        "`--encoder set` †": beside_ppo(partial(Tanks, gives="table"), encoder="set"),
        "`--core lstm` †": beside_ppo(core="lstm"),
        "`--core gru` †": beside_ppo(core="gru"),
        "A game †": Feature("step", ppo(f"pettingzoo:{GAME}", share_policy=True), "the bare game", bare_game),
        "A callback": beside_ppo(on_episode=lambda episode: None),
        "A checkpoint in 5,000 steps": beside_ppo(checkpoint_every=5_000),
        "`--prioritized`": Feature("step", dqn(prioritized=True), "plain `dqn`", dqn()),
        "`--hindsight`": Feature("step", dqn(BitFlip), "`--hindsight 0`", dqn(BitFlip, hindsight=0)),
        "Your own loop, `ppo`": Feature("step", partial(own_loop, "ppo", 5_120), "`train`", ppo()),
        "Your own loop, `dqn`": Feature("step", partial(own_loop, "dqn", 1_000, **late), "`train`", dqn()),
        "`predict`": Feature("call", predicting, "the bare network", bare_network),
        "An ONNX export": Feature("call", exported, "the bare network", bare_network),
        "`evaluate`": Feature("step", evaluating, "a bare loop", plain_evaluation),
        "`report`": Feature("call", reporting, "`evaluate` and `plot`", evaluating_and_plotting),
        "`resume`": Feature("call", resuming, "starting a run", starting),
        "Reading a CSV log": Feature("row", reading, "pandas", pandas_reading),
        "Offline `cql`": Feature("update", fitting, "d3rlpy", partial(peer, "d3rlpy_cql")),
        "`all train`, one rollout": Feature(
            "call", lambda _: python(*command, *short), "importing torch", lambda _: python("-c", "import torch")
        ),
    }


def measure(feature: Feature, size: int) -> list[float] | None:
    """The first slice of each side only warms it up. The run that began last must end first."""
    with ExitStack() as stack:
        sides = [stack.enter_context(closing(side(size))) for side in (feature.ours, feature.theirs)]
        turns = list(islice(zip(*sides, strict=False), 1 + ROUNDS))
    return [statistics.median(each) for each in zip(*turns[1:], strict=True)] or None


def cells(ours: float, theirs: float) -> str:
    time = f"{1e3 * ours:,.0f} ms" if ours >= 0.01 else f"{1e6 * ours:,.{int(ours < 1e-5)}f} µs"
    return f"{time} | {ours / theirs:.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/features.json"))
    parser.add_argument("--only", default="")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    import torch

    torch.set_num_threads(1)
    if options.peer:
        for seconds in globals()[options.peer[0]](int(options.peer[1])):
            print("seconds", seconds, flush=True)
            if not sys.stdin.readline():
                return
    PEER_PYTHON[0] = options.peer_python
    options.out.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(options.out.read_text()) if options.out.exists() else {}
    print("| Feature | For each | Beside | Small | Ratio | Ten times | Ratio |\n" + "|---" * 7 + "|")
    for name, feature in features().items():
        is_wanted = name not in results and re.search(options.only, name)
        if is_wanted and all(pairs := [measure(feature, size) for size in SIZES]):
            results[name] = pairs
            options.out.write_text(json.dumps(results, indent=1))
        if name in results:
            figures = " | ".join(cells(*pair) for pair in results[name])
            print(f"| {name} | {feature.unit} | {feature.beside} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
