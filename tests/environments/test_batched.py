"""Simulators that step thousands of copies in tensors, by the conventions of Isaac Lab and of ManiSkill."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch

from all import train
from all.core import InputError
from all.drivers.rewards import MANY_ENVIRONMENTS, RewardScaler
from all.environments.adapter import GymVectorEnvironment
from all.environments.settings import EnvironmentSettings
from all.environments.source import Source
from tests.environments.batched import Carts, PartlyResetCarts


def rows(env, calls, push=1.0):
    """Each call's (time, reward, done) in the second copy, whose episodes last 3 steps."""
    environment = GymVectorEnvironment(env)
    states = [environment.reset(0), *(environment.step(torch.full((env.num_envs, 1), push)) for _ in range(calls))]
    return [(state.observation["policy"][1, 1].item(), state.reward[1].item(), bool(state.done[1])) for state in states]


def test_a_simulator_that_resets_single_copies_gives_whole_episodes():
    episode = [(0, 0, False), (1, 1, False), (2, 1, False), (3, 1, True)]
    assert rows(PartlyResetCarts(4, length=2, pays=torch.abs), 7) == episode * 2


@pytest.mark.parametrize(("keeps_final", "last_time"), [(True, 3), (False, 2)])
def test_one_that_cannot_takes_a_neutral_first_step(keeps_final, last_time):
    first = [(0, 0, False), (1, 2, False), (2, 2, False), (last_time, 2, True)]
    later = [(1, 1, False), (2, 2, False), (last_time, 2, True)]
    assert rows(Carts(4, 2, keeps_final, pays=lambda push: 1 + push), 9) == first + later * 2


@pytest.mark.parametrize("kind", [Carts, PartlyResetCarts])
def test_ppo_learns_and_no_python_line_runs_for_each_copy(kind, tmp_path):
    def lines(n):
        """Between the first copy's episodes. Ended episodes are counted one by one, so no other ends."""
        counts, marks = Counter(), []

        def count(frame, event, argument):
            counts[frame.f_code.co_qualname] += 1
            return count if "/all/" in frame.f_code.co_filename else None

        env = kind(n, length=2, spread=np.r_[0, np.full(n - 1, 99)])
        settings = {"n_steps": 4, "epochs": 1, "eval_episodes": 0, "compile": "off", "log_info": ["speed"], "log": []}
        settings |= {"checkpoint_every": 0, "quiet": True, "on_episode": lambda _: marks.append(counts.copy())}
        sys.settrace(count)
        try:
            train("ppo", env, steps=14 * n, out=tmp_path / str(n), **settings)
        finally:
            sys.settrace(None)
        return marks[-1] - marks[0]

    assert not {name: count for name, count in (lines(1_064) - lines(64)).items() if count >= 1_000}
    run = train("ppo", kind(256, length=8), steps=40_000, out=tmp_path / "run", quiet=True, compile="on", epochs=4)
    assert run.summary["evaluation"]["mean"] > -2.5  # standing still costs about 4.5


def test_a_factory_of_a_batch_trains_and_resumes_from_the_command_line(command):
    line = """train ppo tests.environments.batched:Carts --env-kwargs '{"n": 8}' --n-steps 4 --steps 64 --out run"""
    assert command(line)[0] == 0
    assert command("resume run --steps 128")[0] == 0
    assert "mean return" in command("eval run --episodes 2")[1]


@pytest.mark.parametrize("kind", ["adaptive", "return", "standard"])
def test_many_environments_give_the_statistics_of_the_plain_loop(kind, monkeypatch):
    def statistics():
        random, scaler = np.random.default_rng(0), RewardScaler(kind, discount_factor=0.9)
        for _ in range(30):
            rewards, ends = random.normal(3, 2, MANY_ENVIRONMENTS), random.random(MANY_ENVIRONMENTS)
            scaler.observe(rewards.tolist(), (ends < 0.2).tolist(), (ends > 0.1).astype(float).tolist())
            scaler.load_state_dict(scaler.state_dict())
        return scaler.count, scaler.mean, scaler.variance, scaler.low, scaler.high

    quick = statistics()
    monkeypatch.setattr("all.drivers.rewards.MANY_ENVIRONMENTS", 10**9)
    assert quick == pytest.approx(statistics())


@pytest.mark.parametrize("kind", [Carts, PartlyResetCarts])
@pytest.mark.parametrize("convert", [torch.Tensor.long, lambda values: values[:, None]])
def test_flags_may_be_integers_and_results_may_be_columns(kind, convert):
    class Other(kind):
        def step(self, actions):
            observations, *results, info = super().step(actions)
            return observations, *map(convert, results), info

    settings = {"length": 2, "spread": np.array([3, 1, 0, 0]), "pays": torch.abs}
    assert rows(Other(**settings), 9) == rows(kind(**settings), 9)


def test_one_that_ignores_reset_mask_is_found_out_though_it_stands_still_without_a_push():
    class Still(Carts):
        def restart(self, rows):
            self.carts[rows] = 0

        def reset(self, **options):
            return {"policy": super().reset(**options)[0]["policy"][:, [0, 0]]}, {}

        def step(self, actions):
            observations, *rest = super().step(actions)
            return {"policy": observations["policy"][:, [0, 0]]}, *rest

    assert [done for _, _, done in rows(Still(4, 2, keeps_final=False), 6)] == [False, *[False, False, True] * 2]


def test_workers_are_refused_in_plain_words():
    with pytest.raises(InputError, match=r"^Carts is a batched environment, so --env-workers cannot apply"):
        Source(Carts).build(EnvironmentSettings(env_workers=1))


def test_evaluation_truncates_single_copies_of_one_that_cannot_reset_them(tmp_path):
    env = Carts(3, length=2, spread=np.array([0, 1, 99]), pays=torch.ones_like)
    settings = {"n_steps": 4, "eval_max_steps": 5, "eval_episodes": 6, "compile": "off", "log": []}
    evaluation = train("ppo", env, steps=12, out=tmp_path / "run", quiet=True, **settings).summary["evaluation"]
    assert sorted(evaluation["returns"]) == [2, 2, 3, 3, 5, 5]
