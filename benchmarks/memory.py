"""What a million Atari steps cost in replay: resident memory, and time.

    python benchmarks/memory.py [--games Pong Breakout Seaquest] [--whole-run]

Each game is played at random for a while, and those rows are stored over and over. That does not help compression,
which sees one frame and its key frame at a time. Each game has a process of its own, so none inherits free memory.

`--whole-run` instead trains `dqn` with its defaults, and gives the growth of peak resident memory from step 2,000 to
step 200,000, checkpoints included.
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import psutil
import torch

from all import train
from all.bodies import FrameStack
from all.environments import AtariEnvironment
from all.experiments.process import torch_for_run
from all.memory import ExperienceReplayBuffer, PrioritizedReplayBuffer
from all.presets import atari

WIDTH, PLAYED_CALLS, SIZE = 16, 1_000, 1_000_000
ACTIONS = torch.zeros(WIDTH, dtype=torch.int64)


def played(game: str) -> list:
    environment = AtariEnvironment(game).duplicate(WIDTH)
    rows = [environment.reset(0)]
    rows += [environment.step(torch.randint(environment.action_space.n, (WIDTH,))) for _ in range(PLAYED_CALLS)]
    return [*rows[:-1], rows[-1].update("done", True)]


class Filled:
    def __init__(self, kind: type, rows: list, stored: int) -> None:
        self.buffer = kind(SIZE, compress=True)
        self.stacks = map(FrameStack(None, 4).process_state, itertools.cycle(rows))
        while self.buffer.stored < stored:
            self.buffer.append(next(self.stacks), ACTIONS)

    def cycle(self) -> tuple[float, float]:
        """Seconds to store a row, and to draw a batch of 32 and set its priorities."""
        states, errors, started = next(self.stacks), torch.rand(32), time.perf_counter()
        self.buffer.append(states, ACTIONS)
        stored = time.perf_counter()
        self.buffer.sample(32)
        self.buffer.update_priorities(errors)
        return stored - started, time.perf_counter() - stored


def update_of(game: str, buffer: ExperienceReplayBuffer):
    agent = atari.dqn.env(game).hyperparameters(precision="float32").build().learner()
    batch = buffer.sample(32)
    agent.memory = SimpleNamespace(sample=lambda *_: batch)

    def update() -> float:
        started = time.perf_counter()
        agent.learn()
        return time.perf_counter() - started

    return update


def measure(game: str, kind: type) -> str:
    with torch_for_run(None, 0):
        rows, process = played(game), psutil.Process()
        before = process.memory_info().rss
        large = Filled(kind, rows, SIZE)
        size = (process.memory_info().rss - before) / len(large.buffer)
        small, update = Filled(kind, rows, SIZE // 10), update_of(game, large.buffer)
        turns = [(*small.cycle(), *large.cycle(), update()) for _ in range(150)]
    medians = [1e3 * statistics.median(column) for column in zip(*turns, strict=True)]
    store_small, draw_small, store_large, draw_large, learn = medians
    times = f"{store_small:.2f}, {store_large:.2f} | {draw_small:.2f}, {draw_large:.2f} | {draw_large / learn:.1%}"
    return f"| {game} | {'Prioritized' if kind is PrioritizedReplayBuffer else 'Uniform'} | {size:,.0f} | {times} |"


def whole_run(game: str, *_: object) -> str:
    peaks = []

    def note(event: dict) -> bool:
        if event["step"] >= 2_000:
            peaks.append((event["step"], 1_024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
        return event["step"] < 200_000

    with tempfile.TemporaryDirectory() as out:
        train("dqn", game, out=out, quiet=True, on_episode=note, on_checkpoint=note)
    (first, before), (last, after) = peaks[0], peaks[-1]
    return f"| {game} | {before >> 20:,} | {after >> 20:,} | {(after - before) / (last - first):,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--games", nargs="+", default=["Pong", "Breakout", "Seaquest"])
    parser.add_argument("--whole-run", action="store_true")
    options, kinds = parser.parse_args(), itertools.cycle([ExperienceReplayBuffer, PrioritizedReplayBuffer])
    titles = ["Replay", "Bytes", "Storing 16, ms at 100,000 and 1,000,000", "Drawing 32", "Of an update"]
    titles = ["Game", *(["MB at first", "MB at the end", "Bytes a step"] if options.whole_run else titles)]
    print(f"| {' | '.join(titles)} |\n" + "|---" * len(titles) + "|")
    for game, kind in zip(options.games, kinds, strict=False):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(whole_run if options.whole_run else measure, game, kind).result(), flush=True)


if __name__ == "__main__":
    main()
