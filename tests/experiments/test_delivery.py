"""The one policy that a run hands over, and what is said of it."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from all import Rule, Run, load, train
from all.core import InputError
from all.experiments import Evaluation
from all.experiments.evaluation.choosing import is_at_least, is_clearly_better, is_clearly_cheaper
from all.storage.files import read_tree
from all.studies.analysis import compare
from all.studies.sweeps.job import Job

NAME, ZERO = "tests.experiments.test_delivery", np.zeros(1, "float32")


class Dial(gymnasium.Env):
    """Pays `gain` for each unit of its action, on top of luck, and wears by that action."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-10, 10, (1,))

    def __init__(self, gain=1.0, luck=10.0, length=4):
        self.gain, self.luck, self.length = gain, luck, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return ZERO, {}

    def draw(self):
        return self.np_random.normal()

    def step(self, action):
        self.time += 1
        reward = self.gain * float(action[0]) + self.luck * self.draw()
        return ZERO, reward, False, self.time == self.length, {"wear": float(action[0])}


def scripted(folder, *actions, env=Dial, **settings):
    """A run whose policy takes the next of these actions at each evaluation, since a callback sets it to."""

    def turn_dial(event):
        wanted = actions[min(max(event["step"] - 1, 0) // 40, len(actions) - 1)]
        last = [layer for layer in event.agent.policy.model.modules() if isinstance(layer, torch.nn.Linear)][-1]
        with torch.no_grad():
            last.weight.zero_()
            last.bias.fill_(np.arctanh(wanted / 10))

    options = {"hidden": [4], "replay_start_size": 9_999, "random_start": False, "eval_episodes": 6, "quiet": True}
    options |= {"steps": 40 * len(actions), "eval_every": 40, "on_episode": turn_dial}
    return train("td3", env, out=folder, **options | settings)


def action_of(policy):
    return round(policy.predict(ZERO)[0].item(), 3)


@pytest.mark.parametrize(
    ("actions", "settings", "delivered", "action"),
    [
        ((1, 5, 2), {}, "best", 5),
        ((1, 2, 5), {}, "last", 5),
        ((1, 5, 2), {"env_kwargs": {"gain": 0}}, "last", 2),
        ((1, 5, 2), {"env_kwargs": {"luck": 0}}, "best", 5),
        ((1, 5, 2), {"deliver": "last"}, "last", 2),
        ((1, 2, 5), {"cost": "wear", "cost_limit": 9}, "best", 2),
        ((1, 5, 2), {"cost": "wear", "cost_limit": 9}, "last", 2),
        ((1, 2, 5), {"best_by": "-wear"}, "best", 1),
    ],
)
def test_the_last_is_delivered_unless_an_earlier_is_better_or_keeps_a_limit(
    actions, settings, delivered, action, tmp_path, caplog
):
    run = scripted(tmp_path, *actions, **settings)
    assert (run.summary["delivered"], action_of(load(tmp_path))) == (delivered, action)
    assert run.summary["evaluation"]["step"] == 40 * (actions.index(action) + 1)
    assert "limit" not in caplog.text
    assert action_of(load(tmp_path, last=True)) == actions[-1]


def test_every_command_means_the_delivered_policy(command, tmp_path):
    run = scripted(tmp_path / "run", 1, 2, 5, cost="wear", cost_limit=9)
    for flag, wear in (("", 8), ("--best", 8), ("--last", 20)):
        _, result, messages = command(f"eval run --json {flag}")
        assert json.loads(result)["costs"]["wear"] == pytest.approx(wear)
        assert ("over its limit: wear is 20, not 9 or less. --best takes" in messages) == (flag == "--last")
    assert command("eval run --best --last")[0] == 2
    assert torch.export.load(run.export("a.pt2")).module()(torch.zeros(1, 1)).item() == pytest.approx(2)
    assert run.collect(2, "a-v0", quiet=True).actions[0].item() == pytest.approx(2)
    assert run.collect(2, "b-v0", quiet=True, last=True).actions[0].item() == pytest.approx(5)
    assert "best policy, which the run delivers" in run.report("a.html", episodes=2).read_text()
    assert Rule(lambda _: [2], Dial).evaluate(3, baseline=run).difference == pytest.approx(0, abs=1e-4)
    heir = train("td3", Dial, init=run.path, steps=1, eval_episodes=0, quiet=True, out="heir")
    assert action_of(load(heir.path)) == 2
    assert compare(run.path, "wear").agents["td3"]["iqm"] == pytest.approx(8)
    reported = run.summary["evaluation"]["mean"]
    assert compare(run.path).agents["td3"]["iqm"] == Job(run.path, "", "", "td3", None, None, {}).score == reported
    assert "That is the policy of step 80" in command("resume run")[1]


def test_if_no_policy_keeps_the_limit_each_command_says_so(command, tmp_path, caplog):
    scripted(tmp_path / "run", 3, 4, 5, cost="wear", cost_limit=9)
    said = "over its limit: wear is 12, not 9 or less. No policy of this run is known to keep it."
    assert said in caplog.text
    caplog.clear()
    load("run")
    assert said in caplog.text
    for line in ("eval run", "export run --out a.pt2", "report run --out a.html", "collect run --steps 2 --out a-v0"):
        assert said in command(line)[2]
    assert said in Path("a.html").read_text()


def test_a_limit_that_was_kept_by_luck_is_not_trusted(tmp_path):
    class Lucky(Dial):
        """Wears only half as much until training is over."""

        def step(self, action):
            *row, info = super().step(action)
            return *row, {"wear": info["wear"] * (1 if len(evaluations) == 2 else 0.5)}

    evaluations = []
    run = scripted(tmp_path, 4, 1, env=Lucky, cost="wear", cost_limit=9, on_evaluation=evaluations.append)
    assert [row["wear"] for row in evaluations] == pytest.approx([8, 2])
    assert (run.summary["delivered"], run.summary["evaluation"]["wear"]) == ("last", pytest.approx(4))


def test_a_stopped_run_delivers_too_and_resumes_to_the_same(tmp_path):
    whole = scripted(tmp_path / "whole", 5, 1, 2)
    part = scripted(tmp_path / "part", 5, 1, 2, on_evaluation=lambda event: event["step"] < 80)
    assert (part.summary["finished"], action_of(load(part.path))) == (False, 5)
    scripted(tmp_path / "part", 5, 1, 2, resume=True)
    assert part.summary | {"seconds": 0} == whole.summary | {"seconds": 0}


def test_a_run_that_ends_where_an_evaluation_was_skipped_is_scored(tmp_path):
    settings = {"steps": 9_000, "n_envs": 8, "checkpoint_every": 5_000, "on_checkpoint": lambda _: False, "quiet": True}
    run = train("a2c", lambda: Dial(length=510), out=tmp_path, n_steps=200, hidden=[4], compile="off", **settings)
    assert (run.evaluations, step := run.summary["steps"]) == ([], pytest.approx(5_000, abs=8))
    assert run.resume(step, quiet=True).summary["evaluation"]["step"] == step


def test_a_run_stored_earlier_delivers_its_last_policy(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "v2-sac", tmp_path / "run")
    expected = json.loads((folder / "expected.json").read_text())
    assert load(folder).predict(expected["observations"])[0] == pytest.approx(np.array(expected["actions"]), abs=1e-5)
    monkeypatch.setattr("all.experiments.training.selection.is_at_least", lambda *_: False)
    monkeypatch.setattr("all.experiments.training.selection.is_clearly_better", lambda *_: True)
    summary = Run(folder).resume(quiet=True).summary
    assert (summary["delivered"], summary["alternative"]["step"] < summary["steps"]) == ("last", True)


class OwnGenerator(Dial):
    """As many simulators are written: the seed of `reset` does nothing."""

    def __init__(self, **options):
        super().__init__(**options)
        self.random = np.random.default_rng(0)

    def draw(self):
        return self.random.normal()


class HalfSeeded(OwnGenerator):
    def draw(self):
        return self.random.normal() + 0.01 * self.np_random.normal()


class OnlyAtTheEnd(OwnGenerator):
    def draw(self):
        return self.random.normal() if self.time == self.length else 0.0


class GlobalGenerator(Dial):
    def draw(self):
        return np.random.normal()


class Rewinding(Dial):
    """Plays the days of a recording in turn, and any seed takes it back to the first."""

    def reset(self, *, seed=None, options=None):
        self.day = 0 if seed is not None else self.day + 1
        return super().reset(seed=self.day)


SIMULATORS = [Dial, OwnGenerator, HalfSeeded, OnlyAtTheEnd, GlobalGenerator, Rewinding]


@pytest.mark.parametrize("env", SIMULATORS)
def test_choosing_plays_the_same_episodes_and_the_report_fresh_ones(env, tmp_path):
    rows = []
    run = scripted(tmp_path, 1, 5, 2, env=env, env_kwargs={"gain": 0}, on_evaluation=rows.append)
    chosen_on, reported = rows[0]["returns"], run.summary["evaluation"]["returns"]
    assert [row["returns"] for row in rows] == [chosen_on] * 3
    assert (np.std(chosen_on) > 3, np.std(reported) > 3, run.summary["delivered"]) == (True, True, "last")
    assert not set(chosen_on) & set(reported)


@pytest.mark.parametrize("env", SIMULATORS)
def test_no_verdict_rests_on_copies_of_one_episode(env, tmp_path):
    scores = Rule(lambda _: [1], env).evaluate(10, baseline=lambda _: [1])
    assert (scores.interval, len(set(scores.returns)), scores.std > 3) == ((0, 0), 10, True)
    assert "not clearly different" in scores.verdict
    run = scripted(tmp_path, 1, env=env, eval_episodes=0)
    scores = run.evaluate(20, baseline=run)
    assert (scores.interval, len(set(scores.returns)), scores.std > 3) == ((0, 0), 20, True)


def test_nor_does_a_collected_log_hold_copies(tmp_path, monkeypatch):
    monkeypatch.setattr("all.experiments.offline.collecting.STEPS_PER_ENVIRONMENT", 50)
    data = scripted(tmp_path / "run", 1, env=OwnGenerator, eval_episodes=0).collect(200, tmp_path / "a-v0", quiet=True)
    assert len(set(data.rewards.tolist()) - {0}) == 200


def test_nor_where_the_copies_came_as_a_batch():
    batch = gymnasium.vector.SyncVectorEnv([OwnGenerator] * 4)
    assert len(set(Rule(lambda _: [1], batch).evaluate(6).returns)) == 6


def test_a_deterministic_simulator_gives_a_difference_and_no_interval():
    scores = Rule(lambda _: [2], Dial, env_kwargs={"luck": 0}).evaluate(baseline=lambda _: [1])
    assert (scores.difference, scores.interval) == (4, None)
    assert scores.verdict == "difference 4.00; copies of one episode give no interval"


def test_an_earlier_policy_must_be_clearly_better_on_the_episodes_that_both_played():
    def scores(*returns):
        return Evaluation(list(returns), [1] * len(returns))

    last = scores(0, 10, 20, 30)
    assert not is_clearly_better(scores(9, 5, 28, 30), last, None, [])
    assert is_clearly_better(scores(1, 11, 22, 31), last, None, [])
    assert is_at_least(scores(1, 11), last, None)
    assert not is_at_least(scores(0, 9, 20, 30, 999), last, None)
    # One episode has no spread of its own, so training's stands in: 2 × √(2 × 2/3) = 2.31.
    assert [is_clearly_better(scores(x), scores(0), None, [1, 2, 3]) for x in (2.2, 2.4)] == [False, True]


def test_sampling_must_keep_a_limit_by_more_than_luck():
    def costing(*wear):
        return Evaluation([0] * 4, [1] * 4, measures={"wear": list(wear)}, limits={"wear": 240})

    assert not is_clearly_cheaper(costing(220, 260, 230, 245), costing(241, 241, 241, 241))
    assert is_clearly_cheaper(costing(220, 260, 230, 245), costing(300, 300, 300, 300))


def steady(observation):
    return [3]


def test_the_last_lines_place_the_run_beside_random_play_and_its_teacher(command, tmp_path, monkeypatch):
    good = scripted(tmp_path / "good", 9, eval_episodes=40)
    # Random actions average 0, with a deviation of 11.5 an episode. Luck is the same for both.
    assert good.summary["evaluation"]["mean"] - good.summary["random"] == pytest.approx(36, abs=5)
    assert command("resume good")[1].splitlines()[1:] == good.summary["standing"]
    assert [line[:23] for line in good.summary["standing"]] == ["Better than random play"]
    scripted(tmp_path / "bad", -9)
    assert "Worse than random play" in (lines := command("resume bad")[1])
    assert "Try more --steps" in lines
    taught = scripted(tmp_path / "taught", 2, teacher=steady, schedule_steps=10**6)
    assert taught.summary["teacher"] - taught.summary["evaluation"]["mean"] == pytest.approx(4, abs=1e-3)
    assert "Worse than its teacher" in command("resume taught")[1]


def test_random_play_that_breaks_the_limit_is_no_better(tmp_path):
    run = scripted(tmp_path, -9, cost="wear", cost_limit=-30)
    assert ["but breaks a limit: wear" in line for line in run.summary["standing"]] == [True]


def test_a_simulator_that_random_play_breaks_loses_only_that_score(tmp_path, caplog):
    class Brittle(Dial):
        def step(self, action):
            assert action[0] > 0 or not evaluations, "the shaft broke"
            return super().step(action)

    evaluations = []
    summary = scripted(tmp_path, 9, env=Brittle, on_evaluation=evaluations.append).summary
    assert (summary["finished"], summary["random"], "the shaft broke" in caplog.text) == (True, None, True)


def test_judging_changes_no_bit_of_training(tmp_path):
    def weights(name, **settings):
        options = {"steps": 200, "schedule_steps": 300, "n_envs": 2, "n_steps": 10, "hidden": [4], "quiet": True}
        options |= {"epochs": 1, "minibatches": 2}
        run = train("ppo", GlobalGenerator, out=tmp_path / name, replay_actions="off", **options, **settings)
        files = [read_tree(run.path / "policy.safetensors")]
        files.append(read_tree(run.resume(300, quiet=True).path / "policy.safetensors"))
        return [{key: value.tolist() for key, value in each.items()} for each in files]

    assert weights("judged", eval_every=40, eval_episodes=3, deliver="best") == weights("not", eval_episodes=0)


@pytest.mark.parametrize("length", [10, 100, 400])
def test_judging_takes_a_small_share_of_a_slow_simulator(length, tmp_path):
    calls = []

    class Counted(Dial):
        def step(self, action):
            calls.append(None)
            return super().step(action)

    settings = {"n_envs": 16, "epochs": 1, "hidden": [4], "quiet": True, "compile": "off"}
    run = train("ppo", lambda: Counted(length=length), out=tmp_path, steps=15_000, **settings)
    assert run.summary["random"] is not None
    assert len(calls) <= 1.25 * 15_000


class Sparse(Dial):
    """Mentions `fine` only as an episode ends, and `crash` only in its step number `crash_at`."""

    def __init__(self, crash_at=30, **options):
        super().__init__(**options)
        self.crash_at, self.steps = crash_at, 0

    def step(self, action):
        *row, info = super().step(action)
        self.steps += 1
        info |= {"parts": {"belt": 1, "name": "x"}} | ({"fine": 2.0} if row[3] else {})
        return *row, info | ({"crash": 1.0} if self.steps == self.crash_at else {})


@pytest.mark.parametrize(
    ("flags", "key", "step"),
    [
        ("--cost waer --cost-limit 9", "--cost waer", 4),
        ("--cost damage --cost-limit 9", "--cost damage", 100),
        ("--log-info parts.name", "--log-info parts.name", 100),
        ("--best-by=-Fine", "--best-by Fine", 4),
        ("--best-by success", "--best-by success", 100),
    ],
)
def test_a_key_that_never_comes_stops_the_run_early_and_loses_nothing(flags, key, step, command):
    options = """--steps 300 --replay-start-size 999 --eval-episodes 2 --env-kwargs '{"crash_at": 0}' --out run"""
    status, _, messages = command(f"train td3 {NAME}:Sparse {flags} {options}")
    assert (status, f"{key}: " in messages, "only under fine, parts.belt, wear" in messages) == (2, True, True)
    assert Run("run").summary["steps"] == step
    status, result, messages = command("resume run")
    assert (status, "finished after 300" in result, f"{key}: " in messages) == (0, True, True)
    if "cost" in flags:
        for text in (result, command("eval run")[1]):
            assert "its limit of 9 is UNCHECKED (it has fine, parts.belt, wear)" in text
            assert "within" not in text
        _, result, messages = command("eval run --json")
        assert ("costs" in json.loads(result), "has an unchecked limit" in messages) == (False, True)


def test_a_cost_may_be_rare_or_come_only_at_the_end(tmp_path, caplog):
    costs = {"cost": ["fine", "crash"], "cost_limit": [3, 0.5], "eval_episodes": 2}
    run = scripted(tmp_path, 1, 1, 1, env=Sparse, **costs)
    assert run.summary["evaluation"]["costs"] == run.evaluate(2).costs == {"fine": 2, "crash": 0}
    assert not caplog.records
    assert run.evaluate(2, env=Dial).missing == ["fine", "crash"]


def test_a_cost_that_has_gone_since_training_is_unchecked(tmp_path, monkeypatch):
    run, step = scripted(tmp_path, 1, cost="wear", cost_limit=9), Dial.step
    monkeypatch.setattr(Dial, "step", lambda *both: (*step(*both)[:4], {"abrasion": 1}))
    assert "wear never came in info, so its limit of 9 is UNCHECKED (it has abrasion)" in str(run.evaluate(2))


def test_a_measure_may_come_only_where_the_run_is_evaluated(tmp_path):
    run = scripted(tmp_path, 1, 1, 1, 1, eval_every=80, eval_env=f"{NAME}:Sparse", best_by="fine")
    assert run.summary["evaluation"]["fine"] == 2


def test_a_damaged_summary_is_not_taken_for_the_last_policy(tmp_path):
    scripted(tmp_path, 5, 1)
    (tmp_path / "summary.json").write_text("{")
    with pytest.raises(InputError, match="choose --last or --best"):
        load(tmp_path)
    assert action_of(load(tmp_path, best=True)) == 5


@pytest.mark.parametrize(("costs", "doubted"), [([2.0, 18, 19], True), ([19.0], True), ([12.0, 13, 14], False)])
def test_a_limit_is_called_kept_without_doubt_only_where_the_episodes_show_it(costs, doubted):
    scores = Evaluation([0.0] * len(costs), [1] * len(costs), measures={"lost": costs}, limits={"lost": 20.0})
    assert str(scores).endswith("in doubt" if doubted else "within its limit of 20")
