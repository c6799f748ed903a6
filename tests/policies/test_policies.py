import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch import distributions

from all import nn
from all.approximation import FixedTarget, QNetwork
from all.core import InputError, State
from all.optim import LinearScheduler
from all.policies import (
    DeterministicPolicy,
    GaussianNoise,
    GaussianPolicy,
    GreedyPolicy,
    OUNoise,
    SoftDeterministicPolicy,
    SoftmaxPolicy,
    StochasticPolicy,
)
from all.policies.noise import Persistence
from tests.helpers import close, frequencies, linear, row

MANY = row(*[1] * 5000)


def test_deterministic_policy_and_its_target():
    model, state = nn.Linear0(2, 3), State(torch.ones(2))
    policy = DeterministicPolicy(
        model, torch.optim.RMSprop(model.parameters(), lr=0.01), Box(-1, 1, (3,)), target=FixedTarget(3)
    )
    for online, target in ((-0.2913, 0), (-0.4645, 0), (-0.5745, -0.5745)):
        policy.reinforce(policy(state).sum())
        close(policy(state), [online] * 3)
        close(policy.target(state), [target] * 3)


def test_softmax_policy():
    model = linear([[1], [2]])
    policy = SoftmaxPolicy(model, torch.optim.SGD(model.parameters(), 1), target=FixedTarget(1))
    close(policy(row(1, 1, done=[False, True])).probs, [[0.2689, 0.7311]] * 2)
    close(frequencies(policy(MANY).sample(), 2), [0.2689, 0.7311], 0.02)
    assert not policy.no_grad(MANY).probs.requires_grad
    assert not policy.eval(MANY).probs.requires_grad
    assert model.training
    policy.reinforce(-policy(row(1)[0]).log_prob(torch.tensor(0)))
    close(model.bias, [0.7311, -0.7311])
    assert model.bias.grad is None
    assert torch.equal(policy.target(row(1)).probs, policy(row(1)).probs)


def test_one_legal_action_in_two_thousand():
    model = nn.Linear(1, 2000)
    distribution = SoftmaxPolicy(model)(row(*range(20), action_mask=(torch.arange(2000) == 1234).expand(20, -1)))
    actions = distribution.sample()
    assert actions.tolist() == distribution.mode.tolist() == [1234] * 20
    assert distribution.log_prob(actions).tolist() == distribution.entropy().tolist() == [0] * 20
    (distribution.log_prob(actions) + distribution.entropy()).sum().backward()
    assert model.weight.grad.isfinite().all()


def test_gaussian_policy_matches_torch():
    ours = GaussianPolicy(linear([[1], [math.log(0.04)]]), None, Box(10, 20, (1,)))(MANY)
    theirs = distributions.Independent(distributions.Normal(torch.full((5000, 1), 16.0), 1.0), 1)
    actions = ours.sample()
    close([actions.mean(), actions.std()], [16, 1], 0.05)
    close(ours.log_prob(actions), theirs.log_prob(actions))
    close(ours.entropy(), theirs.entropy())


def test_a_multi_discrete_space_of_any_shape():
    space = MultiDiscrete([[2, 3], [4, 5]])
    distribution = StochasticPolicy(nn.Linear0(1, 14), None, space)(MANY)
    actions = distribution.sample()
    assert actions.shape == (5000, 2, 2)
    assert actions.amax(0).tolist() == [[1, 2], [3, 4]]
    close(distribution.log_prob(actions), [-math.log(120)] * 5000)


def test_the_squashed_gaussian_matches_torch_and_ignores_the_bounds_scale():
    actions, log_probs = SoftDeterministicPolicy(linear([[0.3], [-1]]), None, Box(0, 100, (1,)))(MANY)
    squashed = distributions.TransformedDistribution(
        distributions.Normal(0.3, math.exp(-1)), distributions.TanhTransform()
    )
    close(log_probs, squashed.log_prob(actions.detach() / 50 - 1).squeeze(1))
    assert actions.requires_grad


def test_the_squashed_gaussian_stays_finite_when_saturated():
    model = linear([[20], [0]])
    _, log_probs = SoftDeterministicPolicy(model, None, Box(-1, 1, (1,)))(MANY)
    log_probs.mean().backward()
    close(log_probs.mean(), 40 - math.log(4) - 0.5 * math.log(2 * math.pi * math.e), 0.1)
    assert model.weight.grad.isfinite().all()


@pytest.mark.parametrize("kind", [DeterministicPolicy, SoftDeterministicPolicy])
def test_squashing_needs_bounds(kind):
    with pytest.raises(InputError, match=r"bounds.*inf"):
        kind(linear([[1]]), None, Box(0, np.inf, (1,)))


def test_greedy_policy():
    policy = GreedyPolicy(QNetwork(linear([[1], [5], [3]])), 3, epsilon=0.3)
    close(frequencies(policy(MANY), 3), [0.1, 0.8, 0.1], 0.02)
    assert policy.eval(row(1, mask=[0])[0]) == 1


def test_noise_is_in_half_widths_and_each_row_has_its_own():
    space = Box(10, 20, (1,))
    actions = GaussianNoise(space, 0.1)(DeterministicPolicy(linear([[0]]), None, space).sample(MANY))
    close([actions.mean(), actions.std()], [15, 0.5], 0.03)


def test_noise_is_clipped_and_then_the_action():
    noise = GaussianNoise(Box(-1, 1, (1,)), clip=0.1)
    noise.draw = lambda like: torch.full_like(like, 0.3)
    close(noise(torch.tensor([[0], [0.95]])), [[0.1], [1]])


def test_noise_leaves_the_discrete_part_of_a_hybrid_action():
    noisy = GaussianNoise(Dict(kind=Discrete(3), x=Box(-1, 1, (2,))))(
        {"kind": torch.tensor([2, 0]), "x": torch.zeros(2, 2)}
    )
    assert noisy["kind"].tolist() == [2, 0]
    assert noisy["x"].all()


def test_persistence_repeats_legal_actions_within_an_episode():
    noise, zeros = Persistence(0.8, LinearScheduler(0.5, 0.5, 0, 1)), torch.zeros(6000, dtype=int)
    noise(zeros + 1)
    noise.reset(torch.arange(6000) < 2000)
    legal = torch.stack([zeros == 0, torch.arange(6000) < 4000], 1)
    close(noise(zeros, row(*zeros, action_mask=legal)).view(3, -1).float().mean(1), [0, 0.4, 0], 0.03)


def test_ou_noise_is_correlated_until_its_own_episode_ends():
    noise, zeros = OUNoise(Box(-10, 10, (1,)), deviation=0.01, theta=0.15), torch.zeros(4000, 1)
    before = [noise(zeros) for _ in range(40)][-1].flatten()
    noise.reset(torch.arange(4000) < 2000)
    after = noise(zeros).flatten()
    close(before.std(), 0.1 / math.sqrt(1 - 0.85**2), 0.01)
    close([np.corrcoef(x, y)[0, 1] for x, y in zip(before.chunk(2), after.chunk(2), strict=True)], [0, 0.85], 0.06)
