"""Every wrapper in `gymnasium.wrappers.vector`, in each autoreset mode."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector

from all import train
from all.core import InputError
from all.core.tree import tree_leaves
from all.environments.adapter import GymVectorEnvironment
from tests.tasks import Counting

LENGTHS, CALLS = (2, 3), 9
NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP


class Picture(gymnasium.Env):
    """Shows its count of steps in every pixel of one array, which it changes in place."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1_000}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, length, nested):
        self.length, self.image, self.action_space = length, np.zeros((4, 4, 3), np.uint8), Box(-1, 1, (1,))
        space = Box(0, 255, self.image.shape, np.uint8)
        self.observation_space = Dict(a=space, b=space) if nested else space
        self.shown = {"a": self.image, "b": self.image} if nested else self.image

    def reset(self, *, seed=None, options=None):
        self.image[:] = self.count = 0
        return self.shown, {"count": 0}

    def step(self, action):
        assert isinstance(action, np.ndarray)
        self.image[:] = self.count = self.count + 1
        return self.shown, 1.0, False, self.count == self.length, {"count": self.count}

    def render(self):
        return self.image.copy()


class Tensors(VectorWrapper):
    """A simulator written in torch. Gymnasium's own converters need packages that only some machines have."""

    def reset(self, **options):
        observations, info = self.env.reset(**options)
        return torch.tensor(observations), info

    def step(self, actions):
        *arrays, info = self.env.step(actions.numpy())
        return *map(torch.tensor, arrays), info


def rescaled(env):
    return vector.RescaleObservation(vector.DtypeObservation(env, np.float32), np.float32(0), np.float32(510))


def converted(env, name):
    jax = pytest.importorskip("jax")
    if env.autoreset_mode is SAME_STEP:
        pytest.skip("Gymnasium cannot turn a final_obs into JAX's arrays")
    return getattr(vector, name)(vector.ArrayConversion(env, np, jax.numpy))


ARGUMENTS = {
    "VectorizeTransformObservation": (gymnasium.wrappers.FlattenObservation,),
    "VectorizeTransformAction": (gymnasium.wrappers.ClipAction,),
    "VectorizeTransformReward": (partial(gymnasium.wrappers.ClipReward, max_reward=0.5),),
    "TransformObservation": (lambda images: 255 - images,),
    "FilterObservation": (["a"],),
    "ResizeObservation": ((2, 2),),
    "ReshapeObservation": ((16, 3),),
    "DtypeObservation": (np.float32,),
    "TransformAction": (np.negative,),
    "RescaleAction": (np.float32(0), np.float32(4)),
    "TransformReward": (np.negative,),
    "ClipReward": (0, 0.5),
    "RecordVideo": ("videos",),
    "ArrayConversion": (np, torch),
}
OWN = {"RescaleObservation": rescaled, "Tensors": Tensors}
OWN |= {name: lambda env, name=name: converted(env, name) for name in ("JaxToNumpy", "JaxToTorch")}
NEEDS = dict.fromkeys(["ArrayConversion", "NumpyToTorch", "JaxToNumpy", "JaxToTorch"], "array_api_compat")
NEEDS["RecordVideo"] = "moviepy"
TAKE_TENSORS = ("ArrayConversion", "NumpyToTorch", "JaxToTorch", "Tensors")


def wrapped(name, mode, lengths=LENGTHS):
    env = SyncVectorEnv([partial(Picture, n, name == "FilterObservation") for n in lengths], autoreset_mode=mode)
    return OWN[name](env) if name in OWN else getattr(vector, name)(env, *ARGUMENTS.get(name, ()))


