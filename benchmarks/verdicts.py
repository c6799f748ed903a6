"""How often a log's verdict is wrong, over varied logs and policies whose true gain is known.

    python benchmarks/verdicts.py --out runs/verdicts [--only auto|same|clones ...] [--clones N] [--seed N]

`auto` trains on a log and gives its own verdict. `same` trains on a whole log, and is estimated on that very log.
`clones` copy a rule with its knob turned, and are estimated on another log, of a random size and noise.
The truth is 0 where no policy can gain, and otherwise comes from playing. Repeating the command runs only what is new.
"""

import argparse
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from logs import RUN, noisy, remembered, score_policy, score_rule, show, show_header, write_log
from logs_plants import Coin, Dial, Gamble, Greenhouse, Idle, Loan, Omen, Plant, Press, Tank

from all import Run, train

NO_GAIN = Coin, Dial, Gamble, Idle
ALWAYS_RANDOM = Coin, Dial, Gamble, Omen
DISCOUNT, ESTIMATE_UPDATES = 0.95, 1_200
BRIEF = {"updates": 1_000, "lr": 0.003, "discount_factor": DISCOUNT, "compile": "off", **RUN}
# The plant, its episodes, and whether the log joins them into one.
AUTO = [
    *[(Coin, days, False) for days in (24, 25, 60, 200)],
    *[(kind, 150, False) for kind in (Dial, Gamble, Idle, Omen, Loan, Greenhouse, Tank, Press)],
    *[(kind, days, True) for kind, days in ((Coin, 25), (Coin, 150), (Omen, 150), (Tank, 150))],
]
SAME = (Coin, 25), (Coin, 60), (Dial, 60)

Result = dict[str, Any]


def log_of(kind: type[Plant], noise: float, episodes: int, seed: int, path: Path) -> dict[str, Path]:
    return write_log(kind, partial(noisy, kind, 0, noise), seed, episodes * kind.steps, path)


@cache
def behaviour(kind: type[Plant], noise: float) -> float:
    return score_rule(kind, partial(noisy, kind, 0, noise))


def result(kind: type[Plant], noise: float, episodes: int, run: Run, estimate: Result) -> Result:
    gain = 0.0 if kind in NO_GAIN else score_policy(kind, run) - behaviour(kind, noise)
    return {"plant": kind.__name__, "noise": noise, "logged": episodes, "gain": gain, **estimate}


def auto(out: Path, options: argparse.Namespace) -> Iterator[Result]:
    def measure(kind: type[Plant], episodes: int, is_joined: bool, seed: int, folder: Path) -> Result:
        noise = 1.0 if kind in ALWAYS_RANDOM else 0.3
        log = log_of(kind, noise, episodes, seed, folder.with_suffix(".csv"))
        if is_joined:
            pd.read_csv(log["dataset"]).assign(batch=0).to_csv(log["dataset"], index=False)
        run = train("auto", **log, eval_every=0, estimate_updates=ESTIMATE_UPDATES, seed=seed, out=folder, **BRIEF)
        return result(kind, noise, 1 if is_joined else episodes, run, run.summary["estimate"])

    for index, case in enumerate(AUTO):
        folder = out / f"auto{index}"
        yield remembered(folder.with_suffix(".json"), partial(measure, *case, options.seed + index, folder))


def same(out: Path, options: argparse.Namespace) -> Iterator[Result]:
    def measure(kind: type[Plant], episodes: int, seed: int, folder: Path) -> Result:
        log = log_of(kind, 1.0, episodes, seed, folder.with_suffix(".csv"))
        run = train("auto", **log, holdout=0, seed=seed, out=folder, **BRIEF)
        return result(kind, 1.0, episodes, run, run.estimate(**log, updates=ESTIMATE_UPDATES, quiet=True).as_dict())

    for index, case in enumerate(SAME):
        folder = out / f"same{index}"
        yield remembered(folder.with_suffix(".json"), partial(measure, *case, options.seed + index, folder))


def clones(out: Path, options: argparse.Namespace) -> Iterator[Result]:
    def measure(kind: type[Plant], seed: int, folder: Path) -> Result:
        random = np.random.default_rng(seed)
        knob, episodes = random.triangular(-1, 0, 1), int(random.choice([8, 15, 30, 60, 120]))
        noise = 1.0 if kind in ALWAYS_RANDOM else float(random.choice([0, 0.1, 0.3, 0.6]))
        own = write_log(kind, partial(noisy, kind, knob, 0.1), 10**5 + seed, 2_000, folder / "own.csv")
        run = train("bc", **own, out=folder / "run", **BRIEF | {"updates": 300, "lr": 0.01, "hidden": [32]})
        log = log_of(kind, noise, episodes, seed, folder / "log.csv")
        return result(kind, noise, episodes, run, run.estimate(**log, updates=ESTIMATE_UPDATES, quiet=True).as_dict())

    kinds = Coin, Dial, Gamble, Idle, Omen, Loan, Greenhouse, Tank, Press, Greenhouse, Tank, Press
    for index in range(options.clones):
        folder, kind = out / f"clone{index}", kinds[index % len(kinds)]
        yield remembered(folder.with_suffix(".json"), partial(measure, kind, options.seed + index, folder))


def main() -> None:
    parts = {part.__name__: part for part in (auto, same, clones)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/verdicts"))
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--clones", type=int, default=72)
    parser.add_argument("--seed", type=int, default=1_000)
    options, results = parser.parse_args(), []
    show_header("Policy", "Plant", "Random actions", "Episodes", "True gain", "Verdict")
    for name in options.only:
        for row in parts[name](options.out / str(options.seed), options):
            show(name, row["plant"], f"{row['noise']:.0%}", row["logged"], row["gain"], row["verdict"])
            results.append(row)
    table, verdicts = pd.DataFrame(results), ["better", "worse", "unclear", "unsupported"]
    show_header("The policy truly", *verdicts)
    for truth, sign in ("gains", 1), ("is level", 0), ("loses", -1):
        show(truth, *((table.verdict[np.sign(table.gain) == sign] == verdict).sum() for verdict in verdicts))


if __name__ == "__main__":
    main()
