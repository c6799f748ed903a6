"""How long datasets take to load, and whether files written by d3rlpy itself are read as it reads them.

    python benchmarks/datasets.py [--transitions 1e6 1e7] [--layouts d4rl minari d3rlpy csv]
        [--episode-steps 200 1000]
    python benchmarks/datasets.py --d3rlpy-python PATH

Steps have 17 observations and 6 actions, as HalfCheetah's do; in CSV they have 4 and 1. Each file is loaded by a new
process, which reports its CPU time and how far its peak memory rose. Ten million transitions need 2 GB of disk and
4 GB of memory. Linux only. d3rlpy pins an old Gymnasium, so PATH is the Python of an environment of its own.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from all.datasets import read_dataset

MEASURE = """
import json, re, sys, time
import h5py
from all.datasets import read_dataset

def megabytes(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6

before, started = megabytes("VmRSS"), time.process_time()
dataset = read_dataset(sys.argv[1])
print(json.dumps([dataset.transitions, time.process_time() - started, megabytes("VmHWM") - before]))
"""

D3RLPY = """
import sys
import d3rlpy, numpy as np

random, steps = np.random.default_rng(0), np.arange(60)
vectors, frames = random.normal(size=(60, 3)).astype("f4"), random.integers(0, 256, (60, 1, 8, 8), "u1")
choices, pushes = random.integers(0, 3, 60), random.uniform(-1, 1, (60, 2)).astype("f4")
cases = {"discrete": (vectors, choices), "continuous": (vectors, pushes), "frames": (frames, choices),
         "tuple": ([vectors, frames], pushes)}
for name, (observations, actions) in cases.items():
    rewards = random.normal(size=60).astype("f4")
    data = d3rlpy.dataset.MDPDataset(observations, actions, rewards, steps % 10 == 4, steps % 10 == 9)
    with open(f"{sys.argv[1]}/{name}.h5", "w+b") as file:
        data.dump(file)
    picked = [data.transition_picker(one, step) for one in data.episodes for step in range(one.transition_count)]
    flat = lambda value: np.concatenate([np.ravel(x) for x in (value if isinstance(value, list) else [value])])
    fields = ("observation", "action", "reward", "next_observation", "terminal")
    np.savez(f"{sys.argv[1]}/{name}.npz", **{key: [flat(getattr(one, key)) for one in picked] for key in fields})
print(d3rlpy.__version__)
"""


def write(layout: str, folder: Path, transitions: int, length: int) -> Path:
    """Episodes that end at a time limit, stored as each library stores them."""
    random, episodes = np.random.default_rng(0), transitions // length
    observations = random.standard_normal((length + 1, 17), np.float32)
    actions, rewards = random.uniform(-1, 1, (length + 1, 6)).astype(np.float32), random.random(length + 1, np.float32)
    ends, never = np.arange(length) == length - 1, np.zeros(length, bool)
    steps = {"observations": observations[:-1], "actions": actions[:-1], "rewards": rewards[:-1]}
    path = folder / ("main_data.hdf5" if layout == "minari" else "data.hdf5")
    with h5py.File(path, "w", track_order=layout == "minari") as file:
        if layout == "d4rl":
            for key, values in dict(steps, next_observations=observations[1:], terminals=never, timeouts=ends).items():
                file[key] = np.concatenate([values] * episodes)
        elif layout == "minari":
            episode = dict(steps, observations=observations, terminations=never, truncations=ends)
            for index in range(episodes):
                group = file.create_group(f"episode_{index}")
                for key, values in episode.items():
                    group.create_dataset(key, data=values, chunks=True, maxshape=(None, *values.shape[1:]))
        else:
            file["num_episodes"] = episodes
            episode = {
                "observations": observations,
                "actions": actions,
                "rewards": rewards[:, None],
                "terminated": False,
            }
            for index in range(episodes):
                for key, values in episode.items():
                    file[f"{key}_{index}"] = values
    return path


def write_csv(folder: Path, transitions: int, length: int) -> Path:
    numbers = np.random.default_rng(0).standard_normal((length + 1, 6))
    rows = [f",{step}," + ",".join(f"{number:.6g}" for number in row) + "\n" for step, row in enumerate(numbers)]
    with (folder / "data.csv").open("w") as file:
        file.write("episode,step,observation_0,observation_1,observation_2,observation_3,action,reward\n")
        for episode in range(transitions // length):
            file.write(str(episode).join(["", *rows]))
    return folder / "data.csv"


def measure(layout: str, transitions: int, length: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = (write_csv if layout == "csv" else partial(write, layout))(Path(folder), transitions, length)
        output = subprocess.run([sys.executable, "-c", MEASURE, path], check=True, stdout=subprocess.PIPE).stdout
    loaded, seconds, megabytes = json.loads(output)
    print(f"| {layout} | {length:,} | {loaded:,} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)


def check_d3rlpy(python: str) -> None:
    def flat(tree, rows):
        return np.hstack([leaf[rows].reshape(len(rows), -1) for leaf in (tree if isinstance(tree, tuple) else [tree])])

    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.run([python, "-c", D3RLPY, folder], check=True, stdout=subprocess.PIPE, text=True).stdout
        for path in sorted(Path(folder).glob("*.h5")):
            ours, theirs = read_dataset(path), dict(np.load(path.with_suffix(".npz")))
            rows = np.flatnonzero(~ours.done)
            going = ours.mask[rows + 1] == 1  # after a terminal step, d3rlpy has zeros
            np.testing.assert_array_equal(flat(ours.observations, rows), theirs["observation"])
            np.testing.assert_array_equal(flat(ours.actions, rows), theirs["action"])
            np.testing.assert_array_equal(flat(ours.rewards, rows + 1), theirs["reward"])
            np.testing.assert_array_equal(1 - flat(ours.mask, rows + 1), theirs["terminal"])
            np.testing.assert_array_equal(flat(ours.observations, rows + 1)[going], theirs["next_observation"][going])
            print(f"{path.stem}: the same {len(rows)} transitions as d3rlpy {output.split()[-1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    layouts = ["d4rl", "minari", "d3rlpy", "csv"]
    parser.add_argument("--transitions", type=float, nargs="+", default=[1e6, 1e7])
    parser.add_argument("--layouts", nargs="+", choices=layouts, default=layouts)
    parser.add_argument("--episode-steps", type=int, nargs="+", default=[200, 1000])
    parser.add_argument("--d3rlpy-python")
    options = parser.parse_args()
    if options.d3rlpy_python:
        return check_d3rlpy(options.d3rlpy_python)
    print("| Layout | Steps an episode | Transitions | CPU seconds | Peak MB |\n|---|---|---|---|---|")
    for layout in options.layouts:
        for length in options.episode_steps[-1:] if layout in ("d4rl", "csv") else options.episode_steps:
            for transitions in options.transitions:
                measure(layout, int(transitions), length)


if __name__ == "__main__":
    main()
