import json
import pickle
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple

from all import train
from all.core import InputError
from all.datasets import Dataset, read_dataset
from tests.datasets import formats

STEPS = {
    "observations": np.arange(8.0).reshape(4, 2),
    "actions": np.array([0, 1, 1, 0]),
    "rewards": np.ones(4),
    "terminals": np.array([0, 0, 0, 1]),
}


def episode(observations, actions, **others):
    steps = len(actions[0] if isinstance(actions, tuple) else actions)
    flags = {"terminations": np.zeros(steps, bool), "truncations": np.arange(steps) == steps - 1}
    return {"observations": observations, "actions": actions, "rewards": np.ones(steps), **flags, **others}


@pytest.mark.parametrize(("agent", "env"), [("dqn", "CartPole-v1"), ("td3", "Pendulum-v1")])
def test_every_format_gives_the_same_weights(tmp_path, agent, env):
    episodes = formats.play(env, count=6, limit=16)
    assert env == "Pendulum-v1" or {each["terminations"][-1] for each in episodes} == {True, False}
    sources = [*formats.write_all(tmp_path, episodes, env), Dataset.from_arrays(**formats.with_successors(episodes))]
    sources.append(Dataset.from_arrays(**formats.with_successors(episodes[1:])))
    settings = {"updates": 10, "hidden": [8], "n_steps": 2, "observation_scaler": "standard", "eval_every": 0}
    *same, other = [
        train(agent, env, dataset=source, out=tmp_path / str(index), quiet=True, **settings).path / "policy.safetensors"
        for index, source in enumerate(sources)
    ]
    assert [file.read_bytes() == same[0].read_bytes() for file in [*same, other]] == [True] * len(same) + [False]


def test_one_action_and_two_observations_are_one_transition(tmp_path):
    one = [episode(np.array([[1.0], [2.0]], "float32"), np.array([1]))]
    spaces = {"observation_space": Box(0, 9, (1,)), "action_space": Discrete(2)}
    for source in (
        formats.write_minari(tmp_path, one, **spaces),
        formats.write_d3rlpy(tmp_path / "d3rlpy.h5", one),
        formats.write_npz(tmp_path / "flat.npz", formats.with_successors(one)),
        formats.write_csv(tmp_path / "flat.csv", formats.without_successors(one[0])),
    ):
        data = read_dataset(source)
        assert (data.episodes, data.transitions) == (1, 1)
        assert (data.observations.tolist(), data.rewards.tolist(), data.mask.tolist()) == ([[1], [2]], [0, 1], [1, 1])


def test_a_file_that_d3rlpy_wrote():
    """`MDPDataset` of steps 0 to 6, with observations (t, −t), rewards t/2, a terminal at 2 and a timeout at 6."""
    data = read_dataset(Path(__file__).parent / "stored/d3rlpy-2.8.1.h5")
    assert data.observations[~data.done, 0].tolist() == [0, 1, 2, 3, 4, 5]
    assert data.observations[-1].tolist() == [6, -6]
    assert data.actions[~data.done].tolist() == [0, 1, 2, 0, 1, 2]
    assert (data.returns().tolist(), data.mask[data.done].tolist()) == ([1.5, 6], [0, 1])
    assert data.action_space == Discrete(3)


def test_minari_episodes_keep_their_order_and_their_nested_spaces(tmp_path, monkeypatch):
    spaces = Dict(z=Box(0, 20, (1,)), a=Discrete(3, start=-1)), Tuple([Discrete(2), Box(10, 20, (2,))])
    actions = np.array([1]), np.array([[11, 12]], "float32")
    episodes = [episode({"z": np.full((2, 1), z, "float32"), "a": np.array([-1, 1])}, actions) for z in range(12)]
    formats.write_minari(tmp_path, episodes, observation_space=spaces[0], action_space=spaces[1])
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for source in ("real-v0", tmp_path, tmp_path / "real-v0/data/main_data.hdf5"):
        data = read_dataset(source)
        assert (data.observation_space, data.action_space) == spaces
        assert data.observations["z"][::2, 0].tolist() == list(range(12))
        assert data.actions[1][0].tolist() == [11, 12]
    with pytest.raises(InputError, match="minari download absent-v0"):
        read_dataset("absent-v0")


