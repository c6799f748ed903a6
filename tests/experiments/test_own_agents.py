"""Agents that build networks of their own, read `info`, or act in a loop that the user writes."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all import Run, agents, build, load, train
from all.approximation import capture, optimize
from all.core import InputError
from all.environments import GymEnvironment
from all.storage.files import read_tree
from examples.curiosity import Curious
from tests.agents.forms import small
from tests.agents.test_capture import interpreted
from tests.experiments.runs import QUICK, outcome, stop
from tests.tasks import Counting, Echo

SPACES = {
    "vectors": Box(-1, 1, (5,)),
    "dictionaries": Dict(x=Box(-1, 1, (2,)), kind=Discrete(3)),
    "pixels": Box(0, 255, (8, 8, 3), np.uint8),
}


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", SPACES)
def test_the_curious_example_is_captured_resumes_and_exports(kind, compiled, tmp_path, monkeypatch, caplog):
    if not compiled:
        monkeypatch.setattr(capture, "inductor_graph", interpreted)
    env, space = partial(Echo, SPACES[kind], Discrete(2)), SPACES[kind]
    settings = {**QUICK, **small("dqn"), "steps": 60, "checkpoint_every": 30, "compile": "on", "replay_actions": "on"}
    whole = train(Curious, env, out=tmp_path / "whole", **settings)
    run = train(Curious, env, out=tmp_path / "stopped", on_checkpoint=stop, **settings)
    early = read_tree(run.path / "policy.safetensors")
    assert outcome(run.resume(quiet=True)) == outcome(whole)
    assert "eager" not in caplog.text
    late = read_tree(run.path / "policy.safetensors")
    moved = {name.split(".")[0] for name in late if name.endswith("weight") and not early[name].equal(late[name])}
    assert moved == {"q", "predictor"}
    if kind == "vectors" or compiled:
        assert run.export(tmp_path / "policy.pt2").stat().st_size
        assert load(run.path).observation_space == space


class Costly(Counting):
    def step(self, action):
        return *super().step(action)[:4], {"cost": 10 * self.count[0] + action}


@pytest.mark.parametrize(("base", "name"), [(agents.DQN, "dqn"), (agents.PPO, "ppo")])
def test_info_reaches_decide_and_the_batch(base, name, tmp_path):
    checked = set()

    class Thrifty(base):
        info_keys = ("cost",)

        def decide(self, states):
            assert (states["cost"] // 10).tolist() == states.observation[:, 0].tolist()
            checked.add("decide")
            return super().decide(states)

        def update(self, batch):
            expected = 10 * (batch.states.observation[:, 0] + 1) + batch.actions
            assert torch.equal(batch.info["cost"][batch.weights > 0], expected[batch.weights > 0])
            checked.add("update")
            return super().update(batch)

    train(Thrifty, Costly, out=tmp_path, steps=40, quiet=True, **small(name))
    assert checked == {"decide", "update"}


def play(agent, env, steps):
    action = agent.act(env.reset(seed=agent.learner.steps)[0])
    for _ in range(steps):
        result = env.step(action)
        action = agent.act(*result)
        if result[2] or result[3]:
            action = agent.act(env.reset()[0])


@pytest.mark.parametrize(
    ("name", "settings"), [("dqn", {"replay_start_size": 50, "update_frequency": 2}), ("ppo", {"n_steps": 64})]
)
def test_an_own_loop_learns_and_saves_a_run_that_loads_and_exports(name, settings, tmp_path):
    env = Echo(Box(-1, 1, (2,)), Discrete(2, start=5))
    agent = build(name, env.observation_space, env.action_space, steps=600, hidden=[16], **settings)
    play(agent, env, 600)
    run, shown = agent.save(tmp_path / "run"), np.float32([[-1, -1], [-1, 1]])
    assert run.summary["steps"] == 601
    assert load(run.path).predict(shown)[0].tolist() == [5, 6]
    exported = torch.export.load(Run(run.path).export(tmp_path / "policy.pt2")).module()
    assert torch.as_tensor(np.array(exported(torch.from_numpy(shown)))).flatten().tolist() == [5, 6]


def test_an_own_loop_goes_on_exactly_and_never_replaces_another_run(tmp_path):
    env = gymnasium.make("CartPole-v1", max_episode_steps=5)
    first, second = (build("dqn", env.observation_space, env.action_space, **small("dqn")) for _ in range(2))
    play(first, env, 30)
    first.save(tmp_path)
    play(first, env, 30)
    with pytest.raises(InputError, match="holds another run"):
        second.save(tmp_path)
    second.restore(tmp_path)
    play(second, env, 30)
    assert second.learner.updates > 10
    torch.testing.assert_close(*(each.learner.networks().state_dict() for each in (first, second)), rtol=0, atol=0)
    assert second.save(tmp_path).summary["steps"] == second.learner.steps


def test_an_own_loop_takes_a_vector_environment_or_states():
    envs = gymnasium.make_vec("CartPole-v1", 3)
    agent = build("ppo", envs.single_observation_space, envs.single_action_space, n_envs=3, n_steps=8)
    actions = agent.act(envs.reset(seed=0)[0])
    for _ in range(9):
        actions = agent.act(*envs.step(actions))
    assert agent.learner.updates > 0
    with pytest.raises(InputError, match="n_envs=3, but got 1"):
        agent.act(np.zeros(4))
    one = GymEnvironment("CartPole-v1")
    agent, state = build("dqn", one.state_space, one.action_space), one.reset(0)
    for _ in range(5):
        state = one.step(agent.act(state))
    assert agent.learner.steps == 5


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("sac Pendulum-v1 --alpha 0.2", "--initial-temperature"),
        ("cql Pendulum-v1 --alpha 1", "--conservative-weight"),
        ("td3bc Pendulum-v1 --alpha 1", "--q-weight"),
        ("iql Pendulum-v1 --beta 3", "--advantage-temperature"),
    ],
)
def test_a_papers_letter_is_refused_with_the_flag_that_it_means(line, meant, command):
    status, _, messages = command(f"train {line} --help")
    assert (status, meant in messages) == (2, True)


@pytest.mark.parametrize("optimizes", [False, True])
def test_an_update_that_never_optimizes_its_loss_is_told_so(optimizes, tmp_path, caplog):
    class Regression(agents.DQN):
        def update(self, batch):
            loss = batch.mean((self.q(batch.states, batch.actions) - batch.rewards) ** 2)
            if optimizes:
                optimize(loss, self.q)
            return {"q_loss": loss}

    train(Regression, "CartPole-v1", out=tmp_path / "run", **{**QUICK, **small("dqn"), "steps": 100})
    assert caplog.text.count("No weight has changed") == (not optimizes)


def test_updates_that_have_seen_no_reward_are_not_taken_for_a_mistake(tmp_path, caplog):
    class Unpaid(agents.DQN):
        def update(self, batch):
            loss = batch.mean(0 * self.q(batch.states, batch.actions))
            optimize(loss, self.q)
            return {"q_loss": loss}

    run = train(Unpaid, "CartPole-v1", out=tmp_path / "run", **{**QUICK, **small("dqn"), "steps": 100})
    assert run.summary["updates"] >= 20
    assert "No weight has changed" not in caplog.text
