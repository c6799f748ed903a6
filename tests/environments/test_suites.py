"""Batched simulators as their makers ship them. EnvPool and ManiSkill are tested where they are installed."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from all import Run, train
from all.core import InputError
from all.environments.adapter import GymVectorEnvironment
from all.environments.settings import EnvironmentSettings
from all.environments.source import Source
from tests.experiments.runs import start
from tests.experiments.test_resume import assert_resumes_exactly

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")
AS_A_BATCH = {"max_episode_steps": None, "eval_every": 999, "compile": "off"}


class Unnamed(VectorEnv):
    """Shows each copy's time and the sum of its actions. Copy i's episodes last 3 + i steps."""

    num_envs, single_observation_space, single_action_space = 2, Box(-99, 99, (2,)), Box(-1, 1, (1,))

    def __init__(self, mode, finals=False, pays=1.0, terminates=False, listens=True):
        self.mode, self.finals, self.pays, self.terminates, self.listens = mode, finals, pays, terminates, listens
        self.state, self.ended = np.zeros((2, 2), np.float32), np.zeros(2, bool)

    def reset(self, *, seed=None, options=None):
        rows = options["reset_mask"] if options else slice(None)
        self.state[rows] = self.ended[rows] = 0
        return self.state.copy(), {}

    def step(self, actions):
        self.state += np.c_[np.ones(2), actions * self.listens]
        rewards = np.full(2, self.pays)
        if self.mode == "NextStep":
            self.state[self.ended] = rewards[self.ended] = 0
        self.ended = self.state[:, 0] >= [3, 4]
        info = {"final_obs": self.state.copy()} if self.finals and self.ended.any() else {}
        if self.mode == "SameStep":
            self.state[self.ended] = 0
        return self.state.copy(), rewards, self.ended & self.terminates, self.ended & (not self.terminates), info


def first_rows(env, calls=9):
    environment = GymVectorEnvironment(env)
    states = [environment.reset(0), *(environment.step(torch.ones(env.num_envs, 1)) for _ in range(calls))]
    return [(state.observation[0, 0].item(), state.reward[0].item(), bool(state.done[0])) for state in states]


@pytest.mark.parametrize("pays", [0.0, 1.0])
@pytest.mark.parametrize(
    ("mode", "finals", "terminates"),
    [(mode, False, False) for mode in ("NextStep", "SameStep", "Disabled")]
    + [("NextStep", False, True), ("SameStep", True, True), ("Disabled", False, True)],
)
def test_a_mode_that_is_not_named_is_found_out(mode, finals, terminates, pays, monkeypatch):
    monkeypatch.setitem(VectorEnv.metadata, "autoreset_mode", AutoresetMode.NEXT_STEP)  # as another may have left it
    last = 2 if mode == "SameStep" and not finals else 3
    episode = [(0, 0, False), (1, pays, False), (2, pays, False), (last, pays, True)]
    assert first_rows(Unnamed(mode, finals, pays, terminates), 7) == episode * 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("choices", [2, 3, 4, 5])
def test_also_where_two_draws_may_give_the_same_action(mode, choices):
    env = Unnamed(mode, pays=0.0)
    env.single_action_space = Discrete(choices)
    environment = GymVectorEnvironment(env)
    environment.reset(0)
    times = [environment.step(torch.ones(2, dtype=torch.long)).observation[0, 0].item() for _ in range(5)]
    assert times == [1, 2, 3 if mode == "NextStep" else 2, 0, 1]


@pytest.mark.parametrize("terms", [{"mode": "SameStep", "terminates": True}, {"mode": "NextStep", "listens": False}])
def test_one_that_play_does_not_show_is_refused_until_it_is_named(terms, monkeypatch):
    monkeypatch.setattr("all.environments.autoreset.MOST_STEPS", 50)
    monkeypatch.delitem(VectorEnv.metadata, "autoreset_mode", raising=False)  # another may have left it
    with pytest.raises(InputError, match="Give it the attribute autoreset_mode"):
        first_rows(env := Unnamed(**terms))
    env.autoreset_mode = terms["mode"]
    assert [done for _, _, done in first_rows(env, 7)] == [False, False, False, True] * 2


def test_gymnasiums_own_batch_is_evaluated_under_a_limit(tmp_path):
    settings = {"steps": 64, "n_steps": 8, "eval_max_steps": 12, "eval_episodes": 12, "compile": "off", "quiet": True}
    evaluation = train("ppo", gymnasium.make_vec("CartPole-v1", 4), out=tmp_path, **settings).summary["evaluation"]
    assert evaluation["returns"] == evaluation["lengths"] and len(evaluation["returns"]) == 12
    assert 8 <= min(evaluation["lengths"]) < max(evaluation["lengths"]) == 12


def test_its_copies_that_are_cut_short_wait_for_the_others():
    environment, pushes = GymVectorEnvironment(gymnasium.make_vec("CartPole-v1", 2)), torch.ones(2, dtype=torch.long)
    environment.reset(0), environment.step(pushes), environment.end_episodes([True, False])
    done = [environment.step(pushes).done.tolist() for _ in range(12)]
    ends = done.index([True, True])
    assert done[: ends + 2] == [[True, False]] * ends + [[True, True], [False, False]] and ends > 4


class Reach(gymnasium.Env):
    """By ManiSkill's rules: the nearer the goal, the more a step pays, and reaching it terminates. So does a fall."""

    single_observation_space, single_action_space = Box(-9, 9, (1,)), Box(-1, 1, (1,))
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012  wrong, as its vector wrapper leaves it

    def __init__(self, num_envs=1, wage=0.0):
        self.num_envs, self.wage, self.places, self.times = num_envs, wage, *torch.zeros(2, num_envs)

    def reset(self, *, seed=None, options=None):
        rows = options["env_idx"] if options else slice(None)
        self.places[rows] = self.times[rows] = 0
        return self.places[:, None], {"success": self.places >= 1, "fail": self.places <= -1}

    def step(self, actions):
        self.places += 0.25 * torch.as_tensor(actions).reshape(-1).clamp(-1, 1)
        self.times += 1
        success, fail = self.places >= 1, self.places <= -1
        rewards = self.wage + torch.where(success, 1.0, 0.1 + 0.5 * self.places.clamp(0, 1))
        return self.places[:, None], rewards, success | fail, self.times >= 20, {"success": success, "fail": fail}


