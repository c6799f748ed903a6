"""A dataset as sequences: every step is learned from, with the state that its whole episode gives."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import Run, load, train
from all.core import StateArray
from all.datasets import Dataset
from all.experiments.offline.logged import fill
from all.presets.run_builder import RunBuilder
from all.storage.files import read_tree
from tests.agents.forms import forms, is_offline, logged
from tests.helpers import close

SHORT = {"core": "gru", "core_size": 4, "hidden": [8], "sequence_length": 5, "burn_in": 1, "minibatch_size": 16}


def counted(lengths):
    """Each step's observation, action and reward are its number."""
    steps, ids = np.arange(sum(lengths), dtype=float), np.repeat(range(len(lengths)), lengths)
    actions = Box(0, 100, (1,))
    return Dataset.from_arrays(steps, steps, steps, next_observations=steps + 1, episodes=ids, action_space=actions)


def filled(name, data, **settings):
    builder = RunBuilder(name).hyperparameters(dataset=data, compile="off", **SHORT | settings)
    preset = builder.build((data.observation_space, data.action_space))
    learner = preset.learner()
    fill(learner, preset, data)
    return learner


@pytest.mark.parametrize("lengths", [[1], [2, 13, 1, 8]])
def test_every_step_is_drawn_with_the_state_of_its_whole_episode(lengths):
    data = counted(lengths)
    agent = filled("bc", data, lr=1e-12)
    for _ in range(60):
        agent.learn_offline()
    evaluator, expected = agent.for_evaluation(), {}
    for observation, done in zip(data.observations, data.done, strict=True):
        action = evaluator.act(StateArray({"observation": torch.tensor(observation[None])}, (1,), done=bool(done)))
        expected |= {} if done else {int(observation[0]): action.item()}
    batch = agent.memory.sample(2_000)
    real = batch.weights > 0
    steps = batch.actions[real, 0].int().tolist()
    assert set(steps) == set(range(sum(lengths)))
    close(agent.exploit(batch.states)[real, 0], [expected[step] for step in steps], 1e-4)


def test_logged_and_online_sequences_share_a_batch():
    agent = filled("td3", counted([9, 7]), n_steps=2, prioritized=True, reward_scaler="none")
    agent.learn_offline()
    for step in range(100, 120):
        agent.act(StateArray({"observation": torch.tensor([[float(step)]])}, (1,), reward=step - 1.0))
    batch = agent.memory.sample(64)
    now, later = (states.observation for states in (batch.states, batch.next_states))
    real, starts, ends = batch.weights > 0, now.observation.flatten(), later.observation.flatten()[later.rows]
    assert (starts >= 100).float().mean() in (6 / 16, 7 / 16, 8 / 16)
    steps, gamma = (ends - starts)[real], agent.discount_factor
    assert set(steps.tolist()) == {1, 2}
    close(batch.rewards[real], starts[real] + (steps == 2) * gamma * (starts[real] + 1))


@pytest.mark.parametrize(("name", "kind"), [each for each in forms(distinct=True) if is_offline(each.values[0])])
def test_every_offline_agent_takes_a_core(name, kind):
    agent = filled(name, logged("Pendulum-v1" if kind == "continuous" else "CartPole-v1", 30))
    for _ in range(2):
        agent.learn()
    assert agent.metrics


def test_a_run_resumes_exactly(tmp_path):
    options = {"dataset": logged("CartPole-v1", 60), "updates": 20, "steps": 30, "quiet": True, "eval_episodes": 0}
    options |= {"checkpoint_every": 10, "n_envs": 1, **SHORT}
    train("cql", "CartPole-v1", out=tmp_path / "whole", **options)
    train("cql", "CartPole-v1", out=tmp_path / "parts", on_checkpoint=lambda _: False, **options)
    Run(tmp_path / "parts").resume(quiet=True)
    whole, parts = (read_tree(tmp_path / name / "policy.safetensors") for name in ("whole", "parts"))
    assert all(torch.equal(whole[name], parts[name]) for name in whole)


def test_cloning_recalls_a_cue(tmp_path):
    cues = np.random.default_rng(0).integers(0, 2, 40)
    shown = np.outer(2 * cues - 1, np.arange(4) == 0).reshape(-1, 1)
    ends = np.arange(160) % 4 == 3
    data = Dataset.from_arrays(shown, cues.repeat(4), np.zeros(160), ends, action_space=Discrete(2))
    train("bc", dataset=data, out=tmp_path, quiet=True, updates=80, lr=0.02, **SHORT | {"minibatch_size": 64})
    policy = load(tmp_path)
    action, state = policy.predict(np.array([[-1.0], [1]]))
    for _ in range(3):
        action, state = policy.predict(np.zeros((2, 1)), state)
    assert action.tolist() == [0, 1]
