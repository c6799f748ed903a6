"""Measures, rules, baselines, reports and checks: how a user judges a policy or a simulator."""

import json
import threading
import time
from functools import partial
from html.parser import HTMLParser

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import Rule, Run, check, load, train
from all.core import InputError
from all.datasets import read_dataset
from all.experiments.evaluation.intervals import student_bound
from all.studies.analysis import compare
from tests.experiments.runs import outcome, start, stop
from tests.tasks import Counting, Faulty

NAME = "tests.experiments.test_judging"
ODD = '=<script>,"x"'


class Shop(Counting):
    """Pays its luck, which the seed decides, and `level` for action 1. Success is mentioned only from episode 3 on."""

    def __init__(self, level=1.0):
        super().__init__(length=4, action_space=Discrete(2))
        self.level, self.episodes = level, 0

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        self.luck, self.episodes = int(self.np_random.integers(100)), self.episodes + 1
        return observation, {"wear": 99}

    def step(self, action):
        observation, _, over, _, _ = super().step(action)
        info = {"wear": 0.5, "length": observation[0], ODD: 1} | (
            {"is_success": True} if over and self.episodes == 3 else {}
        )
        return observation, self.luck + self.level * action, over, False, info


def always(observation):
    return 1


def never(observation):
    return 0


def test_measures_reach_files_callbacks_evaluations_and_comparisons(tmp_path):
    seen = []
    settings = {"n_envs": 1, "cost": "wear", "cost_limit": 9, "log_info": ["length", ODD], "eval_episodes": 48}
    start(tmp_path, "ppo", Shop, on_episode=seen.append, on_checkpoint=stop, **settings).resume(quiet=True)
    run, expected = Run(tmp_path), {"wear": 2, "info/length": 2.5, "length/final": 4}
    assert (tmp_path / "episodes.csv").read_text().startswith("step,env,return,length,seconds,wear,info/length,")
    for row in (seen[0], run.episodes[-1], run.evaluations[-1], run.evaluate(2).as_dict()):
        assert expected.items() <= row.items()
    assert [row.get("success") for row in run.episodes[:4]] == [None, None, 1, 0]
    assert run.episodes[0]["'" + ODD] == 1
    assert run.evaluate(48).as_dict().items() >= {"success": 1 / 3, "costs": {"wear": 2}}.items()
    assert compare(tmp_path, "wear").agents["ppo"]["iqm"] == 2


@pytest.mark.parametrize(("best_by", "step"), [("time", 200), ("-time", 80)])
def test_best_by_picks_the_policy(best_by, step, tmp_path):
    class Timed(Counting):
        def step(self, action):
            return *super().step(action)[:4], {"time": len(self.actions)}

    policies = {}

    def keep(event):
        policies[event["step"]] = (tmp_path / "best.safetensors").read_bytes()

    start(tmp_path, "dqn", Timed, best_by=best_by, on_evaluation=keep)
    assert min(at for at, file in policies.items() if file == policies[200]) == step


def test_a_rule_is_scored_compared_and_collected(command, tmp_path):
    status, result, _ = command(f"eval {NAME}:always --env {NAME}:Shop --baseline {NAME}:never --episodes 20 --json")
    scores = json.loads(result)
    assert (status, scores["difference"], scores["interval"], scores["episodes"]) == (0, 4, [4, 4], 20)
    assert scores["baseline"] == scores["mean"] - 4
    assert scores["std"] > 10
    assert command(f"collect {NAME}:always --env {NAME}:Shop --steps 12 --out log-v0")[0] == 0
    data = read_dataset(tmp_path / "log-v0")
    assert data.actions[~data.done].tolist() == [1] * 12
    assert "give it --env" in command(f"eval {NAME}:always")[2]
    assert command(f"watch {NAME}:always --env CartPole-v1 --video rule.gif")[0] == 0
    for line in ("eval --sampled", "watch --best", "collect --steps 5 --out other --best"):
        status, _, error = command(f"{line} {NAME}:always --env CartPole-v1")
        assert (status, f"{line.split()[-1]} applies to a trained run" in error) == (2, True)


