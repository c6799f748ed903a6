"""Trains with no setting but the budget, on problems that no table knows.

    python benchmarks/defaults.py SUITE [--only REGEX] [--seeds N] [--jobs N] [--peer] [--out runs/defaults]

    simulators   the ten of simulators.py, as the share of the way from random play to a tuned rule
    pixels       those of simulators_pixels.py
    few-steps    standard tasks at small budgets
    standard     Gymnasium's tasks, registered under other names, and other people's suites
    scores       the rows of scores.py, under other names
    guided       goals, limits and teachers

Each result is kept as it comes, and a repeat runs only what is missing. `--peer` adds Stable-Baselines3's defaults with
VecNormalize (but for Discrete observations), where it has the agent and takes the spaces, and needs stable-baselines3.
Some rows need minigrid, highway-env or gymnasium-robotics.
"""

import argparse
import functools
import itertools
import json
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from gymnasium.spaces import Box, Discrete

sys.path.insert(0, str(Path(__file__).parents[1]))

from all import load, train
from all.environments.names import folder_name, look_up
from benchmarks import puzzles, simulators
from benchmarks.simulators_pixels import PIXELS

SIMULATORS = {kind.__name__: kind for kind in (*simulators.TUNING, *simulators.HELD_OUT)}
EPISODES = 200


class Row(NamedTuple):
    env: str
    agent: str
    steps: int
    settings: dict[str, Any] = {}  # noqa: RUF012

    @property
    def label(self) -> str:
        return " ".join([self.env.rpartition(":")[2], self.agent, str(self.steps), *map(str, self.settings.values())])


def replay_agent(name: str) -> tuple[str, int]:
    return ("dqn", 100_000) if isinstance(SIMULATORS[name].action_space, Discrete) else ("sac", 15_000)


SUITES = {
    "simulators": [Row(name, *each) for name in SIMULATORS for each in (("ppo", 100_000), replay_agent(name))],
    "pixels": [Row(name, "ppo", 60_000) for name in PIXELS],
    "few-steps": [
        *(Row("Pendulum-v1", agent, 4_000) for agent in ("xqc", "auto")),
        *(
            Row("Pendulum-v1", agent, 12_000, {"wrapper": "benchmarks.puzzles:NoiseColumns"})
            for agent in ("sac", "td3", "ddpg", "tqc", "xqc")
        ),
        Row("CartPole-v1", "auto", 10_000),
        Row("Acrobot-v1", "auto", 15_000),
        Row("LunarLander-v3", "auto", 50_000),
        *(
            Row(f"{name}-v5", agent, 100_000)
            for name in ("HalfCheetah", "Hopper", "Walker2d", "Ant")
            for agent in ("xqc", "sac")
        ),
    ],
    "standard": [
        Row("MountainCarContinuous-v0", "ppo", 100_000),
        Row("MountainCarContinuous-v0", "sac", 30_000),
        Row("Pendulum-v1", "ppo", 100_000),
        Row("LunarLander-v3", "dqn", 200_000),
        Row("FrozenLake-v1", "auto", 200_000),
        Row("Taxi", "auto", 200_000),
        Row("minigrid:MiniGrid-DoorKey-5x5-v0", "ppo", 100_000),
        Row("minigrid:MiniGrid-MultiRoom-N4-S5-v0", "ppo", 2_000_000, {"curiosity": True}),
        Row("highway_env:highway-fast-v0", "auto", 20_000),
    ],
    "scores": [
        *(Row("CartPole-v1", agent, 50_000) for agent in ("dqn", "ddqn", "c51", "qrdqn", "iqn", "fqf", "rainbow")),
        *(Row("CartPole-v1", agent, 100_000) for agent in ("ppo", "pqn", "sac", "vac", "vqn", "vsarsa")),
        Row("CartPole-v1", "a2c", 200_000),
        Row("CartPole-v1", "vpg", 500_000),
        *(Row("Acrobot-v1", agent, 60_000) for agent in ("dqn", "rainbow")),
        Row("MountainCar-v0", "dqn", 80_000),
        *(Row("Pendulum-v1", agent, 15_000) for agent in ("ddpg", "td3", "sac", "tqc")),
        Row("LunarLander-v3", "ppo", 1_000_000),
        Row("Hopper-v5", "ppo", 1_000_000),
        Row("HalfCheetah-v5", "sac", 100_000),
    ],
    "guided": [
        Row("BitFlip", "dqn", 10_000),
        Row("BitFlip", "dqn", 150_000, {"env_kwargs": {"bits": 30}}),
        Row("gymnasium_robotics:PointMaze_UMaze-v3", "sac", 30_000),
        Row("highway_env:parking-v0", "sac", 50_000),
        *(
            Row("Furnace", agent, steps, {"cost": "heat", "cost_limit": 5 * unit, "env_kwargs": {"unit": unit}})
            for agent, steps in (("ppo", 50_000), ("sac", 15_000))
            for unit in (1e-3, 1e3)
        ),
        Row(
            "Hopper-v5",
            "ppo",
            1_000_000,
            {"cost": "speeding", "cost_limit": 25, "wrapper": "benchmarks.puzzles:SpeedLimit"},
        ),
        *(Row(name, "ppo", 100_000, {"teacher": "rule"}) for name in ("Battery", "Dosing", "Heating")),
    ],
}


