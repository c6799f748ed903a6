import json
import os
import shlex
import signal
import threading
import time

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import MultiDiscrete

from all import Run, check, load, train
from all.agents import PPO
from all.core import InputError, Interrupted, RunError
from all.experiments.auto import legs, race, study
from all.experiments.auto.lanes import Lane, Scored, ranked, with_branches
from all.experiments.auto.ledger import Ledger
from all.experiments.auto.legs import Candidate, Leg, Result
from all.experiments.auto.opening import entrants
from all.experiments.auto.probe import Findings
from all.experiments.auto.race import Budget, Race
from all.experiments.evaluation import Evaluation
from all.experiments.evaluation.players import RandomPlay
from all.presets.run_builder import RunBuilder
from all.presets.run_settings import RunSettings
from all.storage.folder import RunFolder
from all.studies.analysis import compare
from benchmarks.puzzles import BitFlip
from tests.experiments.runs import stop
from tests.experiments.test_probe import Pipe
from tests.experiments.test_testbed import Days
from tests.extensions.test_days import Day

SMALL = {"quiet": True, "hidden": [8], "compile": "off"}


class Levers(Pipe):
    """Two choices at once, which only `ppo` takes."""

    action_space, taken, share = MultiDiscrete([2, 2]), 0, 0.0  # the tests set that, as a user's program might

    def step(self, action):
        Levers.taken += 1
        return super().step([action.sum() * Levers.share])


def both_levers(observation):
    return [1, 1]


@pytest.fixture(autouse=True, scope="module")
def set_share():
    Levers.share = 0.25


@pytest.fixture
def short_heats(monkeypatch):
    for name, value in {"SHORTEST_ON_POLICY_RUN": 100, "FIRST_ON_POLICY_RUN": 200, "FIELDS": (3, 2)}.items():
        monkeypatch.setattr(race, name, value)


def bits(run):
    return (run.path / "policy.safetensors").read_bytes(), {**run.summary, "seconds": 0, "auto": 0}


@pytest.fixture(scope="module")
def raced(tmp_path_factory, set_share):
    with pytest.MonkeyPatch.context() as patch:
        short_heats.__wrapped__(patch)
        Levers.taken = 0
        run = train("auto", Levers, steps=4_000, out=tmp_path_factory.mktemp("auto"), **SMALL)
    return run, Levers.taken


def test_every_step_counts_against_the_budget(raced):
    run, taken = raced
    assert len(list(run.path.glob("trials/ppo-*"))) > 3
    assert 3_400 < taken <= 4_000
    assert run.summary["steps"] == pytest.approx(taken, rel=0.05)


@pytest.mark.parametrize("rewinds", [True, False])
def test_without_seeds_the_verdict_is_not_on_the_days_that_chose_the_winner(rewinds, tmp_path, short_heats):
    class Recorded(Days):
        def step(self, action):
            Levers.taken += 1
            return super().step(action)

    Levers.taken = 0
    settings = {"env_kwargs": {"rewinds": rewinds}, "clip": 0.2, **SMALL}  # only `ppo` has a clip
    summary = train("auto", Recorded, steps=6_000, out=tmp_path, **settings).summary
    chosen_on = {int(each) for each in Ledger(RunFolder(tmp_path)).winner.result.evaluation.returns}
    days = [int(each) for each in summary["evaluation"]["returns"]]
    assert len(set(days)) > 10
    assert min(days) > max(chosen_on) > 0
    assert summary["random"] == pytest.approx(summary["evaluation"]["mean"], abs=0.1)
    assert Levers.taken == pytest.approx(6_000, rel=0.05)


def test_a_simulator_that_random_play_breaks_loses_only_that_score(tmp_path, caplog, monkeypatch):
    class Brittle(Levers):
        def step(self, action):
            assert not (jolts and jolts.pop()), "the shaft broke"
            return super().step(action)

    jolts, act = [], RandomPlay.act
    monkeypatch.setattr(RandomPlay, "act", lambda *both: jolts.append(True) or act(*both))
    summary = train("auto", Brittle, steps=600, out=tmp_path, **SMALL).summary
    assert (summary["finished"], summary["random"], "the shaft broke" in caplog.text) == (True, None, True)


def test_the_budget_holds_where_random_play_lasts_far_longer_than_the_policy(tmp_path):
    class Quitting(Levers):
        def step(self, action):
            observation, _, _, is_late, info = super().step(action)
            self.streak = (self.time > 1 and self.streak + 1) * bool(action.all())
            return observation, -1.0, self.streak >= 3, is_late, info

    Levers.taken = 0
    run = train("auto", Quitting, steps=6_000, lr=0.02, out=tmp_path, **SMALL)
    assert run.summary["evaluation"]["mean"] > -6
    assert Levers.taken <= 6_000