@pytest.mark.parametrize(("freedom", "bound"), [(1, 12.706), (9, 2.262), (120, 1.980)])
def test_students_bound_is_the_tabulated_one(freedom, bound):
    assert student_bound(freedom) == pytest.approx(bound, abs=1e-3)


def test_a_run_can_be_the_baseline(tmp_path):
    run = start(tmp_path, "ppo", "CartPole-v1", frame_stack=2)
    scores = Rule(always, "CartPole-v1", max_episode_steps=17).evaluate(4, baseline=run)
    assert scores.other.returns == run.evaluate(4).returns
    differences = np.subtract(scores.returns, scores.other.returns)
    assert scores.interval[1] == pytest.approx(differences.mean() + 3.1824 * differences.std(ddof=1) / 2, abs=1e-3)


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)


def mirrored(env):
    return gymnasium.wrappers.TransformObservation(env, np.negative, env.observation_space)


def swapped(env):
    return gymnasium.wrappers.TransformAction(env, lambda action: 1 - action, env.action_space)


def test_a_baseline_with_other_rewards_is_paid_as_the_policy_is(tmp_path):
    plain, shaped = start(tmp_path / "plain", "ppo"), start(tmp_path / "shaped", "ppo", wrapper=[doubled])
    assert plain.evaluate(4, baseline=shaped).other.returns == shaped.evaluate(4).lengths
    assert shaped.evaluate(4, baseline=plain).other.returns == [2 * each for each in plain.evaluate(4).returns]


@pytest.mark.parametrize("wrapper", [mirrored, swapped, lambda env: mirrored(env)])
def test_a_baseline_that_would_see_or_do_something_else_is_refused(wrapper, tmp_path):
    plain, wrapped = start(tmp_path / "plain", "ppo"), start(tmp_path / "wrapped", "ppo", wrapper=[wrapper])
    assert wrapped.evaluate(4, baseline=wrapped).other.returns == wrapped.evaluate(4).returns
    for one, other in ((plain, wrapped), (wrapped, plain)):
        with pytest.raises(InputError, match="the baseline was trained with --wrapper"):
            one.evaluate(4, baseline=other)


def test_so_is_one_whose_actions_would_change_only_the_rewards_or_whose_wrapper_has_no_name(tmp_path):
    plain = start(tmp_path / "plain", "ppo", Shop, steps=16, wrapper=[lambda env: doubled(env)])
    other = start(tmp_path / "other", "ppo", Shop, steps=16, wrapper=[lambda env: swapped(env)])
    with pytest.raises(InputError, match="the baseline was trained with --wrapper"):
        plain.evaluate(2, baseline=other)


def test_other_rewards_are_allowed_where_a_simulator_ignores_its_seed(tmp_path):
    def unseeded():
        random = np.random.default_rng()
        return gymnasium.wrappers.TransformObservation(Shop(), lambda _: random.random(1, "f4"), None)

    plain, shaped = (start(tmp_path / str(n), "ppo", unseeded, steps=16, wrapper=[doubled] * n) for n in (0, 1))
    assert plain.evaluate(2, baseline=shaped).other.lengths == [4, 4]


def test_another_environment_takes_none_of_the_runs_ranges(tmp_path):
    run = start(tmp_path, "ppo", Shop, steps=16, vary={"level": [1, 2]})
    assert run.evaluate(2, env=lambda: Counting(4)).returns == [4, 4]


def test_a_strangers_wrappers_run_only_if_trusted(tmp_path, monkeypatch):
    shaped = start(tmp_path / "shaped", "ppo", wrapper=[doubled])
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    plain = start(tmp_path / "plain", "ppo")
    with pytest.raises(InputError, match="would run this code: wrapper"):
        plain.evaluate(2, baseline=shaped.path)
    assert Run(plain.path, trust=True).evaluate(2, baseline=shaped.path).other.episodes == 2


