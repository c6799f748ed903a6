"""Choosing a policy from a log alone. benchmarks/logs.py plays what `auto` chose."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from all import Run, load, train
from all.datasets import read_dataset
from all.experiments.offline.estimation import Estimator
from all.experiments.offline.holdout import Holdout
from all.experiments.offline.verdict import Estimate
from all.storage.policy_file import copied, policy_of, read_weights
from tests.experiments.runs import stop

BRIEF = {"updates": 30, "eval_every": 10, "estimate_updates": 10, "discount_factor": 0.5, "quiet": True}


def valves(rows=300):
    """The valve should be at 100 when it is cold, and at 0 when it is not. The log's controller draws lots."""
    random = np.random.default_rng(0)
    temp, flow, valve = random.uniform(10, 30, rows), random.uniform(0, 2, rows), random.choice([0, 50, 100], rows)
    columns = {"episode": np.arange(rows) // 6, "observation_temp": temp, "observation_flow": flow, "action": valve}
    return pd.DataFrame({**columns, "reward": valve == np.where(temp < 20, 100, 0)}).astype({"reward": float})


def test_auto_beats_the_log_and_says_so(command):
    valves(3_000).to_csv("log.csv", index=False)
    status, output, messages = command(
        "train auto --dataset log.csv --out run --updates 300 --lr 0.01 --estimate-updates 600 --discount-factor 0.5"
    )
    assert status == 0
    assert "auto picked cql" in messages and "33 to choose the policy, and 67 to judge it" in messages
    assert output.endswith("The policy looks better than the one that produced the data.\n")
    best = Run("run").summary["estimate"]
    assert (best["value"], best["logged_value"]) == pytest.approx((2, 2 / 3), abs=0.3)
    assert load("run", best=True).predict({"temp": [12, 28], "flow": [1, 1]})[0].tolist() == [100, 0]

    valves(3_000).iloc[:, ::-1].to_csv("other.csv", index=False)
    first, second = (command(f"estimate run --dataset {name}.csv --updates 20 --json") for name in ("log", "other"))
    assert json.loads(first[1]) == json.loads(second[1])


def test_best_is_the_surest_gain_that_the_log_supports(tmp_path, monkeypatch):
    said, weights = iter([(1, 1, 0), (9, 1, 0.5), (2, 1, 0), (3, 5, 0)]), []

    def estimate(self, learner, tick, is_fresh=True):
        value, margin, unsupported = next(said, (7, 1, 0))
        weights.append(copied(policy_of(learner)))
        return Estimate(value, 0.5, 0, 0, (value - margin, value + margin), 10, 0, unsupported), np.full(3, value)

    monkeypatch.setattr(Estimator, "estimate", estimate)
    run = train("auto", dataset=valves(), out=tmp_path, **{**BRIEF, "updates": 40})
    assert (run.summary["delivered"], run.summary["estimate"]["step"]) == ("last", 40)  # whose gains are higher
    assert pd.read_csv(tmp_path / "estimates.csv").low.tolist() == [0, 8, 1, -2]
    kept = read_weights(tmp_path / "best.safetensors")
    assert [all(map(torch.equal, kept.values(), [each[name] for name in kept])) for each in weights[:4]] == [0, 0, 1, 0]


def test_it_resumes_exactly_and_without_the_log(tmp_path):
    valves().to_csv(log := tmp_path / "log.csv", index=False)
    train("auto", dataset=log, out=tmp_path / "whole", **BRIEF)
    stopped = train("auto", dataset=log, out=tmp_path / "parts", on_evaluation=stop, **BRIEF)
    assert not stopped.summary["finished"]
    log.unlink()
    stopped.resume(quiet=True)
    for name in ("estimates.csv", "best.safetensors", "policy.safetensors"):
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


@pytest.mark.parametrize(
    ("change", "agent"), [({"action": np.linspace(0, 1, 300)}, "iql"), ({"action_2": np.arange(300) % 2}, "bc")]
)
def test_auto_picks_by_the_kind_of_action(change, agent, tmp_path):
    log = valves().assign(**change).rename(columns={"action": "action_1"})
    run = train("auto", dataset=log, out=tmp_path, **{**BRIEF, "updates": 2})
    assert (run.config["agent"], run.summary["estimate"]["step"]) == (agent, 2)


def test_the_agent_that_auto_picked_goes_on_with_its_settings_and_labels(tmp_path):
    first = train("auto", dataset=valves(), out=tmp_path / "first", **{**BRIEF, "updates": 2})
    later = valves().query("action > 0").assign(episode=0)
    run = train("cql", dataset=later, init=first.path, updates=1, out=tmp_path / "second", quiet=True)
    assert run.config["settings"]["discount_factor"] == 0.5
    assert load(run.path).schema.actions[0].labels == (0, 50, 100)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dqn CartPole-v1 --holdout 0.2", "--holdout needs --dataset"),
        ("bc CartPole-v1 --dataset log.csv --holdout 0.2", "leave one of them out"),
        ("bc --dataset log.csv --estimate-updates 5", "--estimate-updates needs --holdout"),
    ],
)
def test_settings_that_cannot_apply_are_refused(line, words, command):
    valves().to_csv("log.csv", index=False)
    status, _, message = command(f"train {line} --out run")
    assert (status, words in message, Path("run").exists()) == (2, True, False)


