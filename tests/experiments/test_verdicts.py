"""A log's verdict is right, or says that the log cannot tell. benchmarks/verdicts.py counts how often."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.nn.functional import one_hot

from all import Run, build, train
from all.datasets import Dataset
from all.datasets.splitting import standardized
from all.experiments.offline.confidence import interval
from all.experiments.offline.doubly_robust import correction_weights, episode_gains, step_weights
from all.experiments.offline.seen import remember, unseen
from all.experiments.offline.support import Support
from all.experiments.offline.verdict import FEWEST_EPISODES, Estimate

AGREEING = np.zeros(4)  # critics
CANNOT_TELL = "The data cannot tell whether this policy is better or worse than the one that produced it.\n"


def coin_tosses(days, seed=0, length=101):
    """Each day has four constant readings, and one paying action, which has nothing to do with them."""
    random, day = np.random.default_rng(seed), np.arange(days * length) // length
    readings = {f"observation_{index}": random.normal(size=days)[day] for index in range(4)}
    action = random.integers(2, size=len(day))
    reward = (action == random.integers(2, size=days)[day]).astype(float)
    return pd.DataFrame({"episode": day, **readings, "action": action, "reward": reward})


@pytest.mark.parametrize("days", [24, 25])
def test_a_log_of_coin_tosses_gives_no_verdict_and_no_figure(days, command):
    coin_tosses(days).to_csv("log.csv", index=False)
    brief = "--updates 150 --lr 0.01 --estimate-updates 100 --discount-factor 0.5"
    _, output, messages = command(f"train auto --dataset log.csv --out run {brief}")
    assert output.endswith(CANNOT_TELL) and "and has 4" in output
    assert not re.search("estimated value|difference|Estimate at", output + messages)
    said = json.loads(command("estimate run --dataset log.csv --updates 100 --json")[1])
    for row in (said, Run("run").summary["estimate"]):
        assert [row[name] for name in ("verdict", "episodes")] == ["unclear", 4]
        assert [row[name] for name in ("value", "difference", "interval")] == [None] * 3


def test_a_policy_is_not_judged_on_the_days_that_it_memorized(tmp_path):
    """On those days it does gain. So does a run that starts from its weights, and both in a longer log."""
    log, brief = coin_tosses(30, length=20), {"lr": 0.01, "discount_factor": 0.5, "quiet": True}
    first = train("cql", dataset=log[log.episode < 20], updates=200, out=tmp_path / "first", **brief)
    later = train("cql", dataset=log[log.episode >= 27], init=first.path, updates=1, out=tmp_path / "later", **brief)
    memorized = first.estimate(log[log.episode < 20], updates=100, quiet=True)
    assert memorized.interval[0] > 0
    assert (memorized.verdict, memorized.episodes, memorized.as_dict()["value"]) == ("unclear", 0, None)
    assert [run.estimate(log, updates=10, quiet=True).episodes for run in (first, later)] == [10, 7]


def test_a_run_that_lists_no_seen_transitions_is_not_judged_on_the_log_that_it_names(tmp_path):
    coin_tosses(8, length=20).to_csv(log := tmp_path / "log.csv", index=False)
    run = train("bc", dataset=log, updates=1, out=tmp_path / "run", quiet=True)
    (run.path / "seen.safetensors").unlink()
    assert run.estimate(log, updates=10, discount_factor=0.5, quiet=True).episodes == 0


def test_seen_transitions_are_known_in_another_order_and_with_fewer_digits():
    def dataset(table):
        return Dataset.from_arrays(table.iloc[:, 1:5].to_numpy(), table.action, table.reward, episodes=table.episode)

    log = coin_tosses(12)
    seen = remember(dataset(log[log.episode < 8]))
    saved_again = log.sort_values("episode", ascending=False, kind="stable").round(6)
    assert unseen(dataset(saved_again), seen).tolist() == [True] * 400 + [False] * 800


def test_an_idle_stretch_hides_no_other_episode_in_a_part_of_the_log_or_in_a_longer_one():
    def dataset(days):
        values = np.concatenate(days)
        return Dataset.from_arrays(values, np.zeros(len(values), int), values, episodes=np.arange(len(values)) // 20)

    days = list(np.random.default_rng(0).normal(size=(102, 20)))
    days[10:30] = np.zeros((20, 20))
    seen = remember(dataset(days[:100]))
    assert not unseen(dataset(days[30:100:2]), seen).any()
    assert unseen(dataset(days), seen).tolist() == [False] * 19 * 100 + [True] * 19 * 2


def test_what_the_earlier_run_saw_is_neither_held_out_to_judge_nor_lost_in_an_own_loop(tmp_path):
    log, brief = coin_tosses(12, length=10), {"updates": 1, "discount_factor": 0.5, "quiet": True}
    first = train("cql", dataset=log, out=tmp_path / "first", **brief)
    later = train("cql", dataset=log, init=first.path, holdout=0.5, estimate_updates=10, out=tmp_path / "2", **brief)
    assert later.summary["estimate"]["episodes"] == 0
    own = build("cql", Box(-np.inf, np.inf, (4,)), Discrete(2), init=first.path, steps=9).save(tmp_path / "own")
    assert own.estimate(log, updates=10, discount_factor=0.5, quiet=True).episodes == 0


def test_a_small_worlds_episodes_are_not_seen_just_because_they_recur():
    def dataset(seed):
        states, actions, rewards = np.random.default_rng(seed).integers(2, size=(3, 500))
        return Dataset.from_arrays(states, actions, rewards, np.ones(500))

    seen = remember(dataset(0))
    assert not unseen(dataset(0), seen).any()
    assert unseen(dataset(1), seen).mean() > 0.99


def test_episodes_that_all_agree_are_a_sign_test():
    """Five heads in a row have a chance of 1/32, which is over 2.5%, and six of 1/64."""
    assert interval(np.ones(FEWEST_EPISODES - 1), AGREEING)[0] < 0 < interval(np.ones(FEWEST_EPISODES), AGREEING)[0]
    # The one more episode's weight is Beta(1, 20), whose 97.5% point is 1 − 0.025^(1/20).
    assert interval(np.ones(20), AGREEING) == pytest.approx((2 * 0.025 ** (1 / 20) - 1, 1), abs=0.02)


def test_many_episodes_give_the_usual_interval_and_critics_that_disagree_widen_it():
    gains = np.random.default_rng(0).normal(size=10_000)
    assert np.subtract(interval(gains, AGREEING), gains.mean()) == pytest.approx([-0.02, 0.02], rel=0.15)
    # These have a deviation of 1.633, and t is 3.18 at three degrees of freedom.
    assert interval(gains, np.array([0, 2, 2, 4])) == pytest.approx((-5.2, 5.2), rel=0.1)


def test_gains_are_right_even_if_the_critics_know_nothing():
    """The action is the next state, and state 1 pays 1. At γ = 0.5, always taking 1 beats a coin by 0.5.

    Nothing is gained on the step itself, so a one-step importance weight would find 0.
    """
    actions = np.random.default_rng(0).integers(2, size=(400, 21))
    states, ends = actions[:, :-1].ravel(), np.arange(8_000) % 20 == 19
    data = Dataset.from_arrays(states, actions[:, 1:].ravel(), states, None, ends, actions[:, 1:].ravel())
    steps, weights = np.flatnonzero(~data.done), step_weights(data, 0.5)
    deviations = np.eye(2)[data.actions[steps]] - [0, 1]
    corrections = correction_weights(standardized(data.observations), deviations, steps, np.full(8_000, 0.5), weights)
    gains = episode_gains(data, np.zeros((1, 8_000)), data.rewards[None, steps + 1], weights, corrections)
    assert gains.mean(-1).ravel() == pytest.approx([0.5, 0.5], abs=0.03)


def test_gains_go_on_past_a_time_limit():
    """Two steps with an advantage of 1 give 1.5 at γ = 0.5. Going on so gives 2."""
    steps = np.arange(8)
    data = Dataset.from_arrays(steps, steps % 2, steps, timeouts=steps % 2 == 1, next_observations=steps + 1)
    assert step_weights(data, 0.5)[:, :2] == pytest.approx(np.array([[4 / 3, 2 / 3], [1, 1]]))


def support(data, chosen):
    logged, chosen = (one_hot(torch.as_tensor(each).long(), 2).float() for each in (data.actions, chosen))
    return Support(data, standardized(data.observations), chosen, logged)


def test_an_action_is_untried_where_similar_states_never_had_it():
    states = np.linspace(-1, 1, 1_000)
    data = Dataset.from_arrays(states, (states > 0).astype(int), states, np.ones(1_000))
    assert not support(data, data.actions).untried_actions()[1].any()
    # Both actions are in the log, but each on its own side. Only the 50 states round the middle have both nearby.
    assert support(data, 1 - data.actions).untried_actions()[1].mean() == pytest.approx(0.95, abs=0.005)


def test_actions_that_were_all_tried_may_lead_where_the_log_never_went():
    """Wear grows by 1 a step until a service, which comes at random. Never servicing passes the log's most, 25."""
    random, wear, rows = np.random.default_rng(0), 0, []
    for step in range(2_000):
        is_serviced = wear == 25 or random.random() < 0.1
        rows.append((wear, is_serviced))
        wear = 0 if is_serviced or step % 100 == 99 else wear + 1
    wears, services = np.array(rows).T
    wears[700] = 500  # a spike
    data = Dataset.from_arrays(wears.astype(float), services, np.zeros(2_000), episodes=np.arange(2_000) // 100)
    wears = data.observations[:, 0]
    assert support(data, wears > 10).unvisited_states() == 0
    assert support(data, wears < 0).unvisited_states() == pytest.approx(1 - 27.5 / 99, abs=0.1)


@pytest.mark.parametrize(("bounds", "episodes", "unsupported"), [((-1, 90), 50, 0), ((1, 90), 5, 0), ((1, 90), 50, 1)])
def test_only_a_verdict_comes_with_figures(bounds, episodes, unsupported):
    estimate = Estimate(77, 0.9, 44, 40, bounds, episodes, 0.5, unsupported)
    assert not re.search("77|33|90", f"{estimate} {estimate.as_dict()}")
    assert "difference +33, likely between +1 and +90" in str(Estimate(77, 0.9, 44, 40, (1, 90), 6, 0.5, 0))
