"""Learning from a dataset: filling replay, mixing it with online steps, `init`, and resuming."""

import json
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import Run, load, train
from all.bodies import Body, TimeFeature
from all.core import InputError, State, StateArray
from all.core.tree import tree_leaves
from all.datasets import Dataset
from all.experiments.offline.logged import fill
from all.memory import ExperienceReplayBuffer, PrioritizedReplayBuffer
from all.memory.mixed import MixedReplay
from all.presets.run_builder import RunBuilder
from all.serving.prediction import load_learner
from all.storage.files import read_tree
from all.storage.folder import RunFolder
from tests.helpers import close, row

QUICK = {"quiet": True, "hidden": [16], "minibatch_size": 16, "eval_episodes": 1}


def random_log(shape, dtype, steps=300):
    random = np.random.default_rng(0)
    return Dataset.from_arrays(
        random.integers(0, 255, (steps, *shape)).astype(dtype),
        random.integers(-1, 2, steps),
        random.normal(size=steps),
        random.random(steps) < 0.1,
        random.random(steps) < 0.1,
        action_space=Discrete(3, start=-1),
        lives=random.integers(0, 2, steps),
    )


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    env, steps = gymnasium.make("CartPole-v1"), []
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(600):
        action = env.action_space.sample()
        following, reward, terminated, _, _ = env.step(action)
        steps.append((observation, action, reward, terminated))
        observation = env.reset()[0] if terminated else following
    return Dataset.from_arrays(*map(np.array, zip(*steps, strict=True)))


@pytest.mark.parametrize(
    ("shape", "dtype", "settings"),
    [
        ((3,), "float32", {"n_steps": 1}),
        ((3,), "float32", {"n_steps": 3, "frame_stack": 3, "clip_rewards": True, "episodic_lives": True}),
        ((3,), "float32", {"n_steps": 2, "frame_stack": 2, "body": TimeFeature}),
        ((1, 36, 36), "uint8", {"n_steps": 2, "frame_stack": 4, "compress_frames": True, "episodic_lives": True}),
    ],
)
def test_filling_gives_the_transitions_that_acting_would_have_stored(shape, dtype, settings):
    dataset = random_log(shape, dtype)
    builder = RunBuilder("dqn").hyperparameters(dataset=dataset, hidden=[4], **settings)
    preset = builder.build((dataset.observation_space, dataset.action_space))
    learner = preset.learner()
    fill(learner, preset, dataset)

    plain = ExperienceReplayBuffer(1_000)
    plain.set_returns(preset.config.n_steps, preset.discount_factor)
    inner = SimpleNamespace()
    agent = preset.wrap(inner)
    for t in range(len(dataset.done)):
        at = slice(t, t + 1)
        inner.act = lambda states, at=at: plain.append(states, torch.tensor(dataset.actions[at] + 1))
        fields = {"reward": dataset.rewards[at], "done": dataset.done[at], "mask": dataset.mask[at]}
        agent.act(StateArray(dataset.observations[at], (1,), lives=dataset.extras["lives"][at].tolist(), **fields))

    def everything(buffer):
        order = np.argsort(buffer._starts.take(np.arange(len(buffer))))
        buffer._draw = lambda n: (order, np.ones(n, np.float32))
        return buffer.sample(len(buffer))

    filled, stored = everything(learner.memory.logged), everything(plain)
    assert len(filled.rewards) == dataset.transitions
    for name in ("actions", "rewards", "discount"):
        assert torch.equal(filled.fields[name], stored.fields[name])
    assert torch.equal(filled.states.observation, stored.states.observation)
    matters = ~(stored.next_states.done & (stored.next_states.mask == 0))
    assert torch.equal(filled.next_states.observation[matters], stored.next_states.observation[matters])


def test_scalers_are_fitted_to_the_dataset(cartpole):
    builder = RunBuilder("dqn").hyperparameters(dataset=cartpole, reward_scaler="standard")
    preset = builder.build((cartpole.observation_space, cartpole.action_space))
    learner = preset.learner()
    fill(learner, preset, cartpole)
    [scaler], acted_on = learner._components.scalers, cartpole.observations[~cartpole.done]
    close(scaler.offset, acted_on.mean(0))
    close(scaler.spread, acted_on.std(0))
    assert (learner.reward_scaler.count, learner.reward_scaler.mean) == (cartpole.transitions, 1)


@pytest.mark.parametrize("kind", [ExperienceReplayBuffer, PrioritizedReplayBuffer])
def test_batches_mix_logged_and_online_transitions(kind):
    memory = MixedReplay(kind(100), fraction=0.25)
    flags = {"reward": np.zeros(3, "float32"), "done": np.array([0, 0, 1], bool), "mask": np.ones(3, "float32")}
    memory.fill({"observation": -np.ones((3, 1), "float32"), "actions": np.zeros(3, int), **flags}, 1)
    logged = []
    for _ in range(9):
        memory.append(row(1.0, action_mask=torch.tensor([[True, False]])), torch.tensor([0]))
        batch = memory.sample(8)
        memory.update_priorities(torch.ones(8))
        logged.append(int((batch.states.observation < 0).sum()))
    assert logged == [8, 7, 6, 5, 4, 3, 2, 2, 2]
    assert batch.next_states["action_mask"][:, 1].tolist() == [True] * 2 + [False] * 6


