"""Trains default presets by self-play, and sets them beside random players.

    python benchmarks/games.py --out runs/games [--seeds N] [--only tictactoe|spread|foraging]

PettingZoo itself plays the test games, with `predict` for our moves, and each move is checked against its mask.
Repeating the command trains only what is unfinished. Foraging needs the package lbforaging.
"""

import argparse
import itertools
import re
from functools import partial
from pathlib import Path

import mpe2  # noqa: F401  registers the particle games
import numpy as np
import pettingzoo

from all import load, train

TICTACTOE, SPREAD = "classic/tictactoe-v3", "mpe/simple_spread-v4"
FORAGING = f"{Path(__file__).with_name('foraging.py')}:Foraging"
STEPS = {SPREAD: 1_000_000, FORAGING: 2_000_000}
GAMES, EPISODES = 500, 100  # in each seat of tic-tac-toe; of the teams' games


def trained(agent: str, game: str, out: Path, seed: int):
    options = {"share_policy": True, "seed": seed, "resume": True, "quiet": True}
    options |= {"steps": STEPS[game]} if game in STEPS else {}
    folder = out / f"{re.split('[/:]', game)[-1]}_{agent}_{seed}"
    return load(train(agent, f"pettingzoo:{game}", out=folder, **options).path)


def tictactoe(policy, seat: int) -> np.ndarray:
    """The shares of games won and lost against random legal moves."""
    game, random, outcomes = pettingzoo.make("aec", TICTACTOE), np.random.default_rng(0), []
    for _ in range(GAMES):
        game.reset()
        while not any(game.terminations.values()):
            observation = game.last()[0]
            legal = np.flatnonzero(observation["action_mask"])
            is_ours = game.agent_selection == game.possible_agents[seat]
            action = policy.predict(observation)[0] if is_ours else random.choice(legal)
            if action not in legal:
                raise SystemExit(f"illegal move {action}; the legal ones were {legal}")
            game.step(action)
        outcomes.append(game.rewards[game.possible_agents[seat]])
    return np.array([outcomes.count(1), outcomes.count(-1)]) / GAMES


def played(game, act, total=np.mean) -> str:
    """The mean return, with its standard error. `total` makes one reward of the players'."""
    returns = np.zeros(EPISODES)
    for episode in range(EPISODES):
        observations, _ = game.reset(seed=episode)
        while game.agents:
            actions = act(np.stack([observations[name] for name in game.agents]))
            observations, rewards, *_ = game.step(dict(zip(game.agents, actions, strict=True)))
            returns[episode] += total(list(rewards.values()))
    return f"{returns.mean():.2f} ± {returns.std() / EPISODES**0.5:.2f}"


def assigned(rows: np.ndarray) -> np.ndarray:
    """The rule: the players share out the landmarks so that they travel least, and each steers to its own."""
    to_landmarks = rows[:, 4:10].reshape(3, 3, 2)
    distances = np.linalg.norm(to_landmarks, axis=2)
    order = min(itertools.permutations(range(3)), key=lambda each: distances[range(3), each].sum())
    wanted = to_landmarks[range(3), order] - 0.3 * rows[:, :2]  # less the distance that it takes to stop
    axis = np.abs(wanted).argmax(1)
    return np.where(np.abs(wanted).max(1) < 0.03, 0, 1 + 2 * axis + (wanted[range(3), axis] > 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/games"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=REPORTS)
    options = parser.parse_args()
    for name in [options.only] if options.only else REPORTS:
        REPORTS[name](options)


def report_tictactoe(options: argparse.Namespace) -> None:
    print("| Tic-tac-toe | Seed | Won, moving first | Won, moving second | Won | Lost |\n" + "|---" * 6 + "|")
    for agent in ("ppo", "dqn"):
        for seed in range(options.seeds):
            policy = trained(agent, TICTACTOE, options.out, seed)
            first, second = tictactoe(policy, 0), tictactoe(policy, 1)
            shares = [first[0], second[0], *(first + second) / 2]
            print(f"| `{agent}` | {seed} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def report_spread(options: argparse.Namespace) -> None:
    random, spread = np.random.default_rng(0), partial(played, pettingzoo.make("parallel", SPREAD))
    print(f"simple_spread, random: {spread(lambda rows: random.integers(5, size=len(rows)))}")
    print(f"simple_spread, the rule: {spread(assigned)}", flush=True)
    for seed, agent in itertools.product(range(options.seeds), ("mappo", "ppo")):
        policy = trained(agent, SPREAD, options.out, seed)
        print(f"simple_spread, {agent}, seed {seed}: {spread(lambda rows, by=policy: by.predict(rows)[0])}", flush=True)


def report_foraging(options: argparse.Namespace) -> None:
    from foraging import Foraging

    for seed in range(options.seeds):
        policy = trained("mappo", FORAGING, options.out, seed)
        share = played(Foraging(), lambda rows, by=policy: by.predict(rows)[0], sum)
        print(f"foraging, mappo, seed {seed}: {share} of the food", flush=True)


REPORTS = {"tictactoe": report_tictactoe, "spread": report_spread, "foraging": report_foraging}

if __name__ == "__main__":
    main()
