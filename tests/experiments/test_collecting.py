import os
import signal
from functools import partial

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from all import load, train
from all.bodies import RepeatActions
from all.core import InputError, Interrupted
from all.datasets import read_dataset
from all.experiments.offline import collecting
from tests.tasks import Counting, Echo, LivesTask


def untrained(env, folder, agent="vpg", **settings):
    return train(agent, env, out=folder / "run", steps=1, eval_episodes=0, eval_every=0, quiet=True, **settings)


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    return untrained("CartPole-v1", tmp_path_factory.mktemp("cartpole"))


@pytest.fixture
def side_by_side(monkeypatch):
    monkeypatch.setattr(collecting, "STEPS_PER_ENVIRONMENT", 20)


def test_minari_opens_it_and_the_simulator_agrees(cartpole, tmp_path, monkeypatch, side_by_side):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ours = cartpole.collect(300, tmp_path / "mine/noisy-v0", noise=0.5)
    theirs = minari.load_dataset("mine/noisy-v0")
    assert (theirs.total_steps, theirs.total_episodes) == (300, ours.episodes)
    assert read_dataset("mine/noisy-v0").fingerprint() == ours.fingerprint()
    env = theirs.recover_environment()
    for episode in theirs:
        env.reset()
        for step, action in enumerate(episode.actions):
            env.unwrapped.state = episode.observations[step].astype(float)
            observation, reward, terminated, *_ = env.step(action)
            np.testing.assert_allclose(episode.observations[step + 1], observation, atol=1e-5)
            assert (episode.rewards[step], episode.terminations[step]) == (reward, terminated)
        assert episode.truncations[-1] == (not terminated)
        assert terminated or episode.id == ours.episodes - 1  # only the last is cut short


@pytest.mark.parametrize("noise", [0, 0.6])
def test_noise_is_the_chance_of_a_random_action(cartpole, tmp_path, noise, side_by_side):
    data = cartpole.collect(1000, tmp_path / "data", noise=noise)
    own, _ = load(cartpole.path).predict(data.observations)
    assert np.mean((own != data.actions)[~data.done]) == pytest.approx(noise / 2, abs=noise / 12)


def test_the_seed_decides(cartpole, tmp_path):
    a, b, c = (cartpole.collect(30, tmp_path / str(i), 0.5, seed).fingerprint() for i, seed in enumerate([1, 1, 2]))
    assert a == b != c


def test_data_is_the_environments_own(tmp_path):
    run = untrained(LivesTask, tmp_path, frame_stack=3, clip_rewards=True, episodic_lives=True)
    data = run.collect(40, tmp_path / "data", noise=1)
    assert data.observations.shape == (50, 3)
    assert set(data.rewards) == {0, np.float32(0.8), 1}
    assert data.mask.all()
    assert read_dataset(tmp_path / "data").extras["lives"].reshape(10, 5)[:, :2].tolist() == [[100, 99]] * 10


def test_random_actions_are_legal_and_in_the_environments_units(tmp_path, side_by_side):
    run = untrained(partial(Echo, Box(0, 1, (2,)), Discrete(6, start=-5), masked=True), tmp_path)
    run.collect(100, tmp_path / "data", noise=1)
    data = read_dataset(tmp_path / "data")
    assert set(data.actions) == set(range(-5, 1))
    assert data.extras["action_mask"][np.arange(200), data.actions + 5].all()
    assert not data.extras["action_mask"].all()


def test_nested_spaces(tmp_path):
    spaces = Dict(z=Box(0, 1, (2,)), a=Tuple([Discrete(3), MultiDiscrete([2, 3])])), Tuple([Discrete(2), Box(10, 20)])
    data = untrained(partial(Echo, *spaces), tmp_path).collect(5, tmp_path / "data", noise=0.5)
    episode = minari.MinariDataset(tmp_path / "data/data")[0]
    np.testing.assert_array_equal(episode.observations["a"][1], data.observations["a"][1][:2])
    np.testing.assert_array_equal(episode.actions[1], data.actions[1][:1])
    assert read_dataset(tmp_path / "data").fingerprint() == data.fingerprint()


def test_integer_keys_are_read_back(tmp_path):
    spaces = Dict({1: Box(0, 1, (2,)), 0: Tuple([Discrete(3)])}), Dict({7: Discrete(2)})
    data = untrained(partial(Echo, *spaces), tmp_path).collect(5, tmp_path / "data")
    for read in (read_dataset(tmp_path / "data"), read_dataset(tmp_path / "data", spaces=spaces)):
        assert (read.observation_space, read.action_space, read.fingerprint()) == (*spaces, data.fingerprint())
    assert minari.MinariDataset(tmp_path / "data/data")[0].observations["1"].shape == (2, 2)
    assert train("bc", dataset=tmp_path / "data", updates=1, out=tmp_path / "bc", quiet=True).summary["finished"]


def test_keys_that_cannot_be_stored_are_refused_before_playing(tmp_path, monkeypatch):
    run = untrained(partial(Echo, Dict({"a/b": Box(0, 1, (2,))}), Discrete(2)), tmp_path)
    monkeypatch.delattr(Echo, "step")
    with pytest.raises(InputError, match="cannot store the key 'a/b'"):
        run.collect(5, tmp_path / "data")


def test_held_environments_lose_and_repeat_nothing(tmp_path):
    envs = gymnasium.vector.SyncVectorEnv([partial(Counting, 3), partial(Counting, 5)])
    data = untrained(envs, tmp_path, "a2c", body=[RepeatActions]).collect(16, tmp_path / "data")
    assert set(data.lengths[:-1]) == {3, 5}
    assert data.observations[:, 0].tolist() == [step for length in data.lengths for step in range(length + 1)]
    assert data.returns().tolist() == data.lengths.tolist()


@pytest.mark.parametrize("preset", ["atari", "bodies"])
def test_frames_are_single_and_lossless(tmp_path, preset):
    run = untrained("Breakout", tmp_path, "ppo", preset=preset, n_envs=1)
    data = run.collect(20, tmp_path / "data", noise=1)
    assert data.observations.shape == (21, 1, 84, 84)
    assert data.extras["lives"][0] == 5
    np.testing.assert_array_equal(minari.MinariDataset(tmp_path / "data/data")[0].observations, data.observations)


def test_endless_episodes_end_at_the_evaluation_limit(tmp_path):
    data = untrained(partial(Counting, 10**9), tmp_path, eval_max_steps=8).collect(20, tmp_path / "data")
    assert data.lengths.tolist() == [8, 8, 4]
    assert data.mask.all()


class Signalling(Counting):
    def step(self, action):
        if len(self.actions) == 10:
            os.kill(os.getpid(), signal.SIGTERM)
        return super().step(action)


def test_a_signal_keeps_what_was_played(tmp_path):
    with pytest.raises(Interrupted, match="10 transitions"):
        untrained(Signalling, tmp_path, n_envs=1).collect(1000, tmp_path / "data")
    assert read_dataset(tmp_path / "data").lengths.tolist() == [3, 3, 3, 1]


def test_wrong_calls_are_refused_before_playing(cartpole, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for options, message in [
        ({"out": tmp_path}, "already in use"),
        ({"out": tmp_path / "notes"}, "already in use"),
        ({"out": tmp_path / "notes/data"}, "cannot write"),
        ({"steps": 0}, "--steps"),
        ({"steps": 10**13}, "GB of memory"),
        ({"noise": 1.5}, "--noise"),
    ]:
        with pytest.raises(InputError, match=message):
            cartpole.collect(**{"steps": 10**7, "out": tmp_path / "data", **options})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
