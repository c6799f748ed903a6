"""A column whose variation float32 would lose is learned from as if it were centred."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all import Run, build, check, load, train
from all.agents import PPO
from all.bodies import TimeFeature
from all.core import InputError
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, start, stop

EPOCH = 1_700_000_000


class Cued(gymnasium.Env):
    """The second column is `base` plus the action that pays, which stays for an episode."""

    action_space = Discrete(2)

    def __init__(self, base=EPOCH, declared="float64", given="float64"):
        self.observation_space, self.base, self.given, self.calls = Box(0, 2e9, (3,), declared), base, given, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return self.step(0)[0], {}

    def step(self, action):
        self.calls += 1
        observation = np.array([self.np_random.integers(1, 999), self.base + self.cue, 5], self.given)
        return observation, float(action == self.cue), False, False, {}


def offsets_of(env, agent="ppo", **settings):
    return RunBuilder.of(agent).env(env).hyperparameters(**settings).build().environment.observation_offset


@pytest.mark.parametrize("types", [("float64", "float64"), ("float32", "float64"), ("int64", "int64")])
def test_only_the_column_that_needs_one_has_an_offset(types):
    assert offsets_of(lambda: Cued(EPOCH, *types)) == {"observation[1]": EPOCH}
    assert offsets_of(lambda: Cued(1_000, *types)) is None


def test_a_users_own_instance_in_float32_is_not_played():
    assert offsets_of(env := Cued(0, "float32", "float32")) is None
    assert env.calls == 0


def test_it_can_be_turned_off():
    assert not offsets_of(Cued, observation_offset={})


class Mine(PPO):
    pass


def second_column(space):
    layer = torch.nn.Linear(3, 1, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor([[0.0, 1, 0]]))
    return layer


@pytest.mark.parametrize(
    "own", [{"model": second_column}, {"body": TimeFeature}, {"agent": Mine}, {"preset": "classic_control"}]
)
def test_a_users_own_parts_can_read_a_small_change_in_a_large_value(own, tmp_path, capsys):
    settings = {"agent": "ppo", "n_steps": 16, "lr": 0.02, "hidden": [8], "max_episode_steps": 2, "eval_episodes": 0}
    train(env=Cued, out=tmp_path, steps=900, discount_factor=0, **settings | own)
    assert load(tmp_path).predict([[7, EPOCH, 5], [7, EPOCH + 1, 5]])[0].tolist() == [0, 1]
    assert "1700000000 from observation[1]" in capsys.readouterr().err


def test_a_run_is_the_centred_ones_and_resumes(tmp_path):
    centred = start(tmp_path / "centred", env=Cued, env_kwargs={"base": 0}, replay_actions="on")
    start(tmp_path / "far", env=Cued, replay_actions="on", on_checkpoint=stop)
    assert outcome(Run(tmp_path / "far").resume(quiet=True)) == outcome(centred)


def rule(observation):
    return int(observation[1] - EPOCH)


def test_teachers_predict_exports_and_heirs_take_the_environments_own_values(tmp_path):
    quick = {"max_episode_steps": 5, "quiet": True, "eval_every": 0, "eval_episodes": 10, "compile": "off"}
    run = train("ppo", Cued, steps=1_024, teacher=rule, out=tmp_path / "run", **quick)
    heir = train("ppo", Cued, steps=8, init=run.path, out=tmp_path / "heir", **quick)
    assert run.summary["evaluation"]["mean"] == heir.summary["evaluation"]["mean"] == 5
    other = train("ppo", Cued, steps=8, observation_offset={"observation[1]": EPOCH - 99}, out=tmp_path / "b", **quick)
    assert other.evaluate(baseline=run).baseline == 5
    observations = np.array([[400, EPOCH, 5], [400, EPOCH + 1, 5]], float)
    agent = load(run.path)
    assert [agent.predict(each)[0] for each in observations] == agent.predict(observations)[0].tolist() == [0, 1]
    run.export(tmp_path / "policy.pt2")
    assert torch.export.load(tmp_path / "policy.pt2").module()(torch.tensor(observations)).tolist() == [0, 1]
    assert np.unique(run.collect(40, tmp_path / "d", quiet=True).observations[:, 1]).tolist() == [EPOCH, EPOCH + 1]


def test_check_shows_the_values_as_they_come_and_finds_no_fault():
    found = check(Cued, max_episode_steps=5, steps=100)
    assert (found.observations[1]["low"], found.observations[1]["high"], found.faults) == (EPOCH, EPOCH + 1, [])


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ({"observation['clock'][2]": 1}, "did you mean"),
        ({"observation['clock'][0]": "noon"}, "needs a number"),
        ({"observation['count']": 0.5}, "needs a whole number"),
    ],
)
def test_a_wrong_offset_is_named(offsets, message):
    space = Dict(clock=Box(0, 2e9, (2,)), count=Box(0, 9, (1,), "int64"))
    with pytest.raises(InputError, match=message):
        build("ppo", space, Discrete(2), observation_offset=offsets)