class ResettingReach(Reach):
    auto_reset = True

    def step(self, actions):
        observations, rewards, terminated, truncated, info = super().step(actions)
        if (ended := terminated | truncated).any():
            finals = {"final_observation": observations.clone(), "final_info": info, "_final_info": ended}
            info = self.reset(options={"env_idx": ended})[1] | finals
        return observations, rewards, terminated, truncated, info


class One(gymnasium.Wrapper):
    """As `CPUGymWrapper`."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space, self.action_space = Reach.single_observation_space, Reach.single_action_space

    def reset(self, **options):
        return self.env.reset()[0][0].numpy().copy(), {"success": False}

    def step(self, action):
        observations, *results, info = self.env.step(action)
        return observations[0].numpy().copy(), *(each.item() for each in results), {"success": info["success"].item()}


FORMS = {
    "raw": partial(Reach, 2),
    "resetting": partial(ResettingReach, 2),
    "one": lambda wage: One(Reach(wage=wage)),
    "sync": lambda wage: SyncVectorEnv([lambda: One(Reach(wage=wage))]),
    "async": lambda wage: AsyncVectorEnv([lambda: One(Reach(wage=wage))]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("push", "wage", "mask"), [(1, 0, 1), (-1, 0, 0), (1, -2, 0)], ids=["won", "fell", "unpaid"])
def test_only_a_success_that_pays_is_bootstrapped_through(form, push, wage, mask):
    with closing(FORMS[form](wage=wage)) as env:
        environment = Source(env).build(EnvironmentSettings())
        environment.reset(0)
        states = [environment.step(torch.full((environment.num_envs, 1), float(push)))[0] for _ in range(4)]
    assert [bool(state.done) for state in states] == [False, False, False, True]
    assert (float(states[-1].mask), states[-1].observation.item()) == (mask, push)


def test_ppo_reaches_the_goal_and_is_judged_by_that(tmp_path):
    run = train("ppo", ResettingReach(64), steps=10_000, out=tmp_path / "run", quiet=True, compile="off")
    assert set(run.evaluate(8).measures["success"]) == {1}
    assert run.config["settings"]["best_by"] == "success"
    chosen = start(tmp_path / "chosen", "ppo", ResettingReach(2), discount_factor=0.5, best_by="return", **AS_A_BATCH)
    assert [chosen.config["settings"][name] for name in ("discount_factor", "best_by")] == [0.5, "return"]


@pytest.fixture
def pool():
    return partial(pytest.importorskip("envpool").make_gymnasium, "CartPole-v1", num_envs=2, num_threads=1)


@pytest.mark.parametrize("wrap", [lambda env: env, RecordEpisodeStatistics])
def test_a_pool_follows_its_seed_and_resets_single_copies(pool, wrap):
    environment, pushes = GymVectorEnvironment(wrap(pool())), torch.ones(2, dtype=torch.long)
    first, other, again = (environment.reset(seed).observation for seed in (1, 2, 1))
    assert torch.equal(first, again) and not torch.equal(first, other) and not torch.equal(*first)
    undisturbed = [environment.step(pushes).observation for _ in range(3)][-1]
    environment.reset(1), environment.step(pushes), environment.step(pushes), environment.end_episodes([False, True])
    state = environment.step(pushes)
    assert torch.equal(state.observation[0], undisturbed[0]) and state.observation[1].abs().max() <= 0.05
    assert state["elapsed_step"] == [3, 0]


def test_a_pool_trains_evaluates_under_a_limit_and_resumes(pool, tmp_path):
    run = start(tmp_path / "run", "ppo", pool(), eval_max_steps=9, eval_episodes=5, **AS_A_BATCH)
    assert max(run.summary["evaluation"]["lengths"]) == 9
    assert_resumes_exactly(tmp_path, "ppo", f"{__file__}:cart_pool", **AS_A_BATCH)
    with pytest.raises(InputError, match="leave out batch_size"):
        GymVectorEnvironment(pool(batch_size=1))


def cart_pool():
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=2, num_threads=1)


def push_cube():
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    return ManiSkillVectorEnv("PushCube-v1", render_backend="none", max_episode_steps=17)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["vector", "id", "single"])
def test_maniskills_task_trains_evaluates_and_resumes(form, tmp_path):
    pytest.importorskip("mani_skill")
    env, settings = "mani_skill:PushCube-v1", {"env_kwargs": {"render_backend": "none"}, "max_episode_steps": 17}
    if form == "vector":
        env, settings = f"{__file__}:push_cube", {}
    if form == "single":
        settings["wrapper"] = "mani_skill.utils.wrappers.gymnasium:CPUGymWrapper"
    assert_resumes_exactly(tmp_path, "ppo", env, **AS_A_BATCH | settings, n_envs=2 if form == "single" else 1)
    run = Run(tmp_path / "whole")
    assert {row["length"] for row in run.episodes} == set(run.evaluate(2).lengths) == {17}