def test_training_here_and_testing_there(command, tmp_path):
    run = start(tmp_path / "a", "ppo", Counting, eval_env_kwargs={"length": 6})
    assert (run.episodes[-1]["length"], run.evaluations[-1]["mean"], run.evaluate(1).mean) == (3, 6, 6)
    assert json.loads(command("""eval a --env-kwargs '{"length": 9}' --json""")[1])["mean"] == 9
    run = start(tmp_path / "b", "ppo", Counting, env_kwargs={"length": 2}, eval_env=f"{NAME}:Shop")
    assert Run(run.path).evaluate(1).lengths == run.summary["evaluation"]["lengths"] == [4]
    with pytest.raises(InputError, match="observation space"):
        start(tmp_path / "c", "ppo", Counting, eval_env="CartPole-v1")


def test_a_callback_changes_the_running_environments_for_good(tmp_path):
    def harder(event):
        event.set_attr("length", 5)
        with pytest.raises(InputError, match="no attribute 'lenght'"):
            event.set_attr("lenght", 5)
        return False

    run = start(tmp_path, "ppo", Counting, on_evaluation=harder).resume(quiet=True)
    assert (run.episodes[0]["length"], run.episodes[-1]["length"], run.evaluations[-1]["mean"]) == (3, 5, 3)


class Turnstile(Counting):
    """Pays for changing the action, and shows nothing. So every greedy policy is stuck."""

    def __init__(self):
        super().__init__(length=12)

    def step(self, action):
        over = super().step(action)[2]
        return np.zeros(1, "float32"), float(self.count[0] > 1 and action != self.actions[-2]), over, False, {}

    def reset(self, **options):
        return super().reset(**options)[0] * 0, {}


def test_a_policy_that_needs_to_sample_does_so_everywhere(command, tmp_path, caplog):
    run = start(tmp_path / "run", "ppo", Turnstile, eval_episodes=4, held_noise=0)
    assert run.summary["evaluation"]["sampled"]
    assert "when it samples" in caplog.text
    scores = [json.loads(command(f"eval run --json {flag}")[1])["mean"] for flag in ("", "--best", "--greedy")]
    assert (min(scores[:2]) > 3, scores[2]) == (True, 0)
    policy, zeros = load(run.path), np.zeros((200, 1), "float32")
    assert len(set(policy.predict(zeros)[0])) == 2
    assert len(set(policy.predict(zeros, deterministic=True)[0])) == 1
    exported = torch.export.load(run.export(tmp_path / "policy.pt2", outputs=["probabilities", "values"])).module()
    actions, chances, values = exported(torch.from_numpy(zeros))
    assert actions.float().mean().item() == pytest.approx(chances[0, 1].item(), abs=0.12)
    assert chances.numpy(force=True) == pytest.approx(policy.probabilities(zeros))
    assert values.numpy(force=True) == pytest.approx(policy.values(zeros))
    assert not start(tmp_path / "plain", "ppo", Counting).evaluate(1).sampled


@pytest.mark.slow
def test_so_does_its_onnx_file(tmp_path):
    import onnxruntime

    run = start(tmp_path / "run", "ppo", Turnstile, eval_episodes=4, held_noise=0)
    session = onnxruntime.InferenceSession(run.export(tmp_path / "policy.onnx", outputs=["values", "probabilities"]))
    actions, chances = session.run(["action", "probabilities"], {"observation": np.zeros((400, 1), "float32")})
    assert actions.mean() == pytest.approx(chances[0, 1], abs=0.1)


class Bet(Counting):
    def step(self, action):
        return self.count, 4_000.0 * np.sum(action) + 1_000, True, False, {}


def test_values_are_in_the_environments_units(tmp_path):
    options = {"steps": 500, "hidden": [16], "replay_start_size": 50, "update_frequency": 2, "lr": 1e-2, "quiet": True}
    policy = load(train("dqn", Bet, out=tmp_path / "dqn", **options).path)
    assert policy.values([0.0]) == pytest.approx([1_000, 5_000], rel=0.05)
    assert policy.values([0.0], action_mask=[1, 0])[1] == -np.inf
    assert policy.probabilities([0.0]) == pytest.approx([0.01, 0.99])
    policy = load(train("td3", lambda: Bet(action_space=Box(0, 1)), out=tmp_path / "td3", **options).path)
    assert policy.values([0.0]) == pytest.approx(4_000 * policy.predict([0.0])[0][0] + 1_000, rel=0.1)
    with pytest.raises(InputError, match="no probabilities"):
        policy.probabilities([0.0])