def played(env, action=None, calls=CALLS):
    with closing(env):
        environment = GymVectorEnvironment(env)
        choose = action or (lambda state: torch.zeros(env.num_envs, *env.single_action_space.shape))
        rows = [environment.reset(0)]
        for _ in range(calls):
            rows.append(environment.step(choose(rows[-1])))
    return rows


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", [*vector.__all__, "Tensors"])
def test_every_wrapper_gives_the_rows_of_gymnasiums_default_mode(name, mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip(NEEDS.get(name, "gymnasium"))
    try:
        env = wrapped(name, mode)
    except ValueError as error:
        assert "autoreset_mode" in str(error)
        pytest.skip("Gymnasium refuses to build it")
    rows, expected = played(env), wrapped(name, NEXT_STEP)
    with closing(expected):
        action = torch.zeros(2, 1) if name in TAKE_TENSORS else np.zeros((2, 1), np.float32)
        own = [(expected.reset(seed=0)[0], np.zeros(2)), *(expected.step(action)[:2] for _ in range(CALLS))]
    for time, (row, (observation, reward)) in enumerate(zip(rows, own, strict=True)):
        counts = [time % (length + 1) for length in LENGTHS]
        assert (row["count"], row.done.tolist()) == (counts, list(np.equal(counts, LENGTHS)))
        np.testing.assert_allclose(tree_leaves(row.observation), tree_leaves(observation), rtol=1e-6)
        if name != "NormalizeReward" or mode is NEXT_STEP:  # otherwise it has also seen the steps thrown away
            np.testing.assert_allclose(row.reward, reward, rtol=1e-6)


def test_one_episode_is_cut_short_under_normalized_observations():
    env = wrapped("NormalizeObservation", NEXT_STEP, (9, 9))
    environment = GymVectorEnvironment(env)
    environment.reset(0)
    environment.step(torch.zeros(2, 1))
    environment.end_episodes([True, False])
    assert environment.step(torch.zeros(2, 1))["count"] == [0, 2]
    assert (round(env.obs_rms.count), env.update_running_mean) == (6, True)
    with pytest.raises(ValueError, match="partial resets"):  # the caller's wrapper is as it was
        env.reset(options={"reset_mask": np.array([True, False])})


def test_a_partial_reset_spoils_no_wrappers_statistics():
    env = wrapped("RecordEpisodeStatistics", AutoresetMode.DISABLED)
    played(env, calls=7)
    assert sorted(env.length_queue) == [2, 2, 3, 3]


def test_a_reused_array_in_other_processes_is_refused_with_the_cure(tmp_path):
    with closing(AsyncVectorEnv([Counting], autoreset_mode=SAME_STEP)) as env:
        with pytest.raises(InputError, match="leave autoreset_mode at NEXT_STEP, or have step"):
            train("dqn", env, steps=10, out=tmp_path / "run")
        assert not (tmp_path / "run").exists()


def test_a_reset_straight_after_an_ending_costs_no_step_without_shared_memory():
    with closing(AsyncVectorEnv([partial(Counting, 1), partial(Counting, 2)], shared_memory=False)) as env:
        for environment in (GymVectorEnvironment(env), GymVectorEnvironment(env)):
            environment.reset(0)
            assert environment.step(torch.zeros(2, dtype=int)).observation.tolist() == [[1], [1]]


class Turns(gymnasium.Env):
    """Only one choice of each control is legal, and it moves on at each step."""

    observation_space = Discrete(9)

    def __init__(self, length, action_space, by_method):
        self.length, self.action_space = length, action_space
        self.sizes = np.ravel(getattr(action_space, "nvec", None) if action_space.shape else action_space.n)
        if by_method:
            self.action_masks = self.legal

    def legal(self):
        return np.concatenate([np.arange(size) == (self.count + 1) % size for size in self.sizes])

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, self.info()

    def step(self, action):
        assert np.array_equal(np.ravel(action - self.action_space.start), (self.count + 1) % self.sizes), "illegal"
        self.count += 1
        return self.count, 0.0, self.count == self.length, False, self.info()

    def info(self):
        return {} if hasattr(self, "action_masks") else {"action_mask": self.legal()}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("kind", "space", "by_method"),
    [
        (SyncVectorEnv, MultiDiscrete([3, 4]), True),
        (SyncVectorEnv, Discrete(4), False),
        (AsyncVectorEnv, Discrete(4, start=5), True),
    ],
)
def test_masks_are_honoured_even_in_steps_that_are_thrown_away(kind, space, by_method, mode):
    def first_allowed(state):
        parts = state["action_mask"].int().split([3, 4] if space.shape else [4], 1)
        return torch.stack([part.argmax(1) for part in parts], 1)

    env = VectorWrapper(kind([partial(Turns, length, space, by_method) for length in LENGTHS], autoreset_mode=mode))
    rows = played(env, first_allowed)
    assert [row.observation.tolist() for row in rows] == [[time % 3, time % 4] for time in range(CALLS + 1)]
