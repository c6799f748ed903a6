"""Rules with memory: in every form they must act as in a user's own loop."""

import collections
import json
import threading
from functools import partial
from types import ModuleType

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

from all import Rule, Run, StateArray, load
from all.core import InputError
from all.core.offsets import Offsets
from all.datasets import read_dataset
from all.policies.rule import RulePolicy
from all.policies.snapshot import is_users_module
from all.presets.run_builder import RunBuilder
from all.storage.files import read_tree, write_tree
from tests.experiments.runs import outcome, start, stop
from tests.tasks import Counting

NAME, LENGTH = "tests.experiments.test_rules", 6


class Tank(gymnasium.Env):
    """Shows its error and the time. A leak, which the seed decides, calls for an integral."""

    observation_space, action_space = Box(-99, 99, (2,)), Box(-99, 99, (1,))

    def __init__(self, leak=None):
        self.fixed_leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.time, self.leak = 1.0, 0, self.fixed_leak or self.np_random.uniform(0.5, 1.5)
        return np.float32([self.error, 0]), {}

    def step(self, action):
        self.error, self.time = self.error + self.leak - float(action[0]), self.time + 1
        return np.float32([self.error, self.time]), -abs(self.error), False, self.time == LENGTH, {"flow": action[0]}


class WithoutReset:
    def __init__(self):
        self.integral = 0.0

    def __call__(self, observation):
        self.integral += observation[0]
        return [0.5 * observation[0] + 0.25 * self.integral]


class PI(WithoutReset):
    def __init__(self):
        self.integral, self.lock = 50.0, threading.Lock()

    def reset(self):
        self.integral = 0.0

    def control(self, observation):
        return self(observation)


class InPlace(WithoutReset):
    def __init__(self, zeros):
        self.integral, self.recent = zeros, collections.deque(maxlen=1)

    def __call__(self, observation):
        self.recent.append(float(observation[0]))
        self.integral += self.recent[0]
        return [0.5 * observation[0] + 0.25 * self.integral.item()]


class Predicts:
    def __init__(self):
        self.inner = WithoutReset()

    def predict(self, observation):
        return self.inner(observation)


class LikeStableBaselines:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        integral = observation[0] + (state or 0)
        return np.array([0.5 * observation[0] + 0.25 * integral + (0 if deterministic else 9)]), integral


INTEGRAL = 0.0


def integrate(observation):
    global INTEGRAL
    INTEGRAL = observation[0] + (INTEGRAL if observation[1] else 0)


def with_global(observation):
    integrate(observation)
    return [0.5 * observation[0] + 0.25 * INTEGRAL]


def with_closure():
    errors = []

    def rule(observation, gain=0.5):
        errors.append(observation[0])
        return [gain * observation[0] + 0.25 * sum(errors)]

    rule.reset = errors.clear
    return rule


def with_default(observation, memory={}):  # noqa: B006
    memory["sum"] = observation[0] + (memory["sum"] if observation[1] else 0)
    return [0.5 * observation[0] + 0.25 * memory["sum"]]


pi = PI()
FORMS = {
    "class": PI,
    "object": pi,
    "object without reset": WithoutReset(),
    "array": InPlace(np.zeros(1)),
    "tensor": InPlace(torch.zeros(1)),
    "method": pi.control,
    "predict": Predicts(),
    "class with predict": Predicts,
    "predict with state": LikeStableBaselines(),
    "global": with_global,
    "partial": partial(with_global),
    "closure": with_closure(),
    "default": with_default,
}


def plain_loop(new_rule, env, episodes=1):
    returns = []
    for _ in range(episodes):
        rule, observation, total = new_rule(), env.reset()[0], 0.0
        for _ in range(LENGTH):
            observation, reward, *_ = env.step(rule(observation))
            total += reward
        returns.append(total)
    return returns


@pytest.mark.parametrize("form", FORMS)
def test_every_form_scores_as_in_a_plain_loop(form):
    expected = plain_loop(WithoutReset, Tank(1.0))
    assert Rule(FORMS[form], Tank, env_kwargs={"leak": 1.0}).evaluate(3).returns == pytest.approx(expected * 3)
    scores = Rule(FORMS[form], Tank).evaluate(4, baseline=WithoutReset)
    assert scores.returns == pytest.approx(scores.other.returns)
    assert len(set(scores.returns)) == 4
    assert pi.integral == 50


def test_a_function_that_never_forgets_does_not_here_either():
    ours, theirs = WithoutReset(), WithoutReset()
    scores = Rule(lambda observation: ours(observation), Tank, env_kwargs={"leak": 1.0}).evaluate(3)
    assert scores.returns == pytest.approx(plain_loop(lambda: theirs, Tank(1.0), 3))
    assert len(set(scores.returns)) == 3


