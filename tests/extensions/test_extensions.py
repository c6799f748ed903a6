"""The moments of an extension, with both drivers, and the extensions that follow episodes."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all import Run, build, load, train
from all.agents import DQN
from all.core import InputError, StateArray
from all.drivers.learner import CUT
from all.extensions import Extension
from all.extensions.horizon import discount_for
from examples.annealed_dqn import Annealed
from examples.shaping import Visits
from tests.agents.forms import logged, small
from tests.experiments.runs import QUICK, outcome, start, stop
from tests.tasks import Counting

PLAIN = {"reward_scaler": "none", "discount_factor": 0.5, "n_envs": 1, "hidden": [4], "steps": 10**6, "compile": "off"}


def states(observation, reward=0.0, done=False, mask=1.0, **fields):
    return StateArray({"observation": torch.tensor([observation]), **fields}, (1,), reward=reward, done=done, mask=mask)


def learner_of(name, space=None, **settings):
    return build(name, space or Box(0, 99, (1,)), Discrete(2), **PLAIN | settings).learner


class PaysTheObservation(Extension):
    def transform(self, batch):
        return batch.replace(rewards=batch.rewards + batch.next_states.observation[:, 0])


class Doubles(Extension):
    def transform(self, batch):
        return batch.replace(rewards=2 * batch.rewards)


def test_transforms_see_each_step_of_an_n_step_return_in_their_order():
    learner = learner_of("dqn", extension=[PaysTheObservation, Doubles], n_steps=3)
    for time in range(4):
        learner.act(states([10.0 * time], reward=1.0))
    assert learner.draw_batch(1).rewards.tolist() == [2 * (11 + 21 / 2 + 31 / 4)]


def test_and_each_step_of_a_rollout_before_its_returns():
    learner, seen = learner_of("a2c", extension=[PaysTheObservation, Doubles], n_steps=3), []
    learner.update = lambda batch: seen.append(batch.returns.tolist())
    for time in range(4):
        learner.act(states([10.0 * time], reward=1.0, done=time == 3, mask=float(time < 3)))
    assert seen == [pytest.approx([2 * (11 + 21 / 2 + 31 / 4), 2 * (21 + 31 / 2), 2 * 31])]


class Idle(Extension):
    def observe(self, states):
        return {"unread": torch.zeros(len(states))}

    def transform(self, batch):
        return batch.replace(rewards=batch.rewards + 0)


@pytest.mark.parametrize(("name", "settings"), [("dqn", {}), ("dqn", {"core": "gru", "core_size": 4}), ("ppo", {})])
def test_an_extension_that_changes_nothing_changes_no_bit(name, settings, tmp_path):
    runs = [start(tmp_path / str(len(own)), name, extension=own, steps=90, **settings) for own in ([], [Idle])]
    assert len({(run.path / "policy.safetensors").read_bytes() for run in runs}) == 1


class Meddles(Extension):
    def transform(self, batch):
        return batch.replace(actions=1 - batch.actions)


@pytest.mark.parametrize(
    ("extension", "message"),
    [(Meddles, "Meddles.transform changes actions"), (DQN, "must be a subclass"), ([Idle, Idle], "one name")],
)
def test_what_cannot_be_done_is_refused_by_name(extension, message, tmp_path):
    with pytest.raises(InputError, match=message):
        start(tmp_path, extension=extension)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_users_extension_has_flags_and_survives_a_resume(name, tmp_path):
    settings = {"extension": "examples.shaping:Visits", "cell_size": 0.5}
    whole = start(tmp_path / "whole", name, **settings)
    start(tmp_path / "part", name, on_checkpoint=stop, **settings)
    assert outcome(Run(tmp_path / "part").resume(quiet=True)) == outcome(whole)
    assert outcome(start(tmp_path / "other", name, **settings, visit_bonus=0))[1] != outcome(whole)[1]
    assert load(whole.path).predict(np.zeros(4))[0] in (0, 1)


def test_a_dataset_lacks_an_extensions_fields_and_gets_zeros(tmp_path):
    settings = {"dataset": logged("CartPole-v1", 40), "updates": 0, "steps": 40, "extension": Visits, "curiosity": 1}
    assert start(tmp_path, **settings).summary["updates"] == 10


def test_n_and_the_discount_may_be_annealed_and_resume_exactly(tmp_path):
    def run(name, **options):
        return train(Annealed, "CartPole-v1", out=tmp_path / name, reset_every=30, **QUICK | small("dqn") | options)

    assert outcome(run("part", on_checkpoint=stop).resume(quiet=True)) == outcome(run("whole"))


def test_a_new_n_and_discount_reach_the_next_update():
    learner, seen = learner_of("dqn", replay_start_size=10**6, minibatch_size=4), []
    learner._phases = [
        (lambda batch: seen.append((batch.discount.max().item(), learner.config.discount_factor + 0)), 1)
    ]
    for _ in range(900):
        learner.act(states([0.0]))
    for n, gamma in [(3, 0.5), (3, 0.5), (2, 0.25), (1, 0.75)]:
        learner.n_steps, learner.discount_factor = n, gamma
        learner.learn()
        assert seen[-1] == (gamma**n, gamma)


def test_the_discount_follows_the_episodes_where_no_limit_is_declared():
    learner = learner_of("ppo", discount_factor="auto", n_steps=999)
    for row in range(42):
        learner.act(states([0.0], done=row % 21 == 20))
        assert learner.discount_factor == (0.99 if row < 20 else 0.9)
    for _ in range(559):  # an episode that goes on
        learner.act(states([0.0]))
    assert learner.discount_factor == discount_for(558)
    learner.act(states([0.0], done=True, mask=0.0))
    assert learner.discount_factor == max(discount_for(559), 0.99)


class Walk(gymnasium.Env):
    """Each episode achieves goals of its own: its number, in thousands, plus the time."""

    observation_space = Dict({key: Box(0, 1e6, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = Discrete(2)

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(-1)


def with_hindsight(**settings):
    preset = build("dqn", Walk.observation_space, Discrete(2), **PLAIN | settings)._builder
    learner = preset.hyperparameters(hindsight=1.0).build((Walk.observation_space, Discrete(2))).learner()
    learner.extensions[0].environment = Walk()
    return learner


def goal_states(achieved, **fields):
    observation = {"achieved_goal": torch.tensor([[float(achieved)]]), "desired_goal": torch.zeros(1, 1)}
    return StateArray({"observation": observation}, (1,), **fields)


@pytest.mark.parametrize(("last_reward", "discount"), [(-5.0, 0.95), (0.0, 0.99)])
def test_with_goals_a_crash_shortens_the_horizon_and_an_arrival_does_not(last_reward, discount):
    learner = with_hindsight(discount_factor="auto")
    for step in range(500):
        learner.act(goal_states(step, reward=-1.0))
    learner.act(goal_states(500, reward=last_reward, done=True, mask=0.0))
    assert learner.discount_factor == discount


def test_after_a_cut_no_goal_comes_from_another_episode_and_the_discount_stays():
    learner = with_hindsight(discount_factor="auto", truncation="cuts")
    for episode, length in enumerate([24, 22, 24, 24]):
        for time in range(length + 1):
            learner.act(goal_states(1_000 * episode + time, done=time == 24))
        if length < 24:
            learner.act(goal_states(1_000 * episode + length, done=True, **{CUT: True}))
    assert learner.discount_factor == 0.9167
    observations = learner.draw_batch(3_000).states.observation
    assert torch.equal(observations["achieved_goal"] // 1_000, observations["desired_goal"] // 1_000)


class Stalls(Counting):
    """Days of 24 steps, which no seed repeats. It fails once, late in its third."""

    has_failed = False

    def __init__(self):
        super().__init__(length=24, truncates=True)

    def step(self, action):
        if len(self.actions) == 70 and not Stalls.has_failed:
            Stalls.has_failed = True
            raise ZeroDivisionError
        return super().step(action)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_fault_and_a_resume_leave_the_discount_as_it_was(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Stalls, "has_failed", False)
    settings, seen = {"n_envs": 1, "eval_every": 0, "eval_episodes": 0, "max_episode_steps": None}, []
    with pytest.raises(Exception, match="ZeroDivisionError"):
        start(tmp_path, name, Stalls, replay_actions="off", truncation="cuts", **settings)
    Run(tmp_path).resume(quiet=True, on_episode=lambda event: seen.append(event.agent.discount_factor))
    assert set(seen) == {0.9167}


def test_curiosity_counts_an_observation_once_an_episode():
    curiosity = learner_of("dqn", Discrete(9), curiosity=1.0).extensions[0]
    visits = [(0, False), (1, False), (0, True), (0, False), (0, False)]
    assert [curiosity.observe(states(at, done=done))["is_new"].item() for at, done in visits] == [1, 1, 0, 1, 0]
    curiosity.cut()
    assert curiosity.observe(states(0))["is_new"].item() == 1


@pytest.mark.parametrize("n_steps", [1, 3])
def test_curiosity_pays_each_step_of_a_return_for_the_state_that_it_reached(n_steps):
    """Only the step from 3 to 8 reaches something new."""
    learner = learner_of("dqn", Discrete(9), curiosity=1.0, n_steps=n_steps, replay_start_size=10**6)
    learner.extensions[0]._seen = [set()]
    for at in (0, 1, 2, 3):
        learner.extensions[0].observe(states(at))
    for at in (0, 1, 2, 3, 8, 0, 1, 2):
        learner.act(states(at))
    batch = learner.memory.gather(np.arange(5), np.ones(5, np.float32))
    bonuses = batch.rewards - batch.rewards[4]
    assert batch.states.observation.tolist() == [0, 1, 2, 3, 8]
    assert (bonuses / bonuses[3]).tolist() == pytest.approx([0, 0.25, 0.5, 1, 0] if n_steps == 3 else [0, 0, 0, 1, 0])


def test_curiosity_prefers_what_is_rare():
    learner = learner_of("dqn", Discrete(9), curiosity=1.0, n_steps=1, replay_start_size=10**6)
    for at in (0, 1, 2, 3):
        learner.act(states(at, done=at == 3))
    for _ in range(60):
        learner.draw_batch(8)
    for at in (0, 8):
        learner.act(states(at))
    bonus = learner.memory.gather(np.arange(4), np.ones(4, np.float32)).rewards
    assert bonus[3] > 1 > 0 > bonus[:3].max()
    assert bonus.mean().item() == pytest.approx(0, abs=1e-6)


def test_a_limit_charges_each_step_of_a_return():
    learner = learner_of("dqn", cost="wear", cost_limit=1, n_steps=2, replay_start_size=10**6)
    for wear in (0.0, 4.0, 8.0):
        learner.act(states([0.0], reward=1.0, wear=[wear]))
    limit = learner.extensions[0].limits["wear"]
    limit.multiplier, unit = 3.0, limit.scaler.unit
    assert learner.draw_batch(1).rewards.item() == pytest.approx((1 - 3 * 4 / unit) / 4 + 0.5 * (1 - 3 * 8 / unit) / 4)


def test_a_curious_replay_agent_of_format_2_keeps_its_first_visits(tmp_path):
    run, seen = Run(shutil.copytree(Path(__file__).parent / "stored" / "v2-dqn-curious", tmp_path / "run")), []

    run.resume(quiet=True, on_episode=lambda event: seen.append(event.agent.memory))
    (memory, *_), visited = seen, set()
    rows = memory.window(np.zeros(1, int), np.ones(1)).resized(80)  # about half were stored by that release
    flags = rows["is_new"][0].tolist()
    for place, done, is_new in zip(rows["observation"][0].tolist(), rows["done"][0].tolist(), flags, strict=True):
        assert is_new == (place not in visited)
        visited = set() if done else visited | {place}
    assert 0.2 < np.mean(flags) < 0.8


class Worn(Counting):
    def step(self, action):
        return *super().step(action)[:4], {"wear": 1.0, "forces": [1.0, 2.0]}


@pytest.mark.parametrize("keys", [("waer",), {"waer": 0.0}])
@pytest.mark.parametrize("owner", ["agent", "extension"])
def test_an_info_key_that_never_comes_stops_the_run_early_and_names_those_that_do(owner, keys, tmp_path):
    kind = type("Reads", (DQN if owner == "agent" else Extension,), {"info_keys": keys})
    episodes, own = [], {"agent": "dqn", owner: kind}
    with pytest.raises(InputError, match=r"'waer', only .*wear"):
        train(env=Worn, out=tmp_path, on_episode=episodes.append, **QUICK | small("dqn") | own)
    assert len(episodes) < 10


def test_one_that_comes_in_another_shape_does_not(tmp_path):
    kind = type("Reads", (Extension,), {"info_keys": {"forces": [0.0, 0.0]}})
    assert start(tmp_path, env=Worn, extension=kind).summary["finished"]
