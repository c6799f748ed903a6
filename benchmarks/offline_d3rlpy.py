"""One d3rlpy run for offline.py, which starts it in d3rlpy's own environment: that pins an older Gymnasium.

Its defaults are for millions of updates on MuJoCo and Atari, so it gets 64-64 networks, small batches, a rate of 1e-3,
and our presets' scaling, discount and numbers of drawn actions. Its own weights and temperatures stay, and its rate
does not fall.
"""

import dataclasses
import json
import sys
from pathlib import Path

import d3rlpy
import gymnasium
import numpy as np
import torch
from d3rlpy import algos, preprocessing

DISCRETE = {"bc": algos.DiscreteBCConfig, "bcq": algos.DiscreteBCQConfig, "cql": algos.DiscreteCQLConfig}
CONTINUOUS = {
    "awac": (algos.AWACConfig, {}),
    "bc": (algos.BCConfig, {}),
    "bcq": (algos.BCQConfig, {"batch_size": 64, "n_action_samples": 10}),
    "bear": (algos.BEARConfig, {"batch_size": 64, "warmup_steps": 3_000}),
    "cql": (algos.CQLConfig, {"batch_size": 64, "n_action_samples": 3}),
    "crr": (algos.CRRConfig, {"target_update_type": "soft"}),
    "iql": (algos.IQLConfig, {}),
    "plas": (algos.PLASConfig, {"warmup_steps": 3_000}),
    "td3": (algos.TD3Config, {}),
    "td3bc": (algos.TD3PlusBCConfig, {}),
}


def episodes(rows: dict, is_discrete: bool) -> list:
    """d3rlpy keeps no last observation, so a truncated episode gets it as one more step, which starts no transition."""
    found, ends = [], np.flatnonzero(rows["done"]) + 1
    for start, end in zip([0, *ends], ends, strict=False):
        terminated = bool(rows["mask"][end - 1] == 0)
        steps = slice(start, end - terminated)
        actions = rows["actions"][steps].reshape(-1, 1) if is_discrete else rows["actions"][steps]
        rewards = np.append(rows["rewards"][start + 1 : end], [0] * (not terminated)).astype(np.float32)
        found.append(d3rlpy.dataset.Episode(rows["observations"][steps], actions, rewards[:, None], terminated))
    return found


def sample_from_arrays(buffer: d3rlpy.dataset.ReplayBuffer) -> None:
    """The same uniform draws from d3rlpy's own transitions, which it would pick anew, one by one, for each batch."""
    picked = [buffer.transition_picker(one, step) for one in buffer.episodes for step in range(one.transition_count)]
    kind = d3rlpy.dataset.TransitionMiniBatch
    columns = {name: value for name, value in vars(kind.from_transitions(picked)).items() if name != "transitions"}

    def sample(size: int):
        at = np.random.randint(len(picked), size=size)
        return kind(**{name: column[at] for name, column in columns.items()}, transitions=[picked[i] for i in at])

    buffer.sample_transition_batch = sample


def main(agent: str, env_name: str, arrays: str, updates: str, n_episodes: str, result: str) -> None:
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    d3rlpy.seed(0)
    env, rows = gymnasium.make(env_name), dict(np.load(arrays))
    is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    kind, own = (DISCRETE[agent], {}) if is_discrete else CONTINUOUS[agent]
    names = [field.name for field in dataclasses.fields(kind)]
    rewards = rows["rewards"][1:][~rows["done"][:-1]]
    settings = {
        **{name: d3rlpy.models.VectorEncoderFactory([64, 64]) for name in names if name.endswith("encoder_factory")},
        **{name: 1e-3 for name in names if name.endswith("learning_rate") and not name.startswith(("alpha", "temp"))},
        **{name: value for name, value in (("tau", 0.01), ("target_update_interval", 100)) if name in names},
        "batch_size": 128,
        "gamma": 0.99 if is_discrete else 0.98,
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "reward_scaler": preprocessing.MultiplyRewardScaler(float(np.mean(rewards**2) ** -0.5)),
    }
    if not is_discrete:
        settings["action_scaler"] = preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high)
    learner = kind(**settings | own).create(device="cpu:0")
    buffer = d3rlpy.dataset.ReplayBuffer(d3rlpy.dataset.InfiniteBuffer(), episodes=episodes(rows, is_discrete), env=env)
    sample_from_arrays(buffer)
    silent = d3rlpy.logging.NoopAdapterFactory()
    learner.fit(buffer, int(updates), int(updates), logger_adapter=silent, show_progress=False)
    env.reset(seed=0)
    mean = d3rlpy.metrics.evaluate_qlearning_with_environment(learner, env, int(n_episodes))
    Path(result).write_text(json.dumps({"mean": mean, "version": d3rlpy.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