@pytest.mark.parametrize("jpeg", [True, False])
def test_minari_frames(tmp_path, caplog, jpeg):
    frames = np.broadcast_to(np.arange(120).reshape(3, 40, 1, 1), (3, 40, 32, 3)).astype(np.uint8)
    spaces = {"observation_space": Box(0, 255, (40, 32, 3), np.uint8), "action_space": Discrete(2)}
    path = formats.write_minari(tmp_path, [episode(frames, np.array([0, 1]))], jpeg_encoding=jpeg, **spaces)
    np.testing.assert_allclose(read_dataset(path).observations.astype(int), frames, atol=3 * jpeg)
    assert ("lossy" in caplog.text) == jpeg


def test_minari_folders_that_cannot_be_read(tmp_path):
    spaces = {"observation_space": Box(0, 9, (1,)), "action_space": Discrete(2)}
    episodes = [episode(np.ones((3, 1), "float32"), np.array([0, 1]), rewards=[1, r]) for r in (1.0, np.nan)]
    path = formats.write_minari(tmp_path / "a", episodes, **spaces)
    with pytest.raises(InputError, match="episode_1, row 1, column rewards: nan"):
        read_dataset(path)
    metadata = path / "data/metadata.json"
    metadata.write_text(json.dumps({**json.loads(metadata.read_text()), "data_format": "arrow"}))
    with pytest.raises(InputError, match="arrow"):
        read_dataset(path)
    metadata.write_text("{")
    with pytest.raises(InputError, match=r"metadata\.json is damaged"):
        read_dataset(path)
    words = [episode(["a", "b"], np.array([0]))]
    with pytest.raises(InputError, match="Text space"):
        read_dataset(formats.write_minari(tmp_path / "b", words, **{**spaces, "observation_space": Text(3)}))


def test_where_flat_episodes_end():
    steps = {"observations": np.arange(6.0), "actions": np.zeros(6), "rewards": np.arange(6.0)}

    def returns(**marks):
        return Dataset.from_arrays(**steps, **marks).returns().tolist()

    assert returns() == [10]  # the last step has no successor
    assert returns(terminals=[0, 0, 1, 0, 0, 1]) == [3, 12]
    assert returns(timeouts=[0, 0, 1, 0, 0, 1]) == returns(terminals=[0] * 6, max_episode_steps=3) == [1, 7]
    assert returns(next_observations=[1, 2, 9, 4, 5, 6]) == [3, 12]
    assert returns(episodes=list("bababa")) == [2, 4]
    both = Dataset.from_arrays(**steps, terminals=[0, 0, 0, 0, 0, 1], timeouts=[0, 0, 1, 0, 0, 1])
    assert both.mask[both.done].tolist() == [1, 0]
    assert both.returns(0.5).tolist() == [0.5, 3 + 2 + 1.25]
    assert both.summary().startswith("2 episodes, 5 transitions; 1 terminated, 1 truncated\nreturns: mean 6.5")


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([-1, 1, 1, 0], Discrete(3, start=-1)),
        ([[0, 1], [1, 3], [0, 1], [0, 1]], MultiDiscrete([2, 3], start=[0, 1])),
        ([70.5, 10, 20, 30], Box(10, 70.5, (1,))),
        ([0.5] * 4, Box(-0.5, 1.5, (1,))),
    ],
)
def test_action_spaces_come_from_the_data(actions, space):
    assert Dataset.from_arrays(**{**STEPS, "actions": actions}).action_space == space


