"""Goals, limits, teachers and curiosity, through whole runs."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from all import load, train
from all.approximation import capture
from all.core import InputError
from all.extensions.limits import Limit
from benchmarks.puzzles import BitFlip, Furnace
from tests.agents.forms import logged, small
from tests.agents.test_capture import interpreted
from tests.experiments.runs import outcome, start, stop
from tests.tasks import Counting


def push(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def by_price(observation):
    return 0.3 * observation


HEAT = {"cost": "heat", "cost_limit": 2, "replay_actions": "on"}
CASES = {
    "hindsight": ("dqn", BitFlip, {"env_kwargs": {"bits": 4}, "replay_actions": "on", "n_steps": 2}),
    "ppo limit": ("ppo", Furnace, HEAT),
    "xqc limit": ("xqc", Furnace, HEAT),
    "ppo teacher": ("ppo", "CartPole-v1", {"teacher": push}),
    "lstm teacher": ("ppo", "CartPole-v1", {"teacher": push, "core": "lstm", "core_size": 8, "sequence_length": 4}),
    "sac teacher": ("sac", Furnace, {"teacher": by_price, "replay_actions": "on"}),
    "ppo curiosity": ("ppo", "CartPole-v1", {"curiosity": True}),
    "dqn curiosity": ("dqn", "CartPole-v1", {"curiosity": 0.5}),
}


@pytest.fixture
def quick_cloning(monkeypatch):
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 5)


@pytest.mark.parametrize("case", CASES)
def test_it_resumes_exactly_and_is_the_same_when_captured(case, tmp_path, monkeypatch, quick_cloning, caplog):
    name, env, settings = CASES[case]
    whole = start(tmp_path / "whole", name, env, **settings)
    part = start(tmp_path / "part", name, env, on_checkpoint=stop, **settings)
    assert outcome(part.resume(quiet=True)) == outcome(whole)
    if name != "xqc":  # batch normalization magnifies rounding
        monkeypatch.setattr(capture, "inductor_graph", interpreted)
        captured = start(tmp_path / "captured", name, env, compile="on", **settings)
        assert "eagerly" not in caplog.text
        captured, eager = load(captured.path), load(whole.path)
        for each in (eager.observation_space.sample() for _ in range(3)):
            assert captured.values(each) == pytest.approx(eager.values(each), rel=1e-2, abs=1e-3)


@pytest.mark.slow
def test_workers_change_nothing_in_hindsight(tmp_path):
    name, env, settings = CASES["hindsight"]
    runs = [start(tmp_path / str(workers), name, env, n_envs=2, env_workers=workers, **settings) for workers in (0, 2)]
    assert outcome(runs[0])[:3] == outcome(runs[1])[:3]


def test_hindsight_is_on_by_default_and_flips_the_bits(tmp_path):
    settings = {"env_kwargs": {"bits": 7}, "steps": 2_500, "replay_start_size": 100, "update_frequency": 2}
    run = train("dqn", BitFlip, out=tmp_path, target_update_frequency=100, quiet=True, compile="on", **settings)
    assert run.evaluate(40).success > 0.8


def test_the_multiplier_finds_the_limit_in_any_units():
    def history(unit):
        limit, multipliers = Limit(2 * unit, 400), []
        for episode in range(200):
            limit.observe([99.0], [False], [1.0], 2 * episode + 1)  # a reset's cost is no step's
            limit.observe([unit * 8 / (1 + limit.multiplier)], [True], [0.0], 2 * episode + 2)
            multipliers.append(limit.multiplier)
        return multipliers, limit.scaler(np.array([unit])).item()

    assert history(2.0**-10) == history(2.0**10)
    assert history(1.0)[0][-1] == pytest.approx(8 / (0.98 * 2) - 1, rel=0.02)


def test_best_is_within_the_limit_and_an_excess_is_said(command, tmp_path):
    line = "train ppo benchmarks.puzzles:Furnace --cost heat --eval-episodes 2 --n-steps 20 --n-envs 4 --lr 5e-3"
    status, result, messages = command(f"{line} --cost-limit 0.01 --steps 80 --out over")
    assert (status, "OVER its limit of 0.01" in result, "over its limit" in messages) == (0, True, True)
    run = train(
        "ppo",
        Furnace,
        out=tmp_path / "run",
        steps=1_600,
        eval_every=160,
        eval_episodes=1,
        n_steps=10,
        **HEAT | {"cost_limit": 5.5},
    )
    mean, step = max((row["mean"], row["step"]) for row in run.evaluations if row["heat"] <= 5.5)
    assert mean < max(row["mean"] for row in run.evaluations)
    assert run.summary["evaluation" if run.summary["delivered"] == "best" else "alternative"]["step"] == step


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("ppo", Discrete(3, start=5)),
        ("dqn", Discrete(3, start=5)),
        ("td3", Box(0, 900)),
        ("ppo", Dict(gear=Discrete(3, start=5), power=Box(0, 900))),
        ("sac", Dict(gear=Discrete(3, start=5), power=Box(0, 900))),
    ],
)
def test_a_taught_policy_starts_as_its_teacher(name, space, tmp_path, monkeypatch):
    def rule(observation):
        action = {"gear": 5 + (observation[0] > 1), "power": 200 + 150 * observation}
        return action if isinstance(space, Dict) else action["power" if isinstance(space, Box) else "gear"]

    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 150)
    settings = small(name) | {"hidden": [32], "lr": 1e-2, "update_frequency": 99} if name != "ppo" else {"lr": 1e-2}
    options = {"steps": 1_000, "checkpoint_every": 120, "on_checkpoint": stop, "quiet": True, **settings}
    train(name, lambda: Counting(4, action_space=space), out=tmp_path, teacher=rule, **options)
    for observation in np.float32([[0], [3]]):
        taken = load(tmp_path).predict(observation)[0]
        flat = [
            np.hstack(list(each.values())) if isinstance(each, dict) else each for each in (taken, rule(observation))
        ]
        assert flat[0] == pytest.approx(flat[1], rel=0.1)


def test_demonstrations_start_an_agent_with_rollouts(tmp_path):
    options = {"dataset": logged("CartPole-v1", 600, push), "updates": 200, "lr": 5e-3, "quiet": True, "steps": 40}
    run = train("ppo", "CartPole-v1", out=tmp_path, eval_episodes=2, max_episode_steps=200, **options)
    assert run.summary["evaluation"]["mean"] == 200


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ppo", {"cost": ["a", "b"], "cost_limit": 1}, "2 keys and 1 limits"),
        ("dqn", {"hindsight": 0.5}, "lack achieved_goal"),
        ("ppo", {"teacher": push, "frame_stack": 2}, "--teacher cannot go with"),
        ("ppo", {"teacher": lambda observation: 2}, "gave 2, which is not in Discrete"),
        ("ppo", {"teacher": lambda observation: {}["x"]}, "raised KeyError"),
    ],
)
def test_what_cannot_work_is_refused(name, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(name, "CartPole-v1", out=tmp_path, **settings)