def test_the_command_that_it_prints_repeats_the_winner(raced, command, tmp_path):
    found, tried, repeat = raced[0].summary["auto"]
    assert "an action matters for about 1 step" in found
    assert "runs of ppo" in tried
    assert command(repeat.removeprefix("To repeat it: all ") + " --out again")[0] == 0
    assert (tmp_path / "again/policy.safetensors").read_bytes() == bits(raced[0])[0]


@pytest.mark.usefixtures("short_heats")
def test_a_polished_winner_is_repeated_by_its_commands_and_by_a_run_that_was_stopped(command, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "FEWEST_GENERATIONS", 1)
    monkeypatch.setattr(race, "SHORTEST_POLISHING", 100)
    settings = SMALL | {"steps": 12_000, "lr": 1e-6, "clip": 0.1, "max_episode_steps": 10}  # gradients get nowhere
    run = train("auto", Pipe, out=tmp_path / "whole", **settings)
    _, tried, repeat = run.summary["auto"]
    assert tried.endswith("more of evolution.")
    first, second = (each.removeprefix("all ") for each in repeat.removeprefix("To repeat it: ").split(" && "))
    assert (command(first)[0], command(f"{second} --out again")[0]) == (0, 0)
    assert (tmp_path / "again/policy.safetensors").read_bytes() == bits(run)[0]
    parts = train("auto", Pipe, out=tmp_path / "parts", on_evaluation=stop, **settings)
    while not parts.summary["finished"]:
        parts = parts.resume(quiet=True, on_evaluation=stop)
    assert bits(parts) == bits(run)


def test_its_folder_is_an_ordinary_runs(raced, tmp_path):
    run = raced[0]
    assert (run.config["name"], run.config["agent"], run.summary["finished"]) == ("auto", "ppo", True)
    assert load(run.path).predict([0.0])[0].tolist() == [1, 1]
    assert run.evaluate(3).mean == run.summary["evaluation"]["mean"] == run.evaluations[-1]["mean"] == 0
    page = run.report(tmp_path / "page.html", episodes=2).read_text()
    assert "an action matters for about 1 step" in page
    assert os.getcwd() not in page
    assert "auto" in str(compare([run.path]))


@pytest.mark.usefixtures("short_heats")
def test_stopped_at_every_leg_or_by_a_signal_it_has_a_policy_and_resumes_to_the_same_bits(raced, tmp_path):
    def interrupt(event):
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted, match=f"all resume {shlex.quote(str(tmp_path))}$"):
        train("auto", Levers, steps=4_000, out=tmp_path, on_checkpoint=interrupt, **SMALL)
    run, stops = Run(tmp_path), 0
    while not run.summary["finished"]:
        assert Levers.action_space.contains(load(tmp_path).predict([0.0])[0])
        run, stops = run.resume(quiet=True, on_evaluation=stop), stops + 1
    assert stops > 2
    assert bits(run) == bits(raced[0])


