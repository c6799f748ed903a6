"""The same episodes, saved in every format. Each is a dictionary of Minari's five arrays."""

import csv
import warnings

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer


def play(name, count, limit):
    env, episodes = gymnasium.make(name, max_episode_steps=limit), []
    env.action_space.seed(0)
    for seed in range(count):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            action = env.action_space.sample()
            observation, reward, terminated, truncated, _ = env.step(action)
            observations.append(observation)
            steps.append((action, reward, terminated, truncated and not terminated))
        columns = map(np.array, (observations, *zip(*steps, strict=True)))
        keys = "observations", "actions", "rewards", "terminations", "truncations"
        episodes.append(dict(zip(keys, columns, strict=True)))
    return episodes


def write_minari(folder, episodes, **options):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        minari.create_dataset_from_buffers("real-v0", [EpisodeBuffer(**episode) for episode in episodes], **options)
    return folder / "real-v0"


def with_successors(episodes):
    renamed = [
        {
            "observations": episode["observations"][:-1],
            "next_observations": episode["observations"][1:],
            "actions": episode["actions"],
            "rewards": episode["rewards"],
            "terminals": episode["terminations"],
            "timeouts": episode["truncations"],
        }
        for episode in episodes
    ]
    return _joined(renamed)


def without_successors(episode):
    """A truncated episode's last observation needs a row of its own. A terminated one's is lost."""
    rows = np.arange(len(episode["rewards"]) + episode["truncations"][-1])
    is_last, terminated = rows == rows[-1], episode["terminations"][-1]
    return {
        "observations": episode["observations"][rows],
        "actions": episode["actions"].take(rows, axis=0, mode="clip"),
        "rewards": episode["rewards"].take(rows, mode="clip"),
        "terminals": is_last & terminated,
        "timeouts": is_last & ~terminated,
    }


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_npz(path, arrays):
    np.savez_compressed(path, **arrays)
    return path


def write_d3rlpy(path, episodes):
    arrays = {"version": "2.1", "num_episodes": len(episodes)}
    for index, steps in enumerate(map(without_successors, episodes)):
        for key in ("observations", "actions", "rewards"):
            arrays[f"{key}_{index}"] = steps[key].reshape(len(steps[key]), -1)
        arrays[f"terminated_{index}"] = steps["terminals"][-1]
    return write_hdf5(path, arrays)


def write_csv(path, arrays):
    names = {"terminals": "terminated", "timeouts": "truncated"}
    columns = {}
    for key, values in arrays.items():
        name = names.get(key, key.removesuffix("s"))
        columns |= {name: values} if values.ndim == 1 else {f"{name}_{i}": each for i, each in enumerate(values.T)}
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def write_all(folder, episodes, env):
    full, short = with_successors(episodes), _joined([without_successors(episode) for episode in episodes])
    version_1 = {key: short[key] for key in ("observations", "actions", "rewards", "terminals")}
    return [
        write_minari(folder, episodes, env=env),
        write_hdf5(folder / "d4rl.hdf5", {**full, "infos/qpos": full["observations"], "metadata/algorithm": "SAC"}),
        write_hdf5(folder / "short.hdf5", {**short, "rewards": short["rewards"][:, None]}),
        write_npz(folder / "full.npz", full),
        write_d3rlpy(folder / "d3rlpy.h5", episodes),
        write_hdf5(folder / "v1.h5", {**version_1, "episode_terminals": short["terminals"] | short["timeouts"]}),
        write_csv(folder / "full.csv", full),
        write_csv(folder / "short.csv", short),
    ]


def _joined(episodes):
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