def mean_return(kind: Any, act: Any, episodes: int, first_seed: int = 0) -> float:
    env, total = kind(), 0.0
    for seed in range(first_seed, first_seed + episodes):
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            observation, reward, *ends, _ = env.step(act(observation))
            total, over = total + float(reward), any(ends)
    return total / episodes


@functools.cache
def tuned_rule(kind: Any) -> Any:
    rules = [lambda x, each=each: kind.rule(x, *each) for each in itertools.product(*kind.grid)]
    return max(rules, key=lambda rule: mean_return(kind, rule, 20, first_seed=EPISODES))


@functools.cache
def landmarks(kind: Any) -> tuple[float, float]:
    kind.action_space.seed(0)
    return mean_return(kind, lambda _: kind.action_space.sample(), EPISODES), mean_return(
        kind, tuned_rule(kind), EPISODES
    )


def share(kind: Any, score: float) -> float:
    random, rule = landmarks(kind)
    return (score - random) / (rule - random)


def ours(row: Row, seed: int, folder: str) -> dict[str, float]:
    options = {"steps": row.steps, "seed": seed, "out": folder, "quiet": True, "threads": 1, **row.settings}
    if kind := SIMULATORS.get(row.env):
        is_taught = "teacher" in options
        options |= (
            {"teacher": tuned_rule(kind), "eval_episodes": 50} if is_taught else {"eval_every": 0, "eval_episodes": 10}
        )
        run, first = train(row.agent, kind, **options), {}
        if is_taught:
            first = {"first": share(kind, run.evaluations[0]["mean"])}
        policy = load(folder)
        return {"score": share(kind, mean_return(kind, lambda x: policy.predict(x)[0], EPISODES)), **first}
    env = PIXELS.get(row.env) or getattr(puzzles, row.env, None) or row.env
    if isinstance(env, str) and ":" not in env:
        env = functools.partial(gymnasium.make, replace(spec := look_up(env)[1], id="Unknown-v0"))
        options["max_episode_steps"] = spec.max_episode_steps
    episodes = episodes_of(row)
    if "cost" not in options:
        scores = train(row.agent, env, eval_every=0, eval_episodes=episodes, **options).summary["evaluation"]
        return {"score": scores.get("success", scores["mean"])}
    run = train(row.agent, env, **options)
    last, best = (run.evaluate(episodes, best=best) for best in (False, True))
    used = [each.costs[options["cost"]] / options["cost_limit"] for each in (last, best)]
    return {"score": last.mean, "cost": used[0], "best": best.mean, "its cost": used[1]}


