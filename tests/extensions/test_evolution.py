import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from safetensors.torch import load_file

from all import Run, load, train
from all.core import InputError, StateArray
from all.core.saving import find
from all.environments.settings import EnvironmentSettings
from all.environments.source import Source
from all.extensions.evolution import Evolution, utilities
from all.nn.members import Members, linear_weights
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, stop

LINEAR = {"hidden": [], "quiet": True, "eval_episodes": 4, "compile": "off"}


class Aim(gymnasium.Env):
    """Paid only at the end, for having matched a reading at each step. A wild action ends it. Luck is large."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(0, 100)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.loss, self.luck = 0, 0.0, 1_000 * self.np_random.normal()
        return self.read(), {}

    def read(self):
        self.reading = self.np_random.uniform(300, 700, 2).astype(np.float32)
        return self.reading

    def step(self, action):
        miss, self.time = abs(float(action[0]) - self.reading[0] / 10), self.time + 1
        self.loss += miss + 300 * (miss > 45)
        is_over = self.time == 5 or miss > 45
        return self.read(), (self.luck - self.loss) * is_over, is_over, False, {}


class Insurance(gymnasium.Env):
    """Cover costs its amount. One year in ten it pays `payout` times that."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1)

    def __init__(self, payout):
        self.payout = payout

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        gain = self.payout * (self.np_random.random() < 0.1) - 1
        return np.ones(1, np.float32), gain * float(action[0]), True, False, {}


def test_utilities_follow_the_ranks_and_ties_share_theirs():
    first, second = math.log(3), math.log(3 / 2)
    best, next_best = first / (first + second) - 0.25, second / (first + second) - 0.25
    assert utilities(torch.tensor([1.0, 9, -4, 2])).tolist() == pytest.approx([-0.25, best, -0.25, next_best])
    assert utilities(torch.tensor([9.0, 9, 0, 0])).tolist() == pytest.approx([0.25, 0.25, -0.25, -0.25])
    assert utilities(torch.ones(4)).tolist() == pytest.approx([0] * 4, abs=1e-7)


def test_an_update_moves_the_mean_by_the_utilities_and_members_are_mirrored():
    preset = RunBuilder("ppo").hyperparameters(n_envs=2, evolve=0.7, hidden=[], eval_episodes=0).env(Aim).build()
    agent = preset.learner()
    agent.act(StateArray({"observation": torch.ones(2, 2)}, (2,)))
    [evolution] = find(agent, Evolution)
    weight = agent.networks().get_parameter(evolution.names[0])
    before, changes = weight.clone(), evolution.changes[0]
    assert changes.any()
    assert torch.equal(changes[0], -changes[1])
    changes.copy_(torch.tensor([[[2.0, 0.0]], [[-1.0, 1.0]]]))
    evolution.update(torch.tensor([3.0, 1.0]))  # utilities 1/2 and −1/2
    assert (weight - before)[0].tolist() == pytest.approx([1.5, -0.5], rel=1e-3)
    evolution.update(torch.tensor([10.0, 16.0]))  # a stake of 3, where the mean is now 2, so 3/2 of that step back
    assert (weight - before)[0].tolist() == pytest.approx([-0.75, 0.25], rel=1e-3)


def test_each_row_meets_its_own_members_weights():
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2, bias=False))
    inputs, unused = torch.randn(5, 7, 3), torch.nn.Linear(1, 1)
    with linear_weights(torch.nn.Sequential(network, unused)) as used:
        network(inputs)
    assert list(used) == ["0.0.weight", "0.0.bias", "0.2.weight"]
    changes = [torch.randn(5, *each.shape) for each in used.values()]
    with Members(list(used.values()), changes):
        together = network(inputs)
    for member in range(5):
        w, b, v = (own + change[member] for own, change in zip(used.values(), changes, strict=True))
        assert torch.allclose(together[member], torch.tanh(inputs[member] @ w.T + b) @ v.T, atol=1e-5)
    assert not torch.allclose(together, network(inputs))


def aims(folder):
    return [load(folder).predict([x, 500])[0][0] for x in (350, 650)]


def test_common_seeds_let_it_learn_through_luck_and_evaluation_has_none(tmp_path):
    run = train("ppo", Aim, evolve=0.7, steps=3_000, n_envs=16, out=tmp_path, **LINEAR)
    assert aims(tmp_path) == pytest.approx([35, 65], abs=3)
    assert run.summary["evaluation"]["std"] > 100


@pytest.mark.parametrize("replay_actions", ["on", "off"])
def test_copies_that_start_together_get_one_deal_whatever_they_drew_before(replay_actions):
    cards = Source("Blackjack-v1").build(EnvironmentSettings(4, common_seeds=True, replay_actions=replay_actions))
    states, deals = cards.start(0), set()
    for _ in range(10):
        deals.add(str(hands := [leaf.tolist() for leaf in states.observation]))
        assert all(len(set(each)) == 1 for each in hands)
        while not states.done.all():  # some draw cards, and others stand
            states = cards.step([None if done else row % 2 for row, done in enumerate(states.done)])
        states = cards.step([0] * 4)
    assert len(deals) > 5


@pytest.mark.parametrize(("payout", "cover"), [(30, 1), (3, 0)])
def test_it_seeks_the_mean_return_and_not_the_median(tmp_path, payout, cover):
    train("ppo", Insurance, env_kwargs={"payout": payout}, evolve=0.3, steps=1_600, n_envs=8, out=tmp_path, **LINEAR)
    assert load(tmp_path).predict([1])[0][0] == pytest.approx(cover, abs=0.1)


@pytest.mark.parametrize("agent", ["ppo", "xqc"])
def test_it_polishes_a_trained_policy_and_keeps_its_scalers(tmp_path, agent):
    def scalers(folder):
        return {name: x.tolist() for name, x in load_file(folder / "policy.safetensors").items() if "scaler" in name}

    rough, fine, settings = tmp_path / "rough", tmp_path / "fine", LINEAR | {"hidden": [8]}
    train(agent, Aim, steps=200, n_steps=8, out=rough, **settings)
    train(agent, Aim, init=rough, evolve=0.7, steps=10_000, n_envs=16, out=fine, **settings)
    assert aims(fine) == pytest.approx([35, 65], abs=4) != aims(rough)
    assert scalers(fine) == scalers(rough) != {}


def test_a_run_that_is_stopped_while_members_wait_resumes_to_the_same_bits(tmp_path):
    settings = {"steps": 300, "n_envs": 4, "evolve": 3, "averages": True, **LINEAR}
    whole = train("ppo", Aim, out=tmp_path / "whole", **settings)
    assert len({row["length"] for row in whole.episodes}) > 2
    parts = train("ppo", Aim, out=tmp_path / "parts", on_episode=stop, **settings)
    for _ in range(3):
        parts.resume(quiet=True, on_episode=stop)
    assert outcome(parts.resume(quiet=True)) == outcome(whole)


def test_it_takes_discrete_actions_from_the_command(command, tmp_path):
    assert command("train dqn CartPole-v1 --evolve --no-hidden --steps 200 --eval-episodes 1 --out run")[0] == 0
    assert Run(tmp_path / "run").config["settings"]["hidden"] == []
    assert Discrete(2).contains(load(tmp_path / "run").predict([0, 0, 0, 0])[0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"core": "gru"}, "--core cannot apply"), ({"curiosity": 1}, "--curiosity cannot apply"), ({"n_envs": 3}, "even")],
)
def test_what_it_cannot_do_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        train("ppo", Aim, evolve=1, **settings)
