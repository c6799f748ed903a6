"""Training steps a second in graphs, beside eager torch on the same device, on the work of speed.py.

    python benchmarks/gpu.py [--device cuda] [--seconds 15] [--only REGEX]

Each figure is from the later half of a run, so it leaves out start-up and capture.
"""

import argparse
import re
import tempfile
import time

import torch
from speed import WORK, Work, our_settings

from all import train
from all.logging import Logger

STAMPS: dict[int, float] = {}


class Stopwatch(Logger):
    def add_scalar(self, tag: str, value: float, step: int) -> None:
        STAMPS.setdefault(step, time.perf_counter())


def speed(work: Work, device: str, compile: str, seconds: float) -> float:
    STAMPS.clear()
    settings = our_settings(work) | {"device": device, "compile": compile, "eval_every": 0, "checkpoint_every": 0}
    with tempfile.TemporaryDirectory() as out:
        train(work.agent, work.env, steps=10**8, max_time=seconds, log=[Stopwatch], quiet=True, out=out, **settings)
    steps = sorted(STAMPS)
    if len(steps) < 4:  # too slow, or capture took the whole time
        return speed(work, device, compile, 2 * seconds)
    first, last = steps[(len(steps) - 1) // 2], steps[-1]
    return (last - first) / (STAMPS[last] - STAMPS[first])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    name = torch.cuda.get_device_name(options.device) if options.device.startswith("cuda") else options.device
    print(f"{name}, torch {torch.__version__}\n\n| Work | Graphs | Eager | Ratio |\n|---|---|---|---|")
    for title in filter(re.compile(options.only).search, WORK):
        graphs, eager = (speed(WORK[title], options.device, compile, options.seconds) for compile in ("on", "off"))
        print(f"| {title} | {graphs:,.0f} | {eager:,.0f} | {graphs / eager:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
