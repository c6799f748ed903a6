"""Logs, where they meet offsets, costs, durations, goals, bodies and earlier runs."""

from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from all import Rule, build, load, train
from all.bodies import Body
from all.core import InputError
from all.datasets import Dataset, read_dataset
from all.experiments.evaluation.traces import traces
from tests.experiments.runs import start
from tests.item_tasks import Each

T0 = 1_700_000_000
QUIET = {"quiet": True, "compile": "off"}
BRIEF = {"updates": 1, "hidden": [4], **QUIET}


class Clock(gymnasium.Env):
    """Action 1 pays in a minute's second half, and 0 in its first. Action 1 also wears, and takes longer."""

    observation_space, action_space = Box(0, 2e9, (1,), np.float64), Discrete(2)

    def __init__(self, zero=T0, truncates=False):
        self.zero, self.truncates = zero, truncates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.draw(), {"wear": 9.0}

    def draw(self):
        self.second = self.np_random.integers(60)
        return np.array([self.zero + self.second], float)

    def step(self, action):
        reward, self.left = float(action == (self.second >= 30)), self.left - 1
        ends = not (self.left or self.truncates), not self.left and self.truncates
        return self.draw(), reward, *ends, {"wear": float(action), "hours": 1.0 + action}


def right(observation):
    return int(observation[0] >= T0 + 30)


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    seconds = T0 + np.random.default_rng(0).integers(60, size=500)
    log = pd.DataFrame({"episode": np.arange(500) // 5, "time": seconds, "action": (seconds >= T0 + 30) * 1})
    log = log.rename(columns={"time": "observation_0"}).assign(reward=1.0)
    return train("bc", dataset=log, updates=200, lr=0.01, out=tmp_path_factory.mktemp("cloned"), **QUIET), log


def test_a_logs_offsets_reach_the_simulator(cloned, tmp_path):
    run, log = cloned
    assert run.evaluate(20, env=Clock).mean > 4.7
    tuned = train("ppo", Clock, init=run.path, steps=8, eval_episodes=20, out=tmp_path / "tuned", **QUIET)
    assert tuned.summary["evaluation"]["mean"] > 4.5
    assert tuned.evaluate(20, baseline=run).baseline > 4.7
    with pytest.raises(InputError, match="cannot apply to a dataset"):
        train("bc", Clock, init=run.path, dataset=log, updates=1, out=tmp_path / "both", **QUIET)


def test_a_simulators_offsets_reach_the_log_that_is_collected_and_estimated_on(cloned, tmp_path):
    run = train("ppo", Clock, init=cloned[0].path, steps=8, eval_episodes=0, out=tmp_path / "run", **QUIET)
    data = run.collect(600, tmp_path / "data", noise=1, quiet=True)
    assert len(np.unique(data.observations)) == 60
    for log in data, tmp_path / "data":
        estimate = run.estimate(log, updates=200, discount_factor=0.5, quiet=True)
        assert estimate.value == pytest.approx(sum(0.5**step for step in range(5)), abs=0.15)


def test_collecting_leaves_a_rule_without_noise(tmp_path):
    rule = Rule(right, Clock)
    rule.collect(20, tmp_path / "data", noise=1, quiet=True)
    assert rule.evaluate(10).mean == 5


def replayed(tmp_path, *arguments, **settings):
    batches = []
    look = {"on_checkpoint": lambda event: batches.append(event.agent.memory.sample(200))}
    train("dqn", *arguments, n_steps=1, eval_episodes=0, out=tmp_path / "run", **look, **BRIEF, **settings)
    return batches[-1]


@pytest.mark.parametrize("env", [None, partial(Clock, 0)])
@pytest.mark.parametrize("as_table", [False, True])
def test_costs_and_durations_go_from_the_simulator_through_a_log_into_replay(env, as_table, tmp_path):
    keys = {"cost": "wear", "cost_limit": 9}
    timed = type("Timed", (Clock,), {"duration_key": "hours"})
    log = Rule(lambda _: 0, partial(timed, 0), **keys).collect(100, tmp_path / "data", noise=1, quiet=True)
    steps = np.flatnonzero(~log.done)
    table = {"episode": steps // 6, "observation_0": log.observations[steps, 0], "action": log.actions[steps]}
    table |= {"reward": log.rewards[steps + 1], **{key: values[steps + 1] for key, values in log.extras.items()}}
    dataset = pd.DataFrame(table) if as_table else tmp_path / "data"
    batch = replayed(tmp_path, env, dataset=dataset, duration="hours", **keys)
    assert batch.info["wear"].tolist() == batch.actions.tolist() == (batch.info["hours"] - 1).tolist()
    if env:
        train("ppo", env, dataset=dataset, duration="hours", steps=8, out=tmp_path / "ppo", **BRIEF)


def test_a_log_without_a_cost_is_said_to_be_free_of_it(tmp_path, caplog):
    log = Rule(lambda _: 1, partial(Clock, 0)).collect(20, tmp_path / "data", quiet=True)
    replayed(tmp_path, dataset=log, cost="wear", cost_limit=9)
    assert "has no 'wear'" in caplog.text


def test_a_day_ends_in_the_log_too(tmp_path):
    day = partial(Clock, 0, truncates=True)
    log = Rule(lambda _: 1, day).collect(20, tmp_path / "data", quiet=True)
    batch = replayed(tmp_path, day, dataset=log, truncation="ends")
    assert (batch.discount == 0).tolist() == batch.next_states.done.tolist()


def test_a_held_rows_cost_counts_once_and_a_trace_has_every_reward(tmp_path):
    settings = {"cost": "wear", "cost_limit": 9, "body": "all.bodies:RepeatActions", "n_envs": 3}
    run = start(tmp_path, "ppo", lambda: Clock(0), steps=60, **settings)
    assert max(each["wear"] for each in run.episodes) == 5
    [played] = traces([run.player()], 3, 0)
    assert [each.rewards.sum() for each in played] == run.evaluate(3).returns


class Walk(gymnasium.Env):
    observation_space = Dict({key: Box(0, 9, (1,)) for key in ("achieved_goal", "desired_goal", "observation")})
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.seen(), {}

    def seen(self):
        return dict(zip(self.observation_space, np.float32([[self.place], [3], [self.place]]), strict=True))

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(-1)

    def step(self, action):
        self.place += 1
        return self.seen(), -float(self.place != 3), self.place == 3, False, {}


def test_hindsight_sees_the_goal_that_a_logged_episode_ended_on(tmp_path):
    log = Rule(lambda _: 1, Walk).collect(30, tmp_path / "data", quiet=True)
    batch = replayed(tmp_path, Walk, dataset=log, reward_scaler="none")
    reached, wanted = (batch.next_states.observation[key][:, 0] for key in ("achieved_goal", "desired_goal"))
    assert batch.rewards.tolist() == (-1.0 * (reached != wanted)).tolist()
    steps = ~log.done
    starts = {key: values[steps] for key, values in log.observations.items()}
    lacking = Dataset.from_arrays(starts, log.actions[steps], log.rewards[np.roll(steps, 1)], np.arange(30) % 3 == 2)
    with pytest.raises(InputError, match="the goal that an episode ended on"):
        replayed(tmp_path / "lacking", Walk, dataset=lacking)
    with pytest.raises(InputError, match="needs an ENV"):
        replayed(tmp_path / "alone", dataset=log, hindsight=0.5)


def test_an_earlier_runs_words_never_renumber_an_environments_actions(tmp_path):
    log = pd.DataFrame({"episode": np.arange(40) // 5, "observation_0": np.arange(40.0), "reward": 1.0})
    log["action"] = np.where(log.observation_0 >= 30, "high", "low")
    (columns := tmp_path / "columns.toml").write_text('action_choices = ["low", "high"]')
    for name, own in ("sorted", None), ("chosen", columns):
        train("bc", dataset=log, columns=own, out=tmp_path / name, **BRIEF)
    tune = partial(train, "bc", partial(Clock, 0), dataset=log, columns=columns, **BRIEF)
    assert tune(init=tmp_path / "chosen", out=tmp_path / "a").config["schema"]["actions"][0]["labels"] == [
        "low",
        "high",
    ]
    with pytest.raises(InputError, match="the same action_choices"):
        tune(init=tmp_path / "sorted", out=tmp_path / "b")


class Hundredfold(Body):
    def process_state(self, state):
        return state.update("reward", 100 * state.reward)


def test_a_body_is_inherited_and_changes_no_estimates_units(tmp_path):
    log = Rule(lambda _: 1, partial(Clock, 0)).collect(100, tmp_path / "data", noise=1, quiet=True)
    plain, scaled = (train("bc", dataset=log, body=[Hundredfold] * n, out=tmp_path / str(n), **BRIEF) for n in (0, 1))
    values = [run.estimate(log, updates=20, discount_factor=0.5, quiet=True).value for run in (plain, scaled)]
    assert values[0] == pytest.approx(values[1])
    later = train("bc", dataset=log, init=scaled.path, out=tmp_path / "later", **BRIEF)
    assert later.config["settings"]["body"] == scaled.config["settings"]["body"]


@pytest.mark.parametrize("kind", ["amount", "stage"])
def test_a_policy_with_an_action_for_each_item_can_be_estimated(kind, tmp_path):
    run = start(tmp_path / "run", "ppo", partial(Each, kind=kind), encoder="set", steps=16, eval_episodes=0)
    run.collect(60, tmp_path / "data", noise=1, quiet=True)
    estimate = run.estimate(tmp_path / "data", updates=20, discount_factor=0.9, quiet=True)
    assert estimate.logged_return == pytest.approx(read_dataset(tmp_path / "data").returns(0.9).mean())


def test_an_own_loop_says_what_it_has_not_checked_and_restores_only_its_like(tmp_path, caplog):
    agent = partial(build, "dqn", Box(0, 1), Discrete(2), steps=9)
    agent(cost="wear", cost_limit=1).save(tmp_path)
    load(tmp_path)
    assert "limits are unchecked" in caplog.text
    with pytest.raises(InputError, match="activation=relu, not tanh"):
        agent(cost="wear", cost_limit=1, activation="tanh").restore(tmp_path)
