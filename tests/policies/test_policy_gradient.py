"""One step of plain gradient ascent must be the gradient of the return that the agent gets while it explores."""

from collections import deque

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

from all import build
from all.approximation import optimize
from all.drivers.rollout import RolloutAgent

LENGTH, DELAY, COPIES = 10, 2, 10_000
VALVE = Box(-4, 4)
VALVE_AND_SWITCH = Tuple([VALVE, Discrete(2)])
PLAIN = {"optimizer": "sgd", "lr": 1, "final_lr_fraction": 1, "clip_grad": 0, "hidden": [4], "compile": "off"}
PLAIN |= {"discount_factor": 1, "lam": 1, "reward_scaler": "none", "observation_scaler": "none"}
PLAIN |= {"epochs": 1, "minibatches": 1, "advantage_rollouts": 0, "initial_deviation": 0.1}


class Reinforce(RolloutAgent):
    presets = "a2c"

    def update(self, batch):
        loss = -batch.mean(self.policy(batch.states).log_prob(batch.actions) * batch.returns)
        optimize(loss, self.policy)
        return {"loss": loss}


def play(agent, copies):
    """The mean return of an episode on a first-order lag behind a delay."""
    x, total, on_the_way = np.zeros((copies, 1), np.float32), 0.0, deque([0.0] * DELAY)
    action = agent.act(x)
    for step in range(1, LENGTH + 1):
        on_the_way.append(action[0] + action[1][:, None] - 0.5 if isinstance(action, tuple) else action)
        x = (0.5 * x + 0.5 * on_the_way.popleft()).astype(np.float32)
        rewards = 0.5 - (x[:, 0] - 0.7) ** 2
        total += rewards.mean()
        action = agent.act(x, rewards, np.full(copies, step == LENGTH))
    return total


def make(name, space, copies, episodes, **settings):
    agent = build(name, Box(-9, 9), space, n_envs=copies, n_steps=episodes * (LENGTH + 1) - 1, **PLAIN, **settings)
    torch.manual_seed(0)
    return agent


def entries(agent):
    """The first output's bias, which is a mean or a logit, and the log of the deviation."""
    named = dict(agent.learner.policy.model.named_parameters())
    biases = [each for name, each in named.items() if name.endswith("bias")]
    return [biases[-1].data, *(each.data for name, each in named.items() if name.endswith("log_deviation"))]


def finite_differences(name, space, **settings):
    def score(index, shift):
        agent = make(name, space, COPIES, 2, **settings)  # its rollout outlasts the episode, so it never learns
        entries(agent)[index][0] += shift
        return play(agent, COPIES)

    shifts = (0.02 if space is VALVE else 0.2), 0.05  # a choice needs a larger one to change
    return [(score(index, shift) - score(index, -shift)) / (2 * shift) for index, shift in enumerate(shifts)]


def ascent(name, space, copies=COPIES, episodes=1, **settings):
    agent = make(name, space, copies, episodes, **settings)
    before = [float(each[0]) for each in entries(agent)]
    for _ in range(episodes):
        play(agent, copies)
    assert agent.learner.updates == 1
    return [LENGTH * (float(each[0]) - old) for each, old in zip(entries(agent), before, strict=True)]


@pytest.mark.parametrize(
    ("name", "space", "held_noise", "settings"),
    [
        ("ppo", VALVE, 0, {"entropy_weight": 0, "normalize_advantages": False}),
        ("ppo", VALVE, 0.5, {"entropy_weight": 0, "normalize_advantages": False}),
        ("ppo", VALVE_AND_SWITCH, 1, {"entropy_weight": 0, "normalize_advantages": False}),
        ("a2c", VALVE, 1, {"entropy_weight": 0}),
        ("a2c", VALVE, 1, {"entropy_weight": 0, "core": "gru", "core_size": 4, "share_encoder": True}),
        (Reinforce, VALVE, 1, {}),
    ],
)
def test_the_mean_update_is_the_gradient_of_the_return(name, space, held_noise, settings):
    expected = finite_differences(name, space, held_noise=held_noise, **settings)
    assert ascent(name, space, held_noise=held_noise, **settings) == pytest.approx(expected, rel=0.2)


def test_so_is_that_from_whole_episodes_of_one_environment():
    expected = finite_differences("a2c", VALVE, held_noise=1)[0]
    assert ascent("vpg", VALVE, copies=1, episodes=200, held_noise=1)[0] == pytest.approx(expected, rel=0.5)
