import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

from all import build
from all.policies.distributions import Categorical, Gaussian
from all.policies.held import HeldNoise
from all.policies.layout import ActionLayout

ROWS = 2_000


def draws(share, steps=40, done=False):
    noise = HeldNoise(ActionLayout(Tuple([Discrete(3), Box(-1, 1, (2,))])), share)
    return torch.stack([noise.draw(torch.full((ROWS,), done)) for _ in range(steps)])


@pytest.mark.parametrize("share", [0.5, 1.0])
def test_draws_are_held_for_their_share_of_the_time(share):
    values = draws(share)
    assert (values[1:] == values[:-1]).float().mean() == pytest.approx(share * 15 / 16 * 249 / 250, abs=0.025)


def test_but_never_across_episodes():
    values = draws(1.0, done=True)
    assert (values[1:] == values[:-1]).float().mean() < 1e-3


def test_each_action_has_the_policys_distribution():
    noise = draws(1.0, 200).flatten(0, 1)
    chances = torch.tensor([0.1, 0.2, 0.7])
    choices = Categorical(chances.log().expand(len(noise), 3), noise=noise).sample()
    assert (choices.bincount() / len(noise)).tolist() == pytest.approx(chances.tolist(), abs=0.015)
    values = Gaussian(torch.full((len(noise), 2), 5.0), torch.tensor(2.0).log(), noise).sample()
    assert values.quantile(torch.tensor([0.0228, 0.5, 0.8413])).tolist() == pytest.approx([1, 5, 7], abs=0.1)
    assert abs(np.corrcoef(values.T.numpy())[0, 1]) < 0.03


@pytest.mark.parametrize("name", ["dqn", "pqn", "sac", "td3", "xqc"])
def test_agents_that_learn_values_hold_their_noise(name):
    def repeats(**settings):
        space = Discrete(20) if name.endswith("qn") else Box(-1, 1)
        agent = build(name, Box(0, 1), space, n_envs=16, hidden=[8], steps=10**5, compile="off", **settings)
        actions = np.array([agent.act(np.zeros((16, 1))) for _ in range(10)])
        return (actions[1:] == actions[:-1]).mean()

    for settings in [{}, {"random_start": False}][: 1 + (name in ("sac", "td3"))]:
        assert repeats(held_noise=1, **settings) > 0.85
        assert repeats(held_noise=0, **settings) < 0.15


def rollout_actions(name, space, held_noise):
    """Ten steps of a policy that has learned nothing, so it is the same in every state."""
    settings = {"n_envs": ROWS, "n_steps": 16, "hidden": [8], "initial_deviation": 0.1, "compile": "off"}
    agent = build(name, Box(0, 1), space, held_noise=held_noise, **settings)
    torch.manual_seed(0)
    return [agent.act(np.zeros((ROWS, 1))) for _ in range(10)]


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_policy_gradient_holds_half_the_variance_of_its_values_and_no_choice(share):
    steps = rollout_actions("ppo", Tuple([Discrete(4), Box(-1, 1)]), share)
    choices, values = (np.array(part) for part in zip(*steps, strict=True))
    assert (choices[1:] == choices[:-1]).mean() == pytest.approx(1 / 4, abs=0.015)
    assert values.std() == pytest.approx(0.1, rel=0.04)
    assert np.corrcoef(values[1:].ravel(), values[:-1].ravel())[0, 1] == pytest.approx(share / 2 * 15 / 16, abs=0.04)


def test_nor_does_a_softmax_policy_hold_its_choice():
    choices = np.array(rollout_actions("a2c", Discrete(4), 1))
    assert (choices[1:] == choices[:-1]).mean() == pytest.approx(1 / 4, abs=0.015)