def peer_rows(row: Row) -> list[Row]:
    if row in SUITES["guided"] + SUITES["pixels"] or "wrapper" in row.settings or row.env.startswith("minigrid"):
        return []
    with maker(row.env)() as env:
        agents = ("ppo", *{Discrete: ["dqn"], Box: ["sac"]}.get(type(env.action_space), []))
    agents = agents if row.agent == "auto" else {row.agent} & {*agents, "a2c", "ddpg", "td3"}
    return [row._replace(agent=f"SB3 {agent.upper()}") for agent in agents]


def maker(name: str) -> Any:
    return SIMULATORS.get(name) or functools.partial(gymnasium.make, look_up(name)[1])


def peers(row: Row, seed: int) -> dict[str, float]:
    import stable_baselines3 as sb3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    make = maker(row.env)
    env = DummyVecEnv([make])
    if is_normalized := not isinstance(env.observation_space, Discrete):  # SB3's DQN fails on those in VecNormalize
        env = VecNormalize(env)
    model = getattr(sb3, row.agent.removeprefix("SB3 "))("MlpPolicy", env, seed=seed).learn(row.steps)

    def act(observation: Any) -> Any:
        shown = env.normalize_obs(observation) if is_normalized else observation
        return model.predict(shown, deterministic=True)[0][()]

    if row.env in SIMULATORS:
        return {"score": share(make, mean_return(make, act, EPISODES))}
    return {"score": mean_return(make, act, episodes_of(row))}


def episodes_of(row: Row) -> int:
    return 10 if "-v5" in row.env else 100


def file_of(out: Path, row: Row, seed: int) -> Path:
    return out / f"{folder_name(row.label)}_{seed}.json"


def measure(out: Path, row: Row, seed: int) -> None:
    import torch

    torch.set_num_threads(1)
    began = time.process_time()  # on one thread, the wall time of an idle machine
    with tempfile.TemporaryDirectory() as folder:
        result = peers(row, seed) if row.agent.startswith("SB3") else ours(row, seed, folder)
    file_of(out, row, seed).write_text(json.dumps({**result, "seconds": time.process_time() - began}))


def table(out: Path, rows: list[Row], seeds: int) -> str:
    lines = ["| Task | Agent | Steps | Each seed | Seconds a run |", "|---" * 5 + "|"]
    for row in rows:
        files = [file for seed in range(seeds) if (file := file_of(out, row, seed)).exists()]
        if results := [json.loads(file.read_text()) for file in files]:
            seconds = statistics.median(each.pop("seconds") for each in results)
            scores = ", ".join(map(_shown, results))
            task = " ".join([row.env.rpartition(":")[2], *map(str, row.settings.get("env_kwargs", {}).values())])
            task += "".join(f" in {name}" for name in row.settings.get("wrapper", "").split(":")[1:])
            lines.append(f"| {task} | `{row.agent}` | {row.steps:,} | {scores} | {seconds:.0f} |")
    return "\n".join(lines)


def _shown(result: dict[str, float]) -> str:
    score = result.pop("score")
    return f"{score:.{2 * (abs(score) < 20)}f}" + "".join(f" ({name} {value:.2f})" for name, value in result.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--only", default="", help="train only runs whose task, agent and steps match")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/defaults"))
    options = parser.parse_args()
    rows = SUITES[options.suite]
    chosen = [row for row in rows if re.search(options.only, row.label)]
    if options.peer:
        rows = chosen = [each for row in chosen for each in (row, *peer_rows(row))]
    options.out.mkdir(parents=True, exist_ok=True)
    runs = [(row, seed) for seed in range(options.seeds) for row in chosen]
    with ProcessPoolExecutor(options.jobs) as pool:
        for job in [pool.submit(measure, options.out, *run) for run in runs if not file_of(options.out, *run).exists()]:
            job.result()
    print(table(options.out, rows, options.seeds))


if __name__ == "__main__":
    main()
