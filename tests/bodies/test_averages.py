from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from all import Run, load, train
from all.bodies.past import ShowPast
from all.core import StateArray
from all.core.tree import tree_leaves, tree_map
from all.policies.layout import ActionLayout
from all.presets.bodies import BodySettings
from benchmarks.simulators_taught import Bakery, Pipe
from tests.experiments.runs import outcome, stop
from tests.plants import Clocked, Tank, play, trained

FREE = Box(-np.inf, np.inf, (2,))


def past_of(observations, actions, hidden=(), **settings):
    return BodySettings(averages=True, **settings).past(observations, actions, hidden)


def shown_by(past, observations, actions, done=None):
    """Sequences of batches go in, and the same comes out."""
    shown, asked = [], iter(actions)

    def act(states):
        shown.append(states.observation)
        return next(asked)

    body = ShowPast(SimpleNamespace(act=act), past)
    for step, observation in enumerate(observations):
        n = len(tree_leaves(observation)[0])
        body.act(StateArray({"observation": observation}, (n,), done=False if done is None else done[step]))
    return shown


def obvious(observations, actions):
    """The columns of one episode's last step, from rows of numbers."""
    gaps, means, actions = [], [], np.concatenate([actions, np.ones_like(actions[..., :1])], -1)
    for span in (1, 4, 16, 64):
        average, mean = observations[0], 0 * actions[0]
        for count, observation in enumerate(observations[:-1], 1):
            average = average + (observation - average) / min(count, span)
            mean = mean + (actions[count - 1] - mean) / span
        gaps.append(observations[-1] - average)
        means.append(mean)
    return np.concatenate([*gaps, *means], -1)


def test_by_hand():
    observations = torch.tensor([10.0, 14, 20, np.nan, 5]).view(5, 1, 1)
    actions, done = torch.tensor([150.0, 25, 0, 0, 0]).view(5, 1, 1), torch.arange(5)[:, None] == 3
    shown = torch.cat(shown_by(past_of(Box(0, 99, (1,)), Box(0, 100, (1,))), observations, actions, done))
    np.testing.assert_allclose(shown[1], [14, 4, 4, 4, 4, 1, 1, 1 / 4, 1 / 4, 1 / 16, 1 / 16, 1 / 64, 1 / 64])
    np.testing.assert_allclose(shown[2, :9], [20, 6, 8, 8, 8, -0.5, 1, 1 / 16, 7 / 16])
    assert shown[[0, 4]].tolist() == [[10] + [0] * 12, [5] + [0] * 12]


def test_choices_are_one_hot_and_only_what_the_policy_may_see_is_averaged():
    space = Dict({"x": FREE, "shift": Discrete(3, start=1), "secret": FREE, "action_mask": MultiBinary(2)})
    controls = Dict({"pump": Discrete(2, start=5), "valve": Box(0, 4, ())})
    past = past_of(space, controls, ["secret"])
    seen = {"x": torch.randn(90, 1, 2), "shift": torch.randint(1, 4, (90, 1)), "secret": torch.randn(90, 1, 2)}
    seen["action_mask"] = torch.ones(90, 1, 2, dtype=torch.uint8)
    actions = [ActionLayout(controls).random(1) for _ in range(90)]
    shown = shown_by(past, [{key: seen[key][step] for key in seen} for step in range(90)], actions)[-1]
    numbers = np.c_[np.eye(3)[seen["shift"][:, 0] - 1], seen["x"][:, 0]]
    done = np.array([[*np.eye(2)[each["pump"][0]], each["valve"][0] / 2 - 1] for each in actions])
    np.testing.assert_allclose(shown["averages"][0], obvious(numbers, done), atol=1e-5)
    assert past.observation_space["averages"].shape == (36,)
    assert past.own_part(StateArray({"observation": shown}, (1,))).observation.keys() == space.keys()


@pytest.mark.parametrize(
    ("controls", "numbers"),
    [
        (Box(-1, 1, (3,)), lambda action: action[:, None].numpy()),
        (Box(-1, 1, (3, 2)), torch.Tensor.numpy),
        (Discrete(3), lambda action: np.eye(3)[action][:, None]),
        (MultiDiscrete([4] * 3), lambda action: np.eye(4)[action]),
        (MultiBinary(3), lambda action: action[:, None].numpy()),
    ],
)
def test_a_row_gets_its_own_averages_and_its_own_action(controls, numbers):
    past, rows = past_of(Box(-9, 9, (3, 2)), controls), torch.randn(20, 2, 3, 2)
    actions = [ActionLayout(controls).random(2) for _ in rows]
    shown = shown_by(past, rows, actions)[-1]
    expected = obvious(rows[:, 1].numpy(), np.array([numbers(each[1]) for each in actions], float))
    np.testing.assert_allclose(shown[1], np.c_[rows[-1, 1], expected], atol=1e-5)
    assert shown.shape[1:] == past.observation_space.shape
    assert torch.equal(past.own_part(StateArray(shown, (2,))).observation, rows[-1])


