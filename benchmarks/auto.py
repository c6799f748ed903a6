"""`auto` on simulators with a tuned rule, as the share of the way from random play to that rule.

    python benchmarks/auto.py GROUP [--steps N] [--time T] [--teacher] [--peer TRIALS] [--only REGEX] [--seeds N]

    textbook   the eight of simulators_textbook.py, on which its settings were chosen
    held-out   the eight of simulators_held_out.py
    unseen     the seven of simulators_unseen.py
    tame       the ten of simulators.py

The policy, the rule and random play have the same 100 episodes. A * marks a policy that is clearly past the rule.
`--peer 1` runs Stable-Baselines3's PPO with its defaults and VecNormalize instead. With more trials, each draws its
settings, and the best on other episodes counts. Each result is kept as it comes, and a repeat runs what is missing.
"""

import argparse
import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from all import load, train
from all.experiments.evaluation.intervals import paired_interval
from benchmarks import simulators
from benchmarks.defaults import tuned_rule
from benchmarks.rules import returns
from benchmarks.simulators_held_out import HELD_OUT
from benchmarks.simulators_textbook import TEXTBOOK
from benchmarks.simulators_unseen import UNSEEN

GROUPS = {"textbook": TEXTBOOK, "held-out": HELD_OUT, "unseen": UNSEEN}
GROUPS["tame"] = (*simulators.TUNING, *simulators.HELD_OUT)
EPISODES, CHOOSING = range(100), range(500, 520)


def scores(kind: Any, seeds: range, act: Any) -> list[float]:
    """`act(observation, info, memory)` gives an action and its next call's memory."""
    env, totals = kind(), []
    for seed in seeds:
        (observation, info), memory, total, ends = env.reset(seed=seed), None, 0.0, [False]
        while not any(ends):
            action, memory = act(observation, info, memory)
            observation, reward, *ends, info = env.step(action)
            total += float(reward)
        totals.append(total)
    return totals


def rule_of(kind: Any) -> Any:
    return getattr(kind, "Rule", None) or tuned_rule(kind)


def ours(kind: Any, seed: int, folder: Path, options: argparse.Namespace) -> tuple[list[float], dict[str, Any]]:
    settings = {name: getattr(options, name) for name in ("steps", "time") if getattr(options, name)}
    if options.teacher:
        settings["teacher"] = rule_of(kind)
    summary = train("auto", kind, seed=seed, out=folder, resume=True, **settings).summary
    policy = load(folder)

    def act(observation: Any, info: dict[str, Any], memory: Any) -> Any:
        return policy.predict(observation, memory, action_mask=info.get("action_mask"))

    return scores(kind, EPISODES, act), {"steps": summary["steps"], "winner": summary["auto"][1]}


def peers(kind: Any, seed: int, options: argparse.Namespace) -> tuple[list[float], dict[str, Any]]:
    from gymnasium.wrappers import FlattenObservation
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from benchmarks.puzzles import PlainActions

    def make() -> Any:
        return PlainActions(FlattenObservation(kind()))

    def trained(settings: dict[str, Any]) -> Any:
        env = VecNormalize(DummyVecEnv([make]), gamma=settings.get("gamma", 0.99))
        model = PPO("MlpPolicy", env, seed=seed, **settings).learn(options.steps)
        return lambda x, *_: (model.predict(env.normalize_obs(x), deterministic=True)[0], None)

    draw = np.random.default_rng(seed)
    ranges = {"gamma": [0.9, 0.95, 0.98, 0.99, 0.999], "gae_lambda": [0.8, 0.9, 0.95], "n_steps": [256, 1024, 2048]}
    ranges |= {"learning_rate": [1e-4, 3e-4, 1e-3], "batch_size": [64, 256]}
    trials = [{}] + [{name: draw.choice(x).item() for name, x in ranges.items()} for _ in range(options.peer - 1)]
    best = max(map(trained, trials), key=lambda act: statistics.fmean(scores(make, CHOOSING, act)))
    return scores(make, EPISODES, best), {"steps": options.steps * options.peer}


def measure(kind: Any, seed: int, folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    began = time.monotonic()
    own, facts = peers(kind, seed, options) if options.peer else ours(kind, seed, folder, options)
    rule = rule_of(kind)
    of_rule = returns(kind, EPISODES, rule if isinstance(rule, type) else lambda: rule)
    random = statistics.fmean(returns(kind, EPISODES))
    share = (statistics.fmean(own) - random) / (statistics.fmean(of_rule) - random)
    low, high = paired_interval(own, list(map(float, of_rule)))
    return {"share": share, "past": low > 0, "under": high < 0, "seconds": time.monotonic() - began, **facts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--time")
    parser.add_argument("--teacher", action="store_true")
    parser.add_argument("--peer", type=int, default=0, metavar="TRIALS")
    parser.add_argument("--only", default="")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/auto"))
    options = parser.parse_args()
    if options.peer and not options.steps:
        parser.error("--peer needs --steps")
    words = [options.steps, options.time, options.teacher and "taught", options.peer and f"peer{options.peer}"]
    out = options.out / ("-".join(str(word) for word in words if word) or "no-budget")
    out.mkdir(parents=True, exist_ok=True)
    for seed in range(options.seeds):
        for kind in (each for each in GROUPS[options.group] if re.search(options.only, each.__name__)):
            file = out / f"{kind.__name__}_{seed}.json"
            if not file.exists():
                file.write_text(json.dumps(measure(kind, seed, file.with_suffix(""), options)))
            result = json.loads(file.read_text())
            share = f"{result['share']:.3f}{'*' if result['past'] else ''}"
            print(
                f"| {kind.__name__} | {seed} | {share} | {result['steps']:,} | {result['seconds']:.0f} s |", flush=True
            )


if __name__ == "__main__":
    main()