@pytest.mark.usefixtures("short_heats")
def test_two_processes_give_the_same_bits_as_one(raced, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(study, "usable_cores", lambda: 2)
    Levers.taken = 0
    monkeypatch.setitem(gymnasium.registry, "Levers-v0", gymnasium.envs.registration.EnvSpec("Levers-v0", Levers))
    run = train("auto", lambda: gymnasium.make("Levers-v0").unwrapped, steps=4_000, time="1h", out=tmp_path, **SMALL)
    assert bits(run) == bits(raced[0])
    assert Levers.taken < raced[1] - 500


@pytest.mark.usefixtures("short_heats")
def test_a_simulator_that_cannot_leave_its_process_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(study, "usable_cores", lambda: 2)
    lock = threading.Lock()
    assert train("auto", lambda: lock and Levers(), steps=2_500, out=tmp_path, **SMALL).summary["finished"]


@pytest.mark.slow
def test_when_the_time_ends_a_race_on_two_cores_the_lanes_play_off(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    summary = train("auto", Pipe, time="50s", out=tmp_path, quiet=True).summary
    assert summary["finished"]
    assert summary["evaluation"]["mean"] > -4 > summary["random"]


def test_the_same_call_resumes_another_is_refused_and_more_steps_go_on(tmp_path):
    run = train("auto", Levers, steps=400, out=tmp_path, **SMALL)
    before = bits(run)
    assert bits(train("auto", Levers, steps=400, out=tmp_path, resume=True, **SMALL)) == before
    with pytest.raises(InputError, match="was started with --seed 0, not 1"):
        train("auto", Levers, steps=400, seed=1, out=tmp_path, resume=True, **SMALL)
    with pytest.raises(InputError, match="already has 400"):
        run.resume(steps=300)
    for total in (1_500, 1_900):
        assert total - 300 < run.resume(steps=total, quiet=True).summary["steps"] < 1.1 * total
    assert run.summary["finished"]


def test_more_steps_go_on_from_where_the_time_stopped_a_trial_and_none_are_left_past_the_total():
    field = entrants(RunBuilder.of("auto").env(Levers))
    race_ = Race(field, Findings(), Budget(None, 60))
    leg = Leg("stopped", Candidate("ppo", {"schedule_steps": 16_000}), 1_300, 10**6)
    winner, later = Scored(leg, Result({"returns": [0.0], "lengths": [1]}, 0)), leg._replace(steps=1_500)
    assert 2_200 < race_.carry_on(winner, 1_000, [leg, later]).heat[0].steps <= 2_500
    nothing = race_.carry_on(winner, -500, [leg])
    assert (nothing.heat, nothing.champion) == ([], winner)


def test_a_protocols_steps_are_the_races():
    field = entrants(RunBuilder.of("auto").env("Pong").hyperparameters(protocol="100k"))
    assert Budget.of(field) == (100_000, float("inf"))


def test_a_policy_is_delivered_acting_as_it_was_last_scored(tmp_path, monkeypatch):
    def after_sampling_won(trials, leg, seconds=None):
        (player := trials.player(leg)).agent.acts_by_sampling = True
        legs.write_tree(trials.policy(leg), legs.policy_of(player.agent))
        return score(trials, leg, seconds)

    score = legs.Trials.score
    monkeypatch.setattr(legs.Trials, "score", after_sampling_won)
    monkeypatch.setattr("all.experiments.evaluation.validation.is_clearly_above", lambda *_: False)
    assert not load(train("auto", Levers, steps=400, out=tmp_path, **SMALL).path).sampled


@pytest.mark.parametrize("terminates", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_four_at_the_end_of_the_day_beats_one_now(tmp_path, terminates):
    run = train("auto", lambda: Day(terminates), steps=3_000, out=tmp_path, quiet=True, update_frequency=2)
    assert run.summary["evaluation"]["mean"] == 4


def test_its_last_line_says_to_keep_a_rule_that_it_cannot_beat(command):
    own = "tests.experiments.test_auto"
    status, output, _ = command(f"train auto {own}:Levers --teacher {own}:both_levers --steps 1500 --hidden 8")
    assert (status, output.strip().endswith("keep your rule.")) == (0, True)


def test_a_setting_leaves_the_agents_that_have_it_and_an_unknown_one_is_refused(tmp_path):
    def agents(**settings):
        return entrants(RunBuilder.of("auto").env(Pipe).hyperparameters(**settings))[2:4]

    assert (agents(), agents(clip=0.1), agents(polyak_rate=0.1)) == ((["ppo"], "xqc"), (["ppo"], None), ([], "xqc"))
    with pytest.raises(InputError, match="did you mean '--clip'"):
        train("auto", Pipe, out=tmp_path / "run", clipp=0.1)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("short_heats")
def test_a_candidate_that_diverges_is_dropped_and_a_broken_simulator_stops_the_run(tmp_path, monkeypatch):
    start = legs.start

    def diverging(builder, out, *others):
        return start(builder.hyperparameters(lr=1e38, n_steps=4) if out.name == "ppo-1a" else builder, out, *others)

    monkeypatch.setattr(legs, "start", diverging)
    run = train("auto", Levers, steps=3_000, out=tmp_path / "run", **SMALL)
    first = json.loads((run.path / "trials/race.json").read_text())["legs"][0]
    assert ("finite" in Result(*first[1]).failure, run.summary["finished"]) == (True, True)

    monkeypatch.setattr(legs, "start", start)

    class Broken(Levers):
        def step(self, action):
            return super().step(action) if Levers.taken < 300 else 1 / 0

    Levers.taken = 0
    with pytest.raises(RunError, match=r"ZeroDivisionError.*all resume \S*broken$"):
        train("auto", Broken, steps=900, out=tmp_path / "broken", **SMALL)


@pytest.mark.parametrize(
    ("env", "agent", "settings"),
    [
        (BitFlip, "ddqn", {}),
        ("pettingzoo:simple_spread", "mappo", {}),
        (lambda: gymnasium.make_vec("CartPole-v1", 4), "ppo", {}),
        (lambda: gymnasium.make("Pendulum-v1").unwrapped, "xqc", {"update_frequency": 50}),
        (Pipe, "ppo", {"core": "gru"}),
    ],
)
def test_goals_games_batches_endless_episodes_and_cores_all_end_with_a_scored_policy(tmp_path, env, agent, settings):
    run = train("auto", env, steps=500, out=tmp_path, **SMALL, **settings)
    assert (run.config["agent"], run.summary["finished"], run.summary["evaluation"]["episodes"] > 0) == (
        agent,
        True,
        True,
    )


@pytest.mark.parametrize(("env", "n_steps"), [("FrozenLake-v1", 1), ("CartPole-v1", None)])
def test_countable_states_are_learned_from_one_step_returns(env, n_steps):
    [lane] = Race(entrants(RunBuilder.of("auto").env(env)), Findings(100), Budget(200_000, np.inf)).lanes
    assert lane.heat[0].candidate.settings.get("n_steps") == n_steps


@pytest.mark.parametrize("given", [{}, {"discount_factor": 0.9}])
@pytest.mark.parametrize("terminates", [False, True])
def test_where_random_play_ends_early_the_horizon_may_grow_unless_it_is_given(terminates, given):
    field = entrants(RunBuilder.of("auto").env("CartPole-v1").hyperparameters(**given))
    [lane] = Race(field, Findings(100, length=90, effect=80.0, terminates=terminates), Budget(50_000, np.inf)).lanes
    assert lane.heat[0].candidate.settings.get("adapt_discount", False) == (terminates and not given)


@pytest.mark.parametrize(("is_day", "is_wanted"), [(False, True), (True, False), (None, False)])
def test_a_task_that_is_only_cut_gets_a_time_baseline(is_day, is_wanted):
    found = Findings(100, length=90, effect=9.0, is_day=is_day)
    [lane] = Race(entrants(RunBuilder.of("auto").env("CartPole-v1")), found, Budget(50_000, np.inf)).lanes
    assert lane.heat[0].candidate.settings.get("time_baseline", False) == is_wanted


@pytest.mark.parametrize(("early", "steps"), [([90, -60, 20], 2), ([11, 12, 11], 1)])
def test_a_runs_earlier_policy_stays_only_if_it_is_clearly_better(early, steps):
    def heats(lane):
        for steps in (1, 2):
            yield from lane.run([Leg("one", None, steps, 1)])

    lane = Lane(heats, None)
    for returns in (early, [0, 0, 0]):
        lane.advance([Result(Evaluation(returns, [1] * 3).as_dict())])
    assert lane.champion.leg.steps == steps


def test_check_shows_the_findings():
    assert "an action matters for about 4 steps" in str(check(lambda: Pipe(3), hidden=[8], n_steps=4))


def played(budget, score, found=Findings(100, length=50, random=0.0, effect=9.0, twins=1)):  # noqa: B008
    """The whole race, with `score(leg)` in place of training. Gives its legs."""
    contest, ran = Race(entrants(RunBuilder.of("auto").env(Pipe)), found, budget), []
    for lane in with_branches(contest.lanes):
        while heat := lane.heat:
            ran += heat
            rows = [Evaluation([score(leg)] * 4, [50] * 4).as_dict() for leg in heat]
            lane.advance([Result(row, leg.steps, leg.allowance) for row, leg in zip(rows, heat, strict=True)])
    return contest.lanes, ran


def test_with_no_budget_it_ends_once_longer_runs_gain_nothing():
    for enough in (1_000, 2_000_000):
        ran = played(Budget(None, 600), lambda leg, enough=enough: min(leg.steps, enough))[1]
        assert max(enough, 100_000) * 9 <= max(leg.steps for leg in ran) <= max(enough, 100_000) * 27


@pytest.mark.parametrize("gain", [0, 1])
def test_with_no_budget_polishing_goes_on_while_it_gains(gain):
    ran = played(Budget(None, 600), lambda leg: 1 + gain * min(int(leg.trial.partition("+")[2] or 0), 2))[1]
    polished = [leg for leg in ran if leg.candidate.start]
    assert {leg.candidate.agent for leg in polished} == {"ppo", "xqc"}
    assert {leg.candidate.start for leg in polished} <= {leg.trial for leg in ran}
    assert max(leg.trial.partition("+")[2] for leg in polished) == ("4" if gain else "2")


def test_a_leg_is_expected_to_go_at_the_best_pace_of_its_kind_or_else_of_any(tmp_path):
    def leg(trial, steps, allowance=1, **settings):
        return Leg(trial, Candidate(trial[:3], settings), steps, allowance)

    (tmp_path / "trials").mkdir()
    ledger = Ledger(RunFolder(tmp_path))
    ran = [(leg("xqc1", 10), 90), (leg("xqc2", 20), 59), (leg("xqc2", 20, 2), 1), (leg("ppo1", 100), 50)]
    for each, seconds in ran:
        ledger.add(each, Result({"mean": 0}, seconds=seconds))
    next_legs = [leg("xqc2", 40), leg("xqc2", 20, 4), leg("ppo2", 200), leg("xqc3", 900, evolve=1)]
    assert [*map(ledger.expected_seconds, next_legs)] == [60, 0, 100, 450]


def test_the_race_finds_a_horizon_far_from_the_first_guess():
    def score(leg):
        return np.log(leg.steps) - 5 * abs(np.log((1 - leg.candidate.settings.get("discount_factor", 0)) * 6))

    lanes, _ = played(Budget(7_000_000, np.inf), score)
    assert lanes[-1].champion.leg.candidate.settings["discount_factor"] == pytest.approx(5 / 6, abs=0.01)


@pytest.mark.parametrize("steps", [1_000, 15_000, 100_000, 400_000, 3_000_000, 50_000_000])
def test_any_budget_is_used_and_kept_and_the_winner_gets_much_of_it(steps):
    lanes, ran = played(Budget(steps, np.inf), lambda leg: leg.steps)
    assert 0.8 * steps < 100 + sum(lane.spent for lane in lanes) <= 0.96 * steps
    assert max(leg.steps for leg in ran) > 0.3 * steps


def test_a_policy_that_may_keep_its_limit_only_by_luck_loses_to_one_that_surely_does():
    def entry(name, score, costs):
        row = Evaluation([score] * 4, [1] * 4, measures={"wear": costs}, limits={"wear": 10.0}).as_dict()
        return Scored(Leg(name, None, 1, 1), Result(row))

    entries = [entry("over", 9, [11] * 4), entry("lucky", 8, [5, 14, 5, 15]), entry("sure", 7, [9] * 4)]
    assert ranked(entries, None)[0].leg.trial == "sure"


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10m", 600), ("1H 30 min", 5_400), ("1.5h", 5_400), (7, 7)]
)
def test_a_time_is_read(text, seconds):
    assert RunSettings(time=text).time == seconds


@pytest.mark.parametrize("text", ["", "0s", "-5m", "10x", "10ms", "m", "1:30", True, float("nan")])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InputError, match="--time must be a time above 0"):
        RunSettings(time=text)


@pytest.fixture
def step_clock(monkeypatch):
    """Each step of `Levers` takes a hundredth of a second, and nothing else takes any."""
    Levers.taken, began = 0, time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: began + Levers.taken / 100)


