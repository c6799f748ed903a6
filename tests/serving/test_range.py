import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from all import Run, build, load, train
from all.core import InputError
from tests.agents.forms import logged
from tests.plants import ODD, Clocked, Nested, Tank, trained

INSIDE, OUTSIDE, BROKEN = np.float32([20, 45]), np.float32([20, 500]), np.float32([np.nan, 45])


def assert_range_is(policy, seen):
    """That of `seen`, and a twentieth more on each side."""
    low, high = seen.min(0).astype(float), seen.max(0).astype(float)
    assert policy.in_range(seen).all()
    for column in np.eye(seen.shape[1]):
        for side in (-1, 1):
            near, far = ((low + high) / 2 + side * share * (high - low) * column for share in (0.549, 0.551))
            assert (policy.in_range(near), policy.in_range(far)) == (True, False)


@pytest.mark.parametrize(("env", "settings"), [(Tank, {"observation_scaler": "none", "steps": 700}), (Clocked, {})])
def test_the_range_is_that_of_the_readings_that_training_acted_on(env, settings, tmp_path):
    run = trained(tmp_path, env, **settings)
    first_envs = list(dict.fromkeys(each for each, *_ in Tank.steps[-40:]))
    assert_range_is(load(run.path), np.array([seen for each, _, seen, _ in Tank.steps if each in first_envs]))


def test_a_dataset_an_earlier_run_and_a_users_loop_all_count(tmp_path):
    dataset = logged(Tank(gain=3), 100)
    seen = dataset.observations[~dataset.done]
    train("bc", dataset=dataset, updates=1, hidden=[8], out=tmp_path / "log", quiet=True)
    assert_range_is(load(tmp_path / "log"), seen)
    agent = build("td3", Tank.observation_space, Tank.action_space, hidden=[8], compile="off")
    for observation in seen:
        agent.act(observation)
    agent.save(tmp_path / "own")
    agent = build("td3", Tank.observation_space, Tank.action_space, init=tmp_path / "own", compile="off")
    agent.act(OUTSIDE)
    assert_range_is(load(agent.save(tmp_path / "next").path), np.vstack([seen, OUTSIDE]))


def test_a_run_from_an_earlier_release_says_that_it_has_no_range_even_once_resumed(tmp_path):
    stored = Path(__file__).parents[1] / "experiments/stored/v2-ppo"
    path = Run(shutil.copytree(stored, tmp_path / "run")).resume(quiet=True).path
    for ask in (lambda: load(path).in_range(np.zeros(4)), lambda: load(path, fallback=lambda _: 0)):
        with pytest.raises(InputError, match="no trained range"):
            ask()


def test_each_part_of_a_nested_observation_has_a_range(tmp_path):
    policy = load(trained(tmp_path, Nested).path)
    cases = (INSIDE, 2), (INSIDE, 3), (INSIDE, 99), (OUTSIDE, 1), (BROKEN, 1)
    assert [policy.in_range({ODD: x, "shift": shift}) for x, shift in cases] == [True, False, False, False, False]
    with pytest.raises(InputError, match="expected an observation of"):
        policy.in_range(INSIDE)


class Counting:
    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return [self.calls]


class Integrating:
    total = 0.0

    def __call__(self, observation):
        self.total += observation[0] / 10
        return [self.total]


def actions(policy, observations, state=None):
    found = []
    for observation in observations:
        action, state = policy.predict(observation, state)
        found.append(action[..., 0].tolist())
    return found, state


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    torch.manual_seed(0)
    return trained(tmp_path_factory.mktemp("run"), core="lstm", core_size=8, frame_stack=2).path


def test_the_rule_answers_unseen_readings_and_the_networks_memory_skips_those_that_are_not_finite(remembering):
    plain, guarded = load(remembering), load(remembering, fallback=Counting)
    first, second, _, third = actions(plain, [INSIDE, INSIDE + 5, OUTSIDE, INSIDE])[0]
    assert len({first, second, third}) == 3
    given = [BROKEN, INSIDE, np.float32([20, np.inf]), INSIDE + 5, OUTSIDE, [1e300, 0], INSIDE]
    assert actions(guarded, given)[0] == [1, first, 2, second, 3, 4, third]
    assert actions(guarded, [OUTSIDE])[0] == [1]  # a new episode has a new rule
    batch = [np.array(pair) for pair in ((INSIDE, BROKEN), (INSIDE + 5, INSIDE), (OUTSIDE, OUTSIDE))]
    assert actions(guarded, batch)[0] == [[first, 1], [second, first], [1, 2]]
    with pytest.raises(InputError, match="not finite"):
        plain.predict(BROKEN)


def test_a_rule_that_makes_a_nan_of_a_nan_is_an_error_and_remembers_nothing_of_it(remembering):
    policy = load(remembering, fallback=Integrating)
    _, state = actions(policy, [OUTSIDE])
    with pytest.raises(InputError, match=r"the fallback Integrating gave .*nan"):
        policy.predict(BROKEN, state)
    assert actions(policy, [OUTSIDE], state)[0] == [4]


def test_a_tables_policy_hands_over_in_the_tables_own_words(tmp_path):
    rows = [
        f"{step % 9},{('day', 'night')[step % 2]},{('low', 'high')[step % 9 > 4]},1,{step // 20}" for step in range(200)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["observation_level,observation_mode,action,reward,episode", *rows]))
    run = train("bc", dataset=tmp_path / "log.csv", updates=100, hidden=[16], lr=0.01, quiet=True, out=tmp_path / "run")
    policy = load(run.path, fallback=lambda row: "high" if row["observation_mode"] else "low")
    given = {"observation_level": [1, -50, np.nan, 1, np.inf], "observation_mode": ["day", "day", "day", "dusk", "day"]}
    assert policy.in_range(given).tolist() == [True, False, False, False, False]
    assert policy.predict(given)[0].tolist() == ["low", "high", "high", "high", "high"]


@pytest.mark.slow
def test_a_reading_that_is_not_finite_stops_the_call_of_an_export(remembering, tmp_path):
    import onnxruntime

    session = onnxruntime.InferenceSession(Run(remembering).export(tmp_path / "a.onnx"))
    program = torch.export.load(Run(remembering).export(tmp_path / "a.pt2")).module()
    state = program.initial_state
    for broken in (BROKEN, np.float32([1, -np.inf])):
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(None, {"observation": broken[None], "state": state.numpy()})
        with pytest.raises(IndexError):
            program(torch.tensor(broken[None]), state)