@pytest.fixture
def holdout(tmp_path):
    """Of 90 episodes, each known by its flow. Gives the hold-out, the training set and a policy."""
    log = valves(540).assign(observation_flow=lambda table: table.episode)
    policy = load(train("auto", dataset=log, out=tmp_path, **{**BRIEF, "updates": 1}).path)
    holdout = Holdout(policy._preset)
    dataset = read_dataset(log)
    return holdout, holdout.split(dataset, np.ones(dataset.transitions, bool))


def test_training_choosing_and_judging_share_no_episode(holdout, monkeypatch):
    def estimate(self, learner, tick, is_fresh=True):
        used.append(self._dataset)
        return Estimate(0, 0.5, 0, 0, (-1, 1), self._dataset.episodes, 0, 0), np.zeros(self._dataset.episodes)

    holdout, *used = holdout
    monkeypatch.setattr(Estimator, "estimate", estimate)
    for step in (1, 2):
        holdout.estimate(None, step, print)
    assert holdout.conclude(None, 2, print)["episodes"] == 12
    training, first, second, fresh = ({*each.observations[:, 1]} for each in used)
    assert first == second
    assert [len(each) for each in (training, first, fresh, training | first | fresh)] == [72, 6, 12, 90]


@pytest.mark.parametrize(("lead", "is_clear"), [([1, 2, 1, 2, 1, 2], True), ([5, -2, 5, -2, 5, -2], False)])
def test_an_earlier_policy_is_preferred_only_if_it_leads_on_the_same_episodes(lead, is_clear, holdout, monkeypatch):
    """Both lead by 1.5 on average, which is far less than the episodes differ."""

    def estimate(self, gains, tick):
        return Estimate(gains.mean(), 0.5, 0, 0, (gains.mean() - 99, gains.mean() + 99), 6, 0, 0), gains

    holdout, luck = holdout[0], np.array([-90.0, 50, 0, 80, -30, 10])
    monkeypatch.setattr(Estimator, "estimate", estimate)
    holdout.estimate(luck + lead, 1, print)
    assert not holdout.prefers_best
    holdout.estimate(luck, 2, print)
    assert (holdout.best["step"], holdout.prefers_best) == (1, is_clear)


def test_a_checkpoint_with_no_fresh_episodes_resumes_and_gives_no_verdict(tmp_path, monkeypatch):
    """As those of format 2 are. All that they held out had a part in the choice."""
    whole = Holdout.state_dict
    with monkeypatch.context() as patch:
        patch.setattr(Holdout, "state_dict", lambda self: {name: whole(self)[name] for name in ("held", "rows")})
        stopped = train("auto", dataset=valves(), out=tmp_path, on_evaluation=stop, **BRIEF)
    stopped.resume(quiet=True)
    estimate = Run(tmp_path).summary["estimate"]
    assert (estimate["verdict"], estimate["episodes"], estimate["value"]) == ("unclear", 0, None)