@pytest.mark.usefixtures("step_clock")
@pytest.mark.parametrize("agent", ["auto", "ppo"])
def test_when_the_time_is_up_the_run_is_finished_and_scored(tmp_path, agent):
    run = train(agent, Levers, time="20s", out=tmp_path, **SMALL)
    summary = run.summary
    assert (summary["finished"], bool(summary["evaluation"]), 1_700 < Levers.taken < 2_400) == (True, True, True)
    assert run.resume(quiet=True).summary == summary


@pytest.mark.usefixtures("step_clock")
def test_an_agent_goes_on_past_its_usual_steps_until_the_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr(PPO.Config, "defaults", lambda usual=PPO.Config.defaults(): usual | {"steps": 300})  # noqa: B008
    run = train("ppo", Levers, time=20, eval_every=0, out=tmp_path, **SMALL)
    assert (run.config["settings"]["steps"], run.summary["steps"] > 600, run.summary["finished"]) == (1_200, True, True)


@pytest.mark.usefixtures("step_clock")
def test_going_on_past_the_usual_steps_does_not_renew_max_time(tmp_path, monkeypatch):
    monkeypatch.setattr(PPO.Config, "defaults", lambda usual=PPO.Config.defaults(): usual | {"steps": 300})  # noqa: B008
    run = train("ppo", Levers, time=99, max_time=5, eval_every=0, max_episode_steps=3, out=tmp_path, **SMALL)
    assert (run.summary["finished"], Levers.taken) == (False, pytest.approx(500, abs=60))