def test_a_report_stands_alone_and_keeps_text_as_text(command, tmp_path):
    start(tmp_path / "run", "ppo", Shop, log_info=[ODD], cost="wear", cost_limit=1)
    assert command(f"report run --out page.html --baseline {NAME}:never")[0] == 0
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = words.append
    parser.feed((tmp_path / "page.html").read_text("utf-8"))
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [each["src"][:14] for tag, each in tags if tag == "img"] == ["data:image/png"] * 4
    assert ODD in words
    assert "the baseline" in "".join(words)
    assert "over its limit on wear" in "".join(words)


class Drifting(Counting):
    def __init__(self, offset=0):
        super().__init__(length=10, dtype="float64")
        self.observation_space, self.offset = Box(0, 5, (1,), "float64"), offset

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation + self.offset, float(np.random.random() < 0.2), *rest

    def reset(self, **options):
        return super().reset(**options)[0] + self.offset, {}


def test_check_reports_what_it_finds(command):
    found = check(Counting, steps=1_000)
    assert (set(found.episode_lengths), found.repeats_from_seed, found.faults) == ({3}, True, [])
    assert found.observations == [{"name": "observation", "low": 0, "high": 3, "declared": [0, None]}]
    assert "auto finds: " in str(found)
    status, result, _ = command(f"check {NAME}:Drifting --json")
    found = json.loads(result)
    assert (status, found["repeats_from_seed"]) == (0, False)
    assert found["rewards"]["nonzero"] == pytest.approx(0.2, abs=0.07)
    assert "outside its declared bounds" in found["advice"][0]
    far = """--env-kwargs '{"offset": 1.7e9}' --observation-offset {}"""
    status, result, messages = command(f"check {NAME}:Drifting {far}")
    assert (status, "random steps" in result, "subtract 1700000000" in messages) == (2, True, True)
    with pytest.raises(InputError, match="not finite"):
        check(lambda: Faulty("nan"))


class Licensed(Counting):
    built = 0

    def __init__(self):
        if Licensed.built:
            raise OSError("no licence is free")
        Licensed.built += 1
        super().__init__()


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_simulator_with_one_licence_is_built_once(name, tmp_path, monkeypatch):
    monkeypatch.setattr(Licensed, "built", 0)
    options = {"steps": 100, "eval_every": 40, "checkpoint_every": 50, "quiet": True}
    train(name, Licensed, out=tmp_path, on_checkpoint=stop, **options)
    Licensed.built = 0  # as in a new process
    run = Run(tmp_path).resume(quiet=True)
    assert (run.config["settings"]["single_copy"], run.evaluations[-1]["mean"]) == (True, 3)


class Slow(gymnasium.Wrapper):
    """Uses torch's generator only now and then, so a trial of some steps would miss it."""

    def __init__(self, env, pause, use):
        super().__init__(env)
        self.pause, self.use, self.steps = pause, use, 0

    def step(self, action):
        self.steps += 1
        if self.steps % 13 == 0:
            self.use()
        time.sleep(self.pause)
        return super().step(action)


@pytest.mark.parametrize(
    "use", [int, lambda: torch.rand(1), lambda: torch.manual_seed(1)], ids=["plain", "draws", "seeds"]
)
def test_learning_during_a_slow_step_changes_no_bit(use, tmp_path, monkeypatch):
    from all.agents import DQN

    threads, update = set(), DQN.update

    def drawing_update(agent, batch):
        threads.add(threading.current_thread())
        time.sleep(0.001)
        return update(agent, batch.replace(rewards=batch.rewards * torch.rand(())))

    monkeypatch.setattr(DQN, "update", drawing_update)
    settings = {"update_frequency": 1, "steps": 100}
    slow = start(tmp_path / "slow", wrapper=[partial(Slow, pause=0.003, use=use)], replay_actions="on", **settings)
    assert len(threads) == 2
    quick = start(tmp_path / "quick", wrapper=[partial(Slow, pause=0, use=use)], replay_actions="on", **settings)
    assert outcome(slow) == outcome(quick)
