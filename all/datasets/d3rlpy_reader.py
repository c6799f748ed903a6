"""d3rlpy 2's files: numbered arrays for each episode, with no final observation."""

import itertools

import numpy as np

from all.core import InputError
from all.datasets.hdf5 import Joined, Node, row_count
from all.datasets.log import Labels, Log
from all.datasets.memory_limit import require_room


def read_d3rlpy(root: Node) -> Log:
    episodes = range(int(_scalar(root, "num_episodes")))
    if not episodes:
        raise InputError("it has no episodes")
    lengths = [row_count(root.array(f"rewards_{episode}")) for episode in episodes]
    parts = list(itertools.takewhile(lambda part: f"observations_0_{part}" in root, itertools.count()))  # of a tuple
    keys = [*([f"observations_{{}}_{part}" for part in parts] or ["observations_{}"]), "actions_{}", "rewards_{}"]
    firsts = [root.array(key.format(0)) for key in keys]
    require_room(((sum(lengths), *first.shape[1:]), first.dtype) for first in firsts)
    columns = [Joined(sum(lengths), first.shape[1:], first.dtype) for first in firsts]
    for episode, length in enumerate(lengths):
        for key, column in zip(keys, columns, strict=True):
            column.read(root.array(key.format(episode)), length)
    *observations, actions, rewards = (column.values for column in columns)
    return Log(
        tuple(observations) if parts else observations[0],
        actions,
        rewards,
        np.array(lengths),
        np.array([bool(_scalar(root, f"terminated_{episode}")) and lengths[episode] > 0 for episode in episodes]),
        labels=Labels(episodes=[f"episode {episode}" for episode in episodes]),
    )


def _scalar(root: Node, key: str) -> float:
    node = root.array(key)
    if node.shape not in ((), (1,)) or node.dtype.kind not in "biuf" or not np.isfinite(value := node.read().item()):
        raise InputError(f"{key} must be one number")
    return value
