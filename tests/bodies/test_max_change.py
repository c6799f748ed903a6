import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from all import Run, load, train
from all.bodies.max_change import ChangeLimit
from all.bodies.past import ShowPast
from all.core import InputError, StateArray
from all.experiments.offline.logged import logged_rows
from all.experiments.offline.logged_states import LoggedStates
from all.presets.bodies import BodySettings
from tests.agents.forms import logged
from tests.experiments.runs import outcome, stop
from tests.plants import ODD, Nested, Switched, Tank, play, trained


def moves(pick=lambda action: action):
    """Between consecutive actions of each episode that any tank has had."""
    by_tank = {}
    for tank, time, _, action in Tank.steps:
        by_tank.setdefault(tank, []).append((time, np.array(pick(action), float)))
    pairs = [pair for steps in by_tank.values() for pair in itertools.pairwise(steps)]
    return np.array([abs(new - old) for (_, old), (time, new) in pairs if time])


def test_by_hand():
    shown, asked = [], iter([200.0, 0.0, 96.0, 0.0, 10.0, 50.0])

    def act(states):
        shown.append(states.observation[0].tolist())
        return torch.tensor([[next(asked)]])

    body = ShowPast(
        SimpleNamespace(act=act), BodySettings(max_change=(5,)).past(Box(0, 9, (1,)), Box(0, 100, (1,)), ())
    )
    taken = [body.act(StateArray(torch.full((1, 1), 7.0), (1,), done=step == 3)).item() for step in range(6)]
    np.testing.assert_allclose(taken, [100, 95, 96, 91, 10, 15], rtol=1e-6)
    np.testing.assert_allclose(shown, [[7, 0], [7, 1], [7, 0.98], [7, 0.968], [7, 0], [7, -0.8]], atol=1e-6)


def test_rounding_never_carries_a_move_past_the_limit():
    for space, change, most in ((Box(-9e3, 9e3, (1,)), 0.1, 0.1), (Box(-9_000, 9_000, (1,), int), 2.7, 2)):
        limit = ChangeLimit([change], space)
        before = limit.limited(torch.rand(10_000, 1) * 16e3 - 8e3, limit.start(10_000))
        moved = (
            limit.limited(-before * 1e9, limit.after(before, limit.start(10_000))).double() - before.double()
        ).abs()[before != 0]
        assert 0.97 * most < moved.min() <= moved.max() <= most


def swinging(observation):
    assert len(observation) == 2
    return [100 * (observation[0] < 25)]


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("td3", {"random_start": True, "steps": 100}),
        ("ppo", {"teacher": swinging}),
        ("ppo", {"body": ["all.bodies:TimeFeature", "all.bodies:RepeatActions"], "frame_stack": 2}),
    ],
)
def test_it_holds_in_training_evaluation_and_collecting(agent, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 2)
    run = trained(tmp_path / "run", agent=agent, max_change=3, observation_offset={}, **settings)
    trained_steps = [step for step in Tank.steps if step[0] is Tank.steps[-1][0]]
    Tank.steps[:] = trained_steps  # and not those of the spare copies, which random actions probe
    run.evaluate(2)
    run.collect(20, tmp_path / "data", noise=1, quiet=True)
    assert 2.99 < moves().max() <= 3


def test_it_holds_in_predict_with_a_fallback_and_in_an_export(tmp_path):
    run = trained(tmp_path, Nested, max_change=[2, 0.05])
    program = torch.export.load(trained(tmp_path / "plain", max_change=1).export(tmp_path / "a.pt2")).module()
    for is_first, observation, _, action in play(load(tmp_path / "plain"), Tank(), 30):
        state = program.initial_state if is_first else state  # noqa: F821
        exported, state = program(torch.tensor(observation)[None], state)
        np.testing.assert_allclose(exported[0].detach(), action, atol=1e-4)
    policy, state, taken = (
        load(run.path, fallback=lambda x: {"pump": 0, ODD: [100, 1] if x["shift"] else [0, -1]}),
        None,
        [],
    )
    for level, shift in [(20, 0), (np.nan, 1), (1e4, 1), (20, 1), (20, 0), (20, 1)]:
        action, state = policy.predict({ODD: [level, 45], "shift": shift}, state)
        taken.append(action[ODD])
    np.testing.assert_allclose(taken[:3], [[0, -1], [2, -0.95], [4, -0.9]], atol=1e-5)
    assert (abs(np.diff(np.array(taken, float), axis=0)) <= [2, 0.05]).all()


def test_it_resumes_exactly(tmp_path):
    settings = {"max_change": 3, "checkpoint_every": 45, "eval_episodes": 1, "eval_every": 100}
    trained(tmp_path / "stopped", **settings, on_checkpoint=stop)
    assert outcome(Run(tmp_path / "stopped").resume(quiet=True)) == outcome(trained(tmp_path / "whole", **settings))


def test_a_log_gives_the_last_action_and_an_estimate_is_of_the_limited_policy(tmp_path):
    dataset = logged(Tank(), 20)
    run = train("bc", Tank, dataset=dataset, updates=1, max_change=1, eval_episodes=0, quiet=True, out=tmp_path)
    preset, learner, _ = run.player()
    rows, before = logged_rows(preset, dataset), np.roll(dataset.actions[:, 0], 1)
    later = np.arange(22) % 11 > 0
    averages = before.copy()
    for row in np.flatnonzero(np.arange(22) % 11 > 1):
        averages[row] = 0.8 * averages[row - 1] + 0.2 * before[row]
    np.testing.assert_allclose(rows["observation"][:, 2], np.where(later, averages / 50 - 1, 0), atol=1e-6)
    chosen, _ = LoggedStates(rows, dataset, 1).replay(learner.for_evaluation(), lambda x: x, preset.change_limit)
    assert 0.99 < abs(chosen[:, 0].numpy() - before)[later].max() <= 1


def test_wrong_limits_are_named(tmp_path):
    for env, limit, cause in ((Switched, 1, "continuous"), (Nested, [1, 2, 3], "each of the 2"), (Tank, 0, "above 0")):
        with pytest.raises(InputError, match=f"--max-change.*{cause}"):
            trained(tmp_path, env, max_change=limit)