@pytest.mark.parametrize("write", [formats.write_hdf5, formats.write_npz])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [[0, 1], [2, 3], [4, np.nan], [6, 7]]}, r"row 2, column observations\[1\]: nan"),
        ({"rewards": [1, 1e300, 1, 1]}, "row 1, column rewards: 1e\\+300 is not a finite"),
        ({"rewards": np.ones(3)}, "unequal length: observations has 4 rows, but rewards has 3"),
        ({"rewards": np.ones((4, 2))}, "one number a row"),
        ({"rewards": None}, "column reward is missing"),
        ({"rewards": np.array([b"a"] * 4)}, "rewards must hold numbers"),
        ({"actions": [0, 1, 2, 0]}, r"row 2, column actions: 2 is outside the space Discrete\(2\)"),
        ({"actions": [0, 0.5, 1, 0]}, "row 1, column actions: 0.5 is not one of the whole numbers"),
        ({"terminals": [0, 0, 0, 2]}, "row 3, column terminals: 2 is neither"),
        ({"observations": np.ones((4, 3))}, r"each row has shape \(3,\), but .* needs \(2,\)"),
        ({"action_mask": [[1, 1], [0, 0], [1, 1], [1, 1]]}, "row 1, column action_mask: no action is legal"),
        ({"action_mask": [[1, 1], [1, 1], [1, 0], [1, 1]]}, "row 2, column actions: 1 is ruled out by"),
        ({key: values[:0] for key, values in STEPS.items()}, "is empty"),
        ({"terminals": [0] * 4, "timeouts": [1] * 4}, "there is no transition"),
    ],
)
def test_bad_arrays_are_named(tmp_path, write, change, message):
    arrays = {key: values for key, values in {**STEPS, **change}.items() if values is not None}
    path = write(tmp_path / ("a.npz" if write is formats.write_npz else "a.h5"), arrays)
    with pytest.raises(InputError, match=f"{path.name}: .*{message}"):
        read_dataset(path, spaces=(Box(0, 9, (2,)), Discrete(2)))


def test_columns_map_and_join_arrays(tmp_path):
    x, y = STEPS["observations"].T
    path = formats.write_hdf5(tmp_path / "a.h5", {"x": x, "in/y": y, "u": [0, 1, 1, 0], "r": np.ones(4), "d": x == 6})
    names = 'observation = ["x", "in/y"]\naction = "u"\nreward = "r"\nterminated = "d"\n'
    (tmp_path / "c.toml").write_text(names)
    assert read_dataset(path, tmp_path / "c.toml").fingerprint() == Dataset.from_arrays(**STEPS).fingerprint()


def test_too_much_data_is_refused_before_it_is_read(tmp_path):
    rows = 10**12
    layouts = {"flat": "{}", "minari": "episode_0/{}", "d3rlpy": "{}_0"}
    for layout, pattern in layouts.items():
        with h5py.File(tmp_path / f"{layout}.h5", "w") as file:
            for key in ("observations", "actions", "rewards", "terminations"):
                file.create_dataset(pattern.format(key), (rows,), "float32", chunks=(10,))
            file.update({"num_episodes": 1} if layout == "d3rlpy" else {})
        with pytest.raises(InputError, match="GB of memory"):
            read_dataset(tmp_path / f"{layout}.h5")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    formats.write_npz(tmp_path / "a.npz", {**STEPS, "actions": np.array([trap] * 4)})
    for name in ("b.pkl", "c.npz", "d.h5", "e.csv"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for path, message in zip(sorted(tmp_path.iterdir()), ["unpickled", "pickle", "NPZ", "HDF5", "CSV"], strict=True):
        with pytest.raises(InputError, match=f"{path.name}: .*{message}"):
            read_dataset(path)
    assert not trap.path.exists()


def test_links_to_other_files_are_not_followed(tmp_path):
    other = formats.write_hdf5(tmp_path / "other.h5", STEPS)
    with pytest.raises(InputError, match="rewards is a link"):
        read_dataset(formats.write_hdf5(tmp_path / "a.h5", {**STEPS, "rewards": h5py.ExternalLink(other, "rewards")}))


def test_missing_and_damaged_files(tmp_path, monkeypatch):
    whole = formats.write_hdf5(tmp_path / "a.h5", STEPS)
    (tmp_path / "cut.h5").write_bytes(whole.read_bytes()[:1000])
    for name, message in [("absent.csv", "No such file"), ("cut.h5", "cannot be read as HDF5"), (".", "this folder")]:
        with pytest.raises(InputError, match=message):
            read_dataset(tmp_path / name)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"pip install .*\[offline\]"):
        read_dataset(whole)
