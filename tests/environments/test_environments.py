import copy
import logging
import os
import signal
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from all.core import InputError, RunError
from all.environments import AtariEnvironment, GymEnvironment
from all.environments.adapter import GymVectorEnvironment
from all.environments.conversion import Misfit, StateReader
from all.environments.names import folder_name, look_up
from all.policies.layout import ActionLayout
from tests.tasks import Counting, Faulty


class Copying(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation.copy()


def vector(kind, mode, lengths):
    if kind == "plain":
        return SyncVectorEnv([partial(Counting, length, truncates=True) for length in lengths], autoreset_mode=mode)
    # Behind these, Gymnasium itself loses a final observation that is changed in place.
    factories = [lambda length=length: Copying(Counting(length, truncates=True)) for length in lengths]
    if kind == "wrapped":
        return VectorWrapper(SyncVectorEnv(factories, copy=False, autoreset_mode=mode))
    return AsyncVectorEnv(factories, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["plain", "wrapped", "async"])
@pytest.mark.parametrize("lengths", [(3,), (3, 5)])
def test_every_autoreset_mode_gives_the_same_rows(kind, mode, lengths):
    given = vector(kind, mode, lengths)
    environment = GymVectorEnvironment(given)
    rows = [environment.reset(0), *(environment.step(torch.zeros(len(lengths), dtype=int)) for _ in range(11))]
    given.close()
    for env, length in enumerate(lengths):
        counts = (list(range(length + 1)) * 3)[:12]
        assert [(s.observation.item(), s.reward, s.done, s.mask) for s in (row[env] for row in rows)] == [
            (count, count > 0, count == length, 1) for count in counts
        ]
    assert environment.steps == {1: 9, 2: 19}[len(lengths)]


def test_gymnasiums_native_vector_environment():
    environment = GymVectorEnvironment(gymnasium.make_vec("CartPole-v1", 2))
    rows = [environment.reset(0), *(environment.step(torch.ones(2, dtype=int)) for _ in range(15))]
    end = [row.done[0].item() for row in rows].index(True)
    assert (rows[end].mask[0], rows[end + 1].reward[0]) == (0, 0)
    assert rows[end + 1].observation[0].abs().max() <= 0.05


def test_a_single_environment():
    environment = GymEnvironment(Counting, length=2)
    states = [environment.reset(), *(environment.step(0) for _ in range(3))]
    assert [(state.observation.item(), state.done, state.mask) for state in states] == [
        (0, False, 1),
        (1, False, 1),
        (2, True, 0),
        (0, False, 1),
    ]
    assert environment.duplicate(3).reset().shape == (3,)
    assert "x_position" in GymEnvironment("Hopper-v5").reset(0)


def test_discrete_actions_start_where_the_space_does():
    env = Counting(99, action_space=Discrete(3, start=-5))
    environment = GymEnvironment(env)
    environment.reset()
    for action in (0, 1, 2):
        environment.step(torch.tensor(action))
    with pytest.raises(ValueError, match="outside its space"):
        environment.step(3)
    assert env.actions == [-5, -4, -3]


def test_float64_stays_outside_and_actions_are_clipped():
    env = Counting(action_space=Box(-1, 1, (2,), np.float64), dtype="float64")
    environment = GymEnvironment(env)
    assert environment.reset().observation.dtype == torch.float32
    environment.step(torch.tensor([0.5, 7]))
    assert (env.actions[0].dtype, env.actions[0].tolist()) == (np.float64, [0.5, 1])


def test_neighbouring_seeds_share_no_environment():
    environment = GymEnvironment("CartPole-v1").duplicate(4)
    firsts = torch.cat([environment.reset(seed).observation for seed in (0, 1, 0)])
    assert len(firsts.unique(dim=0)) == 8


def test_atari_rewards_are_unclipped_and_lives_end_nothing():
    environment = AtariEnvironment("SpaceInvaders")
    states = [environment.reset(0)]
    while not states[-1].done:
        states.append(environment.step(1))
    assert (states[0].observation.shape, states[0].observation.dtype) == ((1, 84, 84), torch.uint8)
    assert max(state.reward for state in states) >= 5
    assert {state["lives"] for state in states} >= {3, 2, 1}
    assert environment.step(0)["lives"] == 3


@pytest.mark.parametrize(
    ("name", "spelled", "sticky"),
    [
        ("pong", "Pong", 0),
        ("ale_py:ALE/Pong-v5", "ale_py:ALE/Pong-v5", 0.25),
        ("PongNoFrameskip-v4", "PongNoFrameskip-v4", 0),
    ],
)
def test_atari_names(name, spelled, sticky):
    environment = AtariEnvironment(name)
    assert environment.source.reference == spelled
    assert environment.source.resolve(environment.settings)["sticky_actions"] == sticky


def test_names_forgive_case_and_version_and_make_legal_folders():
    assert [look_up(name)[0] for name in ("cartpole-V0", "cartpole")] == ["CartPole-v0", "CartPole-v1"]
    assert folder_name("ale_py:ALE/Pong-v5") == "ale_py_ALE_Pong-v5"


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raises", "raised ZeroDivisionError: the pump stalled"),
        ("nan", "observation is not finite"),
        ("shape", r"observation has the wrong shape: expected \(1,\), got \(2,\)"),
        ("type", "observation has the wrong type: expected float32, got 'high'"),
        ("nan reward", "reward is not finite"),
        ("no reward", "reward has the wrong type"),
    ],
)
def test_faults_name_the_environment_the_step_and_the_field(fault, words):
    environment = GymEnvironment(Faulty, fault=fault)
    environment.reset()
    with pytest.raises(RunError, match=f"Faulty, at step 5.*{words}"):
        for _ in range(5):
            environment.step(0)