def test_training_needs_no_environment(cartpole, tmp_path):
    run = train("dqn", dataset=cartpole, updates=30, out=tmp_path / "run", **QUICK)
    assert (run.summary["steps"], run.summary["updates"], run.summary["finished"]) == (0, 30, True)
    values = load_learner(RunFolder(run.path), None, "cpu", {})[1].q.eval(State(torch.zeros(4)))
    assert load(run.path).predict(np.zeros(4, "float32"))[0] == values.argmax()
    assert Run(run.path).resume().summary["updates"] == 30
    with pytest.raises(InputError, match="no ENV"):
        Run(run.path).evaluate()
    assert Run(run.path, env="CartPole-v1").evaluate(2).episodes == 2


@pytest.mark.parametrize("stop_at", [40, 120])
def test_fine_tuning_resumes_exactly_without_the_dataset(cartpole, tmp_path, stop_at):
    settings = {"dataset": cartpole, "updates": 80, "steps": 100, "checkpoint_every": 40, "eval_every": 60, **QUICK}
    settings |= {"prioritized": True, "bootstrap": True, "n_critics": 2, "update_frequency": 2}
    whole = train("dqn", "CartPole-v1", out=tmp_path / "whole", **settings)
    train("dqn", "CartPole-v1", out=tmp_path / "cut", on_checkpoint=lambda at: at["step"] < stop_at, **settings)
    assert not Run(tmp_path / "cut").summary["finished"]
    cut = Run(tmp_path / "cut").resume(quiet=True)
    assert (whole.summary["steps"], whole.summary["updates"]) == (100, 130)
    assert [each["step"] for each in cut.evaluations] == [60, 120, 180]
    assert (cut.path / "policy.safetensors").read_bytes() == (whole.path / "policy.safetensors").read_bytes()


def test_init_takes_weights_scalers_and_the_settings_that_they_need(cartpole, tmp_path, capsys):
    shape = {**QUICK, "hidden": [7, 5], "activation": "elu", "reward_scaler": "standard", "frame_stack": 2}
    first = train("dqn", dataset=cartpole, updates=20, out=tmp_path / "first", **shape)
    second = train("dqn", "CartPole-v1", init=first.path, steps=5, eval_episodes=0, out=tmp_path / "second")
    assert "with their observation scalers: q, the reward scaler" in capsys.readouterr().err
    assert second.config["settings"]["activation"] == "elu"
    before, after = (read_tree(run.path / "policy.safetensors") for run in (first, second))
    assert all(torch.equal(before[name], after[name]) for name in before)
    agent = read_tree(second.path / "checkpoint/state.safetensors")["agent"]
    assert all(map(torch.equal, tree_leaves(dict(agent["q"]["target_network"]["model"])), before.values()))
    assert agent["reward_scaler"]["count"] > cartpole.transitions


class Contrary(Body):
    def process_action(self, action):
        return 1 - action


@pytest.mark.parametrize(
    ("agent", "env", "settings", "message"),
    [
        ("ppo", "CartPole-v1", {}, "needs an ENV and --steps"),
        ("dqn", None, {"steps": 10}, "--steps needs an ENV"),
        ("dqn", "Acrobot-v1", {}, "observation"),
        ("dqn", None, {"updates": 0}, "--updates must be at least 1"),
        ("dqn", None, {"body": Contrary}, "changes or repeats actions"),
        ("dqn", "CartPole-v1", {"dataset": None, "updates": 5}, "--updates needs --dataset"),
        ("dqn", "CartPole-v1", {"dataset": None, "steps": 0}, "--steps must be at least 1"),
        ("dqn", "CartPole-v1", {"init": "nowhere"}, "not a run folder"),
    ],
)
def test_wrong_calls_are_refused_before_a_folder_exists(cartpole, tmp_path, agent, env, settings, message):
    with pytest.raises(InputError, match=message):
        train(agent, env, out=tmp_path / "run", **{"dataset": cartpole, **settings})
    assert not (tmp_path / "run").exists()


def test_init_refuses_a_run_of_other_spaces(tmp_path):
    log = Dataset.from_arrays(np.zeros((9, 2), "float32"), np.zeros((9, 1)), np.zeros(9), action_space=Box(-1, 1, (1,)))
    first = train("td3", dataset=log, updates=2, out=tmp_path / "first", **QUICK)
    assert json.loads((first.path / "config.json").read_text())["env"] == ""
    with pytest.raises(InputError, match="no network that fits"):
        train("td3", "Pendulum-v1", init=first.path, out=tmp_path / "second")