@pytest.mark.parametrize("form", FORMS)
def test_a_teacher_keeps_interleaved_episodes_apart_through_cuts_and_saving(form, tmp_path):
    def teacher():
        return RulePolicy(FORMS[form], Tank.observation_space, Tank.action_space, Offsets(Tank.observation_space, None))

    policy, random = teacher(), np.random.default_rng(0)
    references, times = [WithoutReset() for _ in range(3)], np.zeros(3)
    for call in range(40):
        observations, done = np.float32([random.normal(size=3), times]).T, random.random(3) < 0.15
        actions = policy.act(StateArray(torch.tensor(observations), (3,), done=torch.tensor(done)))
        for row in np.flatnonzero(~done):
            assert actions[row].tolist() == pytest.approx(references[row](observations[row]), abs=1e-5)
        if call == 25:
            policy.cut()
            done[:] = True
        references = [WithoutReset() if ended else old for old, ended in zip(references, done, strict=True)]
        times = np.where(done, 0, times + 1)
        if call % 10 == 8:
            write_tree(tmp_path / "state", policy.state_dict())
            (policy := teacher()).load_state_dict(read_tree(tmp_path / "state"))


@pytest.mark.parametrize("teacher", [f"{NAME}:pi", with_global], ids=["object", "global"])
def test_a_run_taught_by_a_rule_with_memory_resumes_exactly(teacher, tmp_path, monkeypatch):
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 5)
    whole = start(tmp_path / "whole", "ppo", Tank, teacher=teacher, n_envs=2)
    start(tmp_path / "part", "ppo", Tank, teacher=teacher, n_envs=2, on_checkpoint=stop)
    assert outcome(Run(tmp_path / "part").resume(quiet=True)) == outcome(whole)


class Busy(Counting):
    steps = 0

    def step(self, action):
        Busy.steps += 1
        return super().step(action)


class Toggling:
    is_on = False

    def __call__(self, observation):
        Toggling.is_on = not Toggling.is_on
        return int(Toggling.is_on)


@pytest.mark.parametrize(("teacher", "n_envs"), [(Toggling, 1), (lambda observation: 0, 8)])
def test_a_teacher_has_one_environment_only_if_it_changes_a_class_itself(teacher, n_envs):
    assert RunBuilder("ppo", settings={"teacher": teacher}).env(Busy).build().environment.n_envs == n_envs


def test_a_rule_that_draws_does_not_repeat_its_draws():
    class Noisy:
        def __init__(self):
            self.random = np.random.default_rng(0)

        def __call__(self, observation):
            return [self.random.normal()]

    assert len(set(Rule(Noisy(), Tank, env_kwargs={"leak": 1.0}).evaluate(5).returns)) == 5


def test_a_pair_from_predict_may_be_the_action_itself():
    class Pair:
        def predict(self, observation):
            return 1, 2

    space = Tuple([Discrete(3), Discrete(3)])
    policy = RulePolicy(Pair, Tank.observation_space, space, Offsets(Tank.observation_space, None))
    assert [each.item() for each in policy.act(StateArray(torch.zeros(1, 2), (1,)))] == [1, 2]


def test_a_loaded_policy_with_memory_is_a_rule(tmp_path):
    run = start(tmp_path, "ppo", Tank, frame_stack=3, eval_episodes=0)
    scores = run.evaluate(3, baseline=load(run.path))
    assert scores.returns == pytest.approx(scores.other.returns, abs=1e-3)


def test_a_rule_takes_the_flags_of_training_in_each_command(command, tmp_path):
    flags = f"""{NAME}:pi --env {NAME}:Tank --env-kwargs '{{"leak": 1}}' --max-episode-steps 2"""
    status, result, _ = command(f"eval {flags} --cost flow --cost-limit 1 --json")
    scores = json.loads(result)
    # Flows of 0.75 and 1.1875 leave errors of 1.25 and 1.0625.
    assert (status, scores["lengths"][0], scores["mean"], scores["costs"]) == (0, 2, -2.3125, {"flow": 1.9375})
    assert command(f"collect {flags} --steps 6 --out log-v0")[0] == 0
    data = read_dataset(tmp_path / "log-v0")
    assert data.actions[~data.done].ravel().tolist() == [0.75, 1.1875] * 3
    shown = command("watch tests.experiments.test_judging:always --env CartPole-v1 --video a.gif --max-episode-steps 3")
    assert "mean return 3.00" in shown[1]
    status, _, error = command(f"eval {flags} --lr 1")
    assert (status, "--lr" in error) == (2, True)


@pytest.mark.parametrize(
    ("rule", "message"),
    [(Tank, "must be a function, a class, or an object"), (3, "not 3"), (partial, "raised TypeError")],
)
def test_what_is_no_rule_is_refused(rule, message):
    with pytest.raises(InputError, match=message):
        Rule(rule, Tank).evaluate(1)


def test_a_package_that_was_installed_outside_site_packages_is_not_the_users(tmp_path):
    def module(folder):
        made = ModuleType("solver")
        made.__path__ = [str(tmp_path / folder / "solver")]
        return made

    (tmp_path / "target" / "solver-1.0.dist-info").mkdir(parents=True)
    assert [is_users_module(module(folder)) for folder in ("target", "project")] == [False, True]
