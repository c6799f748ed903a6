"""What checkpoints cost an Atari DQN run.

    python benchmarks/checkpoints.py [--game Pong] [--stored 200000]

Replay is filled by the agent with learning held back, saving at the default interval as it goes. The last save is
compared with the time that the same interval takes at the training speed measured afterwards.
"""

import argparse
import tempfile
import time

from all import train
from all.experiments.training.loop import Loop

TRAINING_SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--stored", type=int, default=200_000)
    options = parser.parse_args()
    saves, marks, save = [], [], Loop._save

    def timed_save(loop, *arguments):
        started = time.perf_counter()
        save(loop, *arguments)
        saves.append((loop.trainer.steps, time.perf_counter() - started))

    def mark(episode):
        if episode["step"] > options.stored + 500:
            marks.append((episode["step"], time.perf_counter()))
        return len(marks) < 2 or marks[-1][1] - marks[0][1] < TRAINING_SECONDS

    Loop._save = timed_save
    with tempfile.TemporaryDirectory() as out:
        settings = {"replay_start_size": options.stored + 100, "n_envs": 8, "eval_every": 0}
        run = train("dqn", options.game, out=out, on_episode=mark, quiet=True, **settings)
        interval = run.config["settings"]["checkpoint_every"]
    speed = (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
    steps, seconds = saves[-2]
    print(f"Training makes {speed:.0f} steps/s, so {interval:,} steps take {interval / speed:.0f} s.")
    print(f"The checkpoint at step {steps:,} took {seconds:.2f} s: {100 * seconds * speed / interval:.2f}% of that.")


if __name__ == "__main__":
    main()