@pytest.mark.parametrize(
    ("observation", "info", "words"),
    [
        ({"cell": 1}, {}, r"observation\['x'\] is missing.*keys \['cell'\]"),
        (
            {"cell": 0, "x": [0]},
            {},
            r"observation\['cell'\] is outside its space: expected Discrete\(3, start=1\), got 0",
        ),
        ({"cell": 1.5, "x": [0]}, {}, r"observation\['cell'\] has the wrong type"),
        ({"cell": 1, "x": [0]}, {"action_mask": [1, 0, 0, 0, 0]}, "no legal action"),
        ({"cell": 1, "x": [0]}, {"action_mask": [1, 1]}, "expected 5 entries, got 2"),
    ],
)
def test_misfits_name_their_key(observation, info, words):
    reader = StateReader(Dict(cell=Discrete(3, start=1), x=Box(0, 1, (1,))), MultiDiscrete([2, 3]))
    with pytest.raises(Misfit, match=words):
        reader.from_rows([(observation, 0, False, False, info)])


def test_a_last_row_always_has_a_legal_action():
    ends = [(True, False, [0, 1]), (False, True, [0, 0]), (False, True, [0, 1])]
    states = StateReader(Discrete(1), Discrete(2)).from_rows(
        [(0, 0, *flags, {"action_mask": mask}) for *flags, mask in ends]
    )
    assert states["action_mask"].tolist() == [[True, True], [True, True], [False, True]]


def test_unsupported_spaces_are_refused_by_key():
    with pytest.raises(InputError, match=r"action\['say'\] is a Text space; expected Box"):
        GymEnvironment(Counting(action_space=Dict(say=Text(5))))


def play(environment, calls):
    layout = ActionLayout(environment.action_space)
    return [environment.step(layout.random(environment.num_envs)) for _ in range(calls)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CartPole-v1", {}),
        ("Taxi", {"max_episode_steps": 30}),
        ("LunarLander-v3", {"enable_wind": True}),
        ("BipedalWalker-v3", {"max_episode_steps": 40}),
        ("Hopper-v5", {}),
        ("Ant-v5", {"max_episode_steps": 40}),
        ("ALE/Breakout-v5", {}),
        ("ALE/Breakout-v5", {"raw_frames": True, "max_episode_steps": 25}),
    ],
)
def test_replaying_actions_brings_a_simulator_back_exactly(name, options, caplog):
    single = GymEnvironment(name, replay_actions="on", **options)
    original, restored = single.duplicate(2), single.duplicate(2)
    original.reseed_every = restored.reseed_every = 60
    original.reset(3)
    play(original, 330)
    assert min(original.history.seeded_at) > 0
    restored.load_state_dict(copy.deepcopy(original.state_dict()))
    futures = []
    for environment in (original, restored):
        torch.manual_seed(1)
        futures.append(torch.stack([state.observation for state in play(environment, 150)]))
    assert torch.equal(*futures)
    assert not caplog.records


@pytest.mark.parametrize("reason", ["--replay-actions is off", "outgrown", "another observation"])
def test_where_replay_cannot_work_episodes_end_as_at_a_time_limit(reason, caplog):
    options = {"replay_actions": "off" if "off" in reason else "on", "length": 99}
    original = GymEnvironment(Counting, **options).duplicate(2)
    restored = GymEnvironment(Counting, **{**options, "length": 3}).duplicate(2)
    original.reset(0)
    if reason == "outgrown":
        original.history.most_bytes = 100
    play(original, 70)
    with caplog.at_level(logging.WARNING):
        restored.load_state_dict(original.state_dict())
    assert reason in caplog.text
    state = restored.state
    assert (state.observation.tolist(), state.done.tolist(), state.mask.tolist()) == ([[70], [70]], [True] * 2, [1, 1])
    assert [state.observation.tolist() for state in play(restored, 2)] == [[[0], [0]], [[1], [1]]]


def test_workers_give_the_same_rows_and_a_dead_one_is_an_error():
    local, remote = (GymEnvironment("CartPole-v1") for _ in range(2))
    remote.settings = type(remote.settings)(env_workers=2)
    local, remote = local.duplicate(3), remote.duplicate(3)
    assert torch.equal(local.reset(5).observation, remote.reset(5).observation)
    for _ in range(30):
        assert torch.equal(*(each.step(torch.tensor([0, 1, 1])).observation for each in (local, remote)))
    os.kill(remote.group._workers[1].process.pid, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
    with pytest.raises(RunError, match=r"CartPole-v1.*worker process \d+ died"):
        play(remote, 1)
    remote.close()
