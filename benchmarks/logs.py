"""From a plant's CSV log to a policy, with the plant unseen until the policy is scored.

    python benchmarks/logs.py --out runs/logs [--only auto|ranks|memory ...] [--plants NAME ...] [--seeds N ...]

`auto` trains on the log of a noisy rule. `ranks` estimates twelve policies from another, and plays them. `memory`
clones a controller that remembers, with and without a core. Repeating the command runs only what is unfinished.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from logs_plants import Greenhouse, Plant, Press, Readings, Sump, Tank

from all import Run, load, train

PLANTS = {plant.__name__.lower(): plant for plant in (Greenhouse, Tank, Press)}
NOISE, LOGGED_ROWS, PLAYED_EPISODES = 0.3, 20_000, 200
PLAYED_SEED = 10**9  # no log has these episodes
OTHER_LOG = 100  # added to the seed: a policy cannot be judged on the log that it learned from
KNOBS = np.linspace(-1, 1, 9)
RUN = {"threads": 1, "resume": True, "quiet": True}

Controller = Callable[[Readings], Any]
Controllers = Callable[[int], Controller]  # a new one for each episode, from its seed


def noisy(plant: type[Plant], knob: float, noise: float, seed: int) -> Controller:
    random = np.random.default_rng([seed, 1])
    return lambda readings: plant.any_action(random) if random.random() < noise else plant.rule(readings, knob)


def episode(kind: type[Plant], controllers: Controllers, seed: int) -> Iterator[dict[str, Any]]:
    plant, control = kind(seed), controllers(seed)
    for step in range(kind.steps):
        readings = plant.readings()
        action = control(readings)
        reward = plant.step(action)
        yield {
            "batch": seed,
            "step": step,
            **readings,
            kind.action: action,
            "euros": reward,
            "failed": plant.has_failed,
        }
        if plant.has_failed:
            return


def write_log(kind: type[Plant], controllers: Controllers, seed: int, rows: int, path: Path) -> dict[str, Path]:
    """Gives the keywords that read it."""
    columns, table = path.with_suffix(".toml"), []
    if not columns.exists():
        for batch in range(seed * rows, (seed + 1) * rows):
            table += episode(kind, controllers, batch) if len(table) < rows else []
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(table).to_csv(path, index=False, float_format="%.6g")
        keys = {"episode": "batch", "observation": list(kind(0).readings()), "action": kind.action}
        keys |= {"reward": "euros", "terminated": "failed"}
        columns.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return {"dataset": path, "columns": columns}


def plant_log(out: Path, name: str, seed: int) -> dict[str, Path]:
    kind = PLANTS[name]
    return write_log(kind, partial(noisy, kind, 0, NOISE), seed, LOGGED_ROWS, out / f"{name}_{seed}.csv")


def score_rule(kind: type[Plant], controllers: Controllers) -> float:
    seeds = range(PLAYED_SEED, PLAYED_SEED + PLAYED_EPISODES)
    return float(np.mean([sum(row["euros"] for row in episode(kind, controllers, seed)) for seed in seeds]))


def score_policy(kind: type[Plant], run: Run) -> float:
    """On the same episodes as a rule, side by side, and through `predict` with the log's own names."""
    plants = [kind(PLAYED_SEED + index) for index in range(PLAYED_EPISODES)]
    policy, state, total = load(run.path), None, 0.0
    for _ in range(kind.steps):
        actions, state = policy.predict(pd.DataFrame([plant.readings() for plant in plants]), state)
        total += sum(plant.step(a) for plant, a in zip(plants, actions.ravel(), strict=True) if not plant.has_failed)
    return float(total) / len(plants)


def remembered(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def show(*cells: Any) -> None:
    print(
        "| " + " | ".join(f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def show_header(*names: str) -> None:
    print("\n| " + " | ".join(names) + " |\n" + "|---" * len(names) + "|")


def train_auto(out: Path, name: str, seed: int) -> Run:
    return train("auto", **plant_log(out, name, seed), seed=seed, out=out / f"{name}_{seed}_auto", **RUN)


def auto(out: Path, names: list[str], seeds: list[int]) -> None:
    show_header("Plant", "Seed", "Agent", "The behaviour policy", "Its rule alone", "`auto`", "Verdict", "Seconds")
    for name in names:
        kind = PLANTS[name]
        rules = [score_rule(kind, partial(noisy, kind, 0, noise)) for noise in (NOISE, 0)]
        for seed in seeds:
            run = train_auto(out, name, seed)
            played, summary = score_policy(kind, run), run.summary
            agent, verdict = f"`{run.config['agent']}`", summary["estimate"]["verdict"]
            show(name, seed, agent, *rules, played, verdict, round(summary["seconds"]))


def policies(out: Path, name: str, seed: int) -> Iterator[Run]:
    """Clones of the rule with its knob turned, `auto`, and `auto`'s agent after too few updates."""
    kind, log = PLANTS[name], plant_log(out, name, seed)
    for index, knob in enumerate(KNOBS):
        folder = out / f"{name}_{seed}_clone{index}"
        own = write_log(kind, partial(noisy, kind, knob, 0.1), seed, 3_000, folder.with_suffix(".csv"))
        yield train("bc", **own, updates=1_000, seed=seed, out=folder, **RUN)
    yield (chosen := train_auto(out, name, seed))
    for updates in (100, 1_000):
        folder = out / f"{name}_{seed}_early{updates}"
        yield train(chosen.config["agent"], **log, updates=updates, seed=seed, out=folder, **RUN)


def ranks(out: Path, names: list[str], seeds: list[int]) -> None:
    def measure(name: str, seed: int, run: Run) -> dict[str, Any]:
        estimate = run.estimate(**plant_log(out, name, seed + OTHER_LOG), quiet=True)
        return {"played": score_policy(PLANTS[name], run), **estimate.figures()}

    show_header(
        "Plant",
        "Seed",
        "Policies",
        "Returns",
        "Rank correlation of those with a verdict",
        "Verdicts: right, wrong, withheld",
    )
    for name in names:
        own = score_rule(PLANTS[name], partial(noisy, PLANTS[name], 0, NOISE))
        for seed in seeds:
            runs = policies(out, name, seed)
            table = pd.DataFrame(
                remembered(run.path / "ranked.json", partial(measure, name, seed, run)) for run in runs
            )
            truth = np.where(table.played > own, "better", "worse")
            judged = table[table.verdict.isin(["better", "worse"])]
            right, withheld = (table.verdict == truth).sum(), len(table) - len(judged)
            correlation = f"{judged.played.rank().corr(judged.value.rank()):.2f}" if len(judged) > 2 else ""
            returns = f"{table.played.min():,.0f} to {table.played.max():,.0f}"
            show(
                name,
                seed,
                len(table),
                returns,
                correlation,
                f"{right}, {len(table) - right - withheld}, {withheld}",
            )


def memory(out: Path, names: list[str], seeds: list[int]) -> None:
    def switches(seed: int) -> Controller:
        return Sump.float_switch()

    show_header("Seed", "The float switch", "`bc`", "`bc --core lstm`")
    for seed in seeds:
        log = write_log(Sump, switches, seed, LOGGED_ROWS, out / f"sump_{seed}.csv")
        runs = [train("bc", **log, core=c, seed=seed, out=out / f"sump_{seed}_{c}", **RUN) for c in ("none", "lstm")]
        show(seed, score_rule(Sump, switches), *(score_policy(Sump, run) for run in runs))


def main() -> None:
    parts = {part.__name__: part for part in (auto, ranks, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/logs"))
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.out, options.plants, options.seeds)


if __name__ == "__main__":
    main()
