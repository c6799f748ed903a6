import importlib
from types import SimpleNamespace

import pytest
import torch
from torch.optim import Adam

from all import agents, nn
from all.approximation import Identity, QContinuous, QDist, QNetwork, VNetwork
from all.bodies import Body
from all.core import MultiagentState, State
from all.core.dropped import REPLACEMENTS
from all.environments import GymEnvironment
from all.experiments import watch
from all.logging import ExperimentLogger
from all.memory import ExperienceReplayBuffer, NStepReplayBuffer
from all.optim import LinearScheduler
from all.policies import DeterministicPolicy, GreedyPolicy, SoftDeterministicPolicy, SoftmaxPolicy
from all.presets import Preset, classic_control
from tests.experiments.test_loggers import scalars
from tests.tasks import Counting


def built(name, space):
    models = []

    def part(kind, inputs, outputs, *arguments):
        models.append(nn.Linear(inputs, outputs))
        return kind(models[-1], Adam(models[-1].parameters()), *arguments)

    memory, soon = ExperienceReplayBuffer(100), {"replay_start_size": 10}
    if name in ("DQN", "DDQN", "VQN", "VSarsa"):
        q = part(QNetwork, 4, 2)
        tested = (GreedyPolicy(q, 2, 0.5),)
        arguments, options = ((q, *tested, memory), soon) if "DQN" in name else ((q, *tested), {})
    elif name in ("C51", "Rainbow"):
        tested = part(QDist, 4, 10, 2, 5, -9, 9), 2
        arguments, options = (tested[0], NStepReplayBuffer(3, 0.9, memory)), {**soon, "discount_factor": 0.9**3}
    elif name == "DDPG":
        tested = (part(DeterministicPolicy, 3, 1, space),)
        arguments, options = (part(QContinuous, 4, 1), *tested, memory, space), soon
    elif name == "SAC":
        tested = (part(SoftDeterministicPolicy, 3, 2, space),)
        arguments, options = (*tested, part(QContinuous, 4, 1), part(QContinuous, 4, 1), memory), soon
    else:
        tested = Identity("cpu"), part(SoftmaxPolicy, 4, 2)
        arguments = ()
        options = {"features": tested[0], "v": part(VNetwork, 4, 1), "policy": tested[1], "discount_factor": 0.9}
    return getattr(agents, name)(*arguments, **options), getattr(agents, f"{name}TestAgent")(*tested), models


@pytest.mark.parametrize("name", "A2C C51 DDPG DDQN DQN PPO Rainbow SAC VAC VPG VQN VSarsa".split())  # noqa: SIM905
def test_each_agent_takes_its_former_arguments_and_trains_every_model(name):
    env = GymEnvironment("Pendulum-v1" if name in ("DDPG", "SAC") else "CartPole-v1", max_episode_steps=9)
    agent, tester, models = built(name, env.action_space)
    before = [model.weight.clone() for model in models]
    env.seed(0)
    env.reset()
    for _ in range(25):
        env.step(agent.act(env.state))
    env.step(tester.act(env.state))
    assert not any(torch.equal(old, model.weight) for old, model in zip(before, models, strict=True))
    assert agent.config.discount_factor in (0.9, 0.99, 1)


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, name) for module in REPLACEMENTS for name in REPLACEMENTS[module]]
    + [("all.presets.atari.models", "nature_dqn")],
)
def test_a_dropped_name_says_what_replaces_it(module, name):
    with pytest.raises(ImportError, match=f"{name} of autonomous-learning-library is not kept; use .+"):
        exec(f"from {module} import {name}")
    assert not hasattr(importlib.import_module(module), "Nonesuch")


def test_a_built_presets_agents_share_their_weights(capsys):
    env = GymEnvironment(Counting)
    preset = classic_control.dqn.env(env).build()
    agent = preset.agent(train_steps=500)
    assert (isinstance(preset, Preset), agent.policy.epsilon.decay_end) == (True, 100)
    for best in (0, 1):
        list(agent.q.model.parameters())[-1].data[:] = 99 * torch.eye(2)[best]
        assert preset.test_agent().act(env.reset()) == best
    watch(preset.test_agent(), env, fps=1e6, n_episodes=2)
    assert capsys.readouterr().out == "returns: 3.0\n" * 2


def test_a_schedule_is_a_number_and_a_policy_in_ones_own_loop_moves_it():
    epsilon = LinearScheduler(1.0, 0.0, 0, 4)
    policy = GreedyPolicy(QNetwork(nn.Linear(1, 2)), 2, epsilon)
    policy(State(torch.ones(1)))
    assert (2 * epsilon, 1 - epsilon, epsilon < 0.8, 0.8 < epsilon, float(epsilon)) == (1.5, 0.25, True, False, 0.75)  # noqa: SIM300


def test_store_keeps_other_fields():
    memory = ExperienceReplayBuffer(9)
    memory.store(State(torch.ones(1), reward=7.0, cost=2, word="a"), 0, State(torch.ones(1) * 2, cost=3))
    memory.store(State(torch.ones(1) * 5), 1, State(torch.ones(1) * 6, cost=4, late=1))
    states, actions, _, next_states, _ = memory.sample(40)
    rows = zip(*(x.tolist() for x in (actions, states.reward, states["cost"], next_states["cost"])), strict=True)
    assert set(rows) == {(0, 7, 2, 3), (1, 0, 0, 4)}


def test_a_multiagent_state_keeps_its_player_through_bodies():
    state = MultiagentState.from_zoo("left", ([1.0], 2, True, False, {}))
    assert (state.update("reward", 3).to("cpu").agent, state.reward, state.mask) == ("left", 2, 0)
    players = {"left": Body(SimpleNamespace(act=lambda state: state.reward))}
    assert agents.IndependentMultiagent(players).act(state) == 2


def test_the_experiment_logger_follows_its_experiment(tmp_path):
    logger = ExperimentLogger(SimpleNamespace(frame=7, episode=2), "a", "ALE/b", verbose=False, logdir=tmp_path)
    logger.add_eval("x", 1), logger.add_eval("y", 2, step="episode"), logger.add_loss("z", 3), logger.close()
    assert scalars(logger.log_dir) == {"eval/x": [(7, 1)], "eval/y": [(2, 2)]}
