"""Each update against numbers worked out by hand, with r = 1 and γ = 0.5 throughout."""

import math

import pytest
import torch
from gymnasium.spaces import Box

from all import agents, nn
from all.approximation import FixedTarget, QContinuous, QNetwork, Temperature, VNetwork
from all.memory import Batch, ExperienceReplayBuffer
from all.memory.rollout import EpisodeRollout
from all.nn.critics import Critics, Torso
from all.nn.heads import MeanHead, QuantileHead
from all.optim import SGD
from all.policies import DeterministicPolicy, GreedyPolicy, SoftDeterministicPolicy, SoftmaxPolicy
from tests.helpers import close, linear, row

SPACE = Box(-1, 1, (1,))


def batch(actions, next_mask=None, **fields):
    states = {"observation": torch.zeros(1, 1)}
    next_states = states if next_mask is None else {**states, "action_mask": torch.tensor([next_mask])}
    numbers = {"rewards": 1.0, "discount": 0.5, "weights": 1.0, "actions": actions, **fields}
    return Batch({"states": states, "next_states": next_states, **{k: torch.tensor([v]) for k, v in numbers.items()}})


def part(kind, model, *arguments, **options):
    return kind(model, SGD(model.parameters(), 0.0), *arguments, **options)


def constant(*outputs):
    return linear([[0]] * len(outputs), list(outputs))


def critics(*values, slope=None, head=MeanHead):
    """Each critic gives its `values`, plus `slope` times a continuous action."""
    layers = [constant(*each) if slope is None else linear([[0, slope]] * len(each), each) for each in values]
    return Critics([Torso(nn.Identity(), nn.Identity()) for _ in values], [head(lambda k, x=x: x) for x in layers])


def replay_agent(kind, config=None, **parts):
    return kind(kind.Config(**config or {}), memory=ExperienceReplayBuffer(1), **parts)


@pytest.mark.parametrize(
    ("kind", "mask", "y"),
    [(agents.DQN, None, 3.5), (agents.DDQN, None, 2.5), (agents.DQN, [0, 1], 2.5), (agents.DDQN, [1, 0], 3.5)],
)
def test_dqn_and_double_dqn(kind, mask, y):
    model = constant(5, 3)
    q = part(QNetwork, model, target=FixedTarget(9))
    model.bias.data = torch.tensor([1.0, 2])
    metrics = replay_agent(kind, q=q, policy=GreedyPolicy(q, 2)).update(batch(0, mask))
    close(metrics["priorities"], [y - 1])
    close(metrics["q_loss"], y - 1 - 0.5)


class FixedDraw(SoftDeterministicPolicy):
    def __call__(self, states):
        return super().__call__(states)[0], -torch.ones(1)

    no_grad = __call__


def test_sac():
    parts = {"q": part(QContinuous, critics([2], [3], slope=0)), "policy": part(FixedDraw, constant(0, 0), SPACE)}
    temperature = Temperature(0.5, lr=0.1)
    metrics = replay_agent(agents.SAC, temperature=temperature, **parts).update(batch([0.0]))
    close(metrics["q_loss"], (2.25 - 2) ** 2 + (2.25 - 3) ** 2)
    close(metrics["policy_loss"], -0.5 - 2)
    close(temperature.value, 0.5 * math.exp(-0.1))  # the entropy, 1, is above the target, −1


def test_tqc_drops_the_largest_pooled_quantiles():
    q = part(QContinuous, critics([0, 10], [2, 20], slope=0, head=lambda outputs: QuantileHead(outputs, 2)))
    agent = replay_agent(
        agents.TQC,
        {"dropped_quantiles": 1},
        q=q,
        policy=part(FixedDraw, constant(0, 0), SPACE),
        temperature=Temperature(2),
    )
    metrics = agent.update(batch([0.0]))
    # The targets are 1 + (0 + 2)/2 and 1 + (2 + 2)/2; the fractions are 1/4 and 3/4.
    close(metrics["q_loss"], (1.5 + 2.5 + 7.5 + 6.5 + 0 + 0.5 + 17.5 + 16.5) / 4 / 2)
    close(metrics["policy_loss"], -2 - 8)


def test_discrete_sac():
    temperature = Temperature(1, lr=0.1)
    parts = {"q": part(QNetwork, critics([1, 3])), "policy": part(SoftmaxPolicy, constant(0, 0))}
    metrics = replay_agent(agents.DiscreteSAC, temperature=temperature, **parts).update(batch(0))
    close(metrics["priorities"], [2.3466 - 1])
    close(metrics["policy_loss"], -2 - math.log(2))
    assert temperature.value < 1  # ln 2 is above 0.98·ln 2


def test_ddpg():
    parts = {
        "q": part(QContinuous, critics([2], slope=1)),
        "policy": part(DeterministicPolicy, constant(math.atanh(0.9)), SPACE),
    }
    metrics = replay_agent(agents.DDPG, **parts).update(batch([0.0]))
    close([metrics["q_loss"].item(), metrics["policy_loss"].item()], [(1 + 2.9 / 2 - 2) ** 2, -2.9])


def test_td3_smooths_its_target_and_delays_its_policy():
    policy = part(DeterministicPolicy, constant(math.atanh(0.9)), SPACE)
    config = {"replay_start_size": 0, "minibatch_size": 1}
    agent = replay_agent(agents.TD3, config, q=part(QContinuous, critics([3], [2], slope=1)), policy=policy)
    agent.smooth.draw = lambda like: torch.full_like(like, -0.7)
    y = 1 + (2 + 0.4) / 2
    close(agent.update(batch([0.0]))["q_loss"], (y - 3) ** 2 + (y - 2) ** 2)
    close(agent.update_policy(batch([0.0]))["policy_loss"], -3.9)
    agent.q.unsettled_steps = policy.unsettled_steps = 0
    for _ in range(8):
        agent.act(row(0))
    assert (agent.q.updates, policy.updates) == (7, 3)


@pytest.mark.parametrize(
    ("kind", "config", "policy_loss"),
    [
        (agents.PPO, {"normalize_advantages": False}, -1.2 * 2),
        (agents.A2C, {}, math.log(2) * 2),
        (agents.VPG, {}, math.log(2) * 3),
    ],
)
def test_policy_gradients(kind, config, policy_loss):
    parts = {
        "policy": part(SoftmaxPolicy, constant(0, 0)),
        "v": part(VNetwork, constant(1)),
        "memory": EpisodeRollout(1),
    }
    metrics = kind(kind.Config(**config), **parts).update(
        batch(0, log_probs=math.log(0.25), advantages=2.0, returns=4.0)
    )
    close([metrics["policy_loss"].item(), metrics["value_loss"].item()], [policy_loss, 9])


def test_pqn_regresses_on_lambda_returns_and_sarsa_on_the_action_drawn():
    def returns(kind, epsilon, n):
        q, seen = QNetwork(linear([[1], [-1]])), []
        agent = kind(
            kind.Config(n_steps=2, lam=0.5, discount_factor=0.5, minibatches=1), q=q, policy=GreedyPolicy(q, 2, epsilon)
        )
        agent.update = lambda batch: seen.append(batch.returns.view(2, n).mean(1)) or {}
        for observation in (1, 2, 4):
            agent.act(row(*[observation] * n, reward=1))
        return seen[0]

    close(returns(agents.PQN, 1.0, 1), [1 + (2 + 3) / 4, 3])
    close(returns(agents.VSarsa, 1.0, 4000), [1 + (0 + 1) / 4, 1], 0.1)