def test_a_log_is_shown_as_its_episodes_were():
    """This one is long enough to be cut into stretches."""
    past, observations, actions = (
        past_of(FREE, Discrete(2)),
        torch.randn(1_300, 2).cumsum(0),
        torch.randint(2, (1_300,)),
    )
    done = torch.isin(torch.arange(1_300), torch.tensor([3, 50, 1_200]))
    shown = torch.cat(shown_by(past, observations[:, None], actions[:, None], done[:, None]))
    np.testing.assert_allclose(past.in_log(observations.numpy(), actions.numpy(), done.numpy()), shown, atol=1e-5)


def test_a_held_environment_counts_its_observation_once():
    observations, one = torch.tensor([[[1.0, 2]] * 2, [[3.0, 5]] * 2, [[3.0, 5], [4, 4]]]), torch.ones(1)
    shown = shown_by(past_of(FREE, Box(0, 1, (1,))), observations, [[one, one], [None, one], [one, one]])
    assert torch.equal(shown[2][0], shown[1][0])
    np.testing.assert_allclose(shown[2][1, 2:], obvious(observations[:, 1].numpy(), np.ones((3, 1))))


class Shifts(Tank):
    observation_space = Dict({"tank": Tank.observation_space, "secret": Discrete(3, start=1)})

    def shown(self):
        return {"tank": super().shown(), "secret": 1 + self.time % 2}


class Counting:
    """A teacher that remembers."""

    def __init__(self):
        self.total = 0.0

    def __call__(self, observation):
        level, target, seconds = observation
        assert seconds >= 1.7e9
        self.total += target - level
        return [self.total]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Clocked, {"teacher": Counting, "max_change": 9}),
        pytest.param(Shifts, {"agent": "sac", "critic_only": ["secret"]}, marks=pytest.mark.slow),
    ],
)
def test_it_resumes_exactly_and_an_export_acts_as_predict_does(env, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 2)
    settings = {**settings, "averages": True, "steps": 100, "checkpoint_every": 45, "eval_episodes": 1}
    trained(tmp_path / "stopped", env, **settings, on_checkpoint=stop)
    run = trained(tmp_path / "whole", env, **settings)
    assert outcome(Run(tmp_path / "stopped").resume(quiet=True)) == outcome(run)
    program = torch.export.load(run.export(tmp_path / "a.pt2")).module()
    for is_first, observation, _, action in play(load(run.path), env(), 25):
        state = program.initial_state if is_first else state  # noqa: F821
        observation = {"tank": observation["tank"]} if env is Shifts else observation
        exported, state = program(tree_map(lambda leaf: torch.tensor(leaf)[None], observation), state)
        tree_map(lambda ours, theirs: np.testing.assert_allclose(ours[0].detach(), theirs, atol=1e-3), exported, action)


def test_a_fallbacks_action_is_the_one_that_is_remembered(tmp_path):
    policy, state = load(trained(tmp_path, Tank, averages=True).path, fallback=lambda observation: [75]), None
    for level in (1e4, np.nan, 20):
        _, state = policy.predict(np.float32([level, 45]), state)
    assert state["past"]["flat actions"][0, :, 0].tolist() == [0.5, 0.125, 0.5 / 16, 0.5 / 64]
    assert state["past"]["count"] == 2


def test_an_endless_task_is_not_taken_for_a_day(tmp_path):
    class Endless(Tank):
        def shown(self):
            return self.np_random.random(2, np.float32)

    days = []
    note = {"checkpoint_every": 150, "on_checkpoint": lambda event: days.append(event.agent.extensions.named["days"])}
    trained(tmp_path, Endless, averages=True, truncation="auto", **note)
    assert (days[0].rows_left, days[0].is_day) == (0, False)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "discount"), [(Pipe, 0.95), (Bakery, 0.5)])
def test_they_help_with_dead_time_and_with_noise(kind, discount, tmp_path):
    settings = {"steps": 60_000, "discount_factor": discount, "eval_episodes": 0, "quiet": True, "seed": 1}
    plain, ours = (train("ppo", kind, out=tmp_path / str(on), averages=on, **settings) for on in (False, True))
    scores = ours.evaluate(20, baseline=plain.path)
    assert scores.difference > 0.02 * abs(scores.baseline)
