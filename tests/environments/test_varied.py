import json

import gymnasium
import numpy as np
import pytest

from all import Rule, Run
from all.core import InputError
from all.environments.varied import Varied, whole_arguments
from tests.experiments.runs import outcome, stop
from tests.plants import Tank, rule, trained

RANGES = {"gain": [0.5, 1.5], "pipes": [1, 3]}


def test_each_episode_is_built_with_new_draws_that_follow_the_seed():
    def built(seed):
        env, found = Varied(Tank, RANGES, {"pipes"}), []
        env.set_wrapper_attr("weather", "wet")
        for episode in range(300):
            observation, info = env.reset(seed=None if episode else seed)
            assert info["vary"] == {"gain": env.unwrapped.gain, "pipes": env.unwrapped.pipes}
            found.append([*info["vary"].values(), observation[0]])
        assert env.get_wrapper_attr("weather") == "wet"
        return np.array(found)

    gains, pipes, levels = (found := built(0)).T
    assert (found == built(0)).all()
    assert len({*gains, *built(1)[:, 0]}) == 600
    np.testing.assert_allclose(np.quantile(gains, [0, 0.25, 0.75, 1]), [0.5, 0.75, 1.25, 1.5], atol=0.06)
    assert set(pipes) == {1, 2, 3}
    assert abs(np.corrcoef(gains, levels)[0, 1]) < 0.2


def test_whole_numbers_are_drawn_only_for_an_argument_that_is_one():
    assert whole_arguments(Tank, {}, {"gain": [1, 2], "pipes": [1, 3]}) == {"pipes"}
    assert whole_arguments(Tank, {"gain": 1}, {"gain": [1, 2], "pipes": [1.0, 3.0]}) == {"gain"}
    assert whole_arguments(gymnasium.spec("Pendulum-v1"), {}, {"g": [8, 12]}) == set()


def test_training_varies_and_resumes_exactly(tmp_path, caplog):
    settings = {"vary": RANGES, "checkpoint_every": 45, "eval_episodes": 2, "eval_every": 100}
    trained(tmp_path / "stopped", **settings, on_checkpoint=stop)
    resumed, whole = Run(tmp_path / "stopped").resume(quiet=True), trained(tmp_path / "whole", **settings)
    assert len({tank.gain for tank, *_ in Tank.steps}) > 20
    assert outcome(resumed) == outcome(whole)
    assert not caplog.records
    Tank.steps.clear()
    assert set(whole.evaluate(3, env_kwargs={"gain": 9}).draws[0]) == {"pipes"}
    assert {tank.gain for tank, *_ in Tank.steps} == {9}


def weak(observation):
    """Better only where the gain is high."""
    return [observation[1] / 1.15]


def test_an_evaluation_says_where_a_policy_is_worst_and_where_it_loses_on_the_same_draws():
    scores = Rule(rule, Tank, vary={"gain": [0.5, 1.5]}, cost="spill", cost_limit=12.5).evaluate(baseline=weak)
    assert scores.draws == scores.other.draws
    gains, returns, found = (
        np.array([x["gain"] for x in scores.draws]),
        np.array(scores.returns),
        scores.as_dict()["vary"],
    )
    assert len(set(gains)) == 100
    np.testing.assert_allclose(scores.measures["spill"], 10 * gains)  # so each episode has its own draw
    for part, low in zip(found["parts"], (0.5, 0.75, 1, 1.25), strict=True):
        within = (gains >= low) & (gains < low + 0.25)
        expected = (
            within.sum(),
            returns[within].mean(),
            np.mean(scores.other.returns, where=within),
            10 * gains[within].mean(),
        )
        assert (part["episodes"], part["mean"], part["baseline"], part["costs"]["spill"]) == pytest.approx(expected)
    assert found["worst_tenth"] == pytest.approx(np.sort(returns)[:10].mean())
    text = str(scores)
    assert "worst at gain 0.5 to 0.75" in text
    assert "loses to the baseline at gain 1.25 to 1.5 (" in text
    assert "spill is OVER its limit at gain 1.25 to 1.5\n" in text


def test_all_eval_varies_a_run_that_did_not(command):
    trained("run", steps=1)
    status, output, _ = command(
        f"eval run --vary '{json.dumps(RANGES)}' --baseline tests.plants:rule --episodes 20 --json"
    )
    parts = json.loads(output)["vary"]["parts"]
    assert status == 0
    assert [(x["low"], x["high"]) for x in parts if x["name"] == "pipes"] == [(1, 1), (2, 2), (3, 3)]
    for wrong, cause in (
        ('{"gain": 1}', "[low, high]"),
        ('{"gain": [2, 1]}', "[low, high]"),
        ('{"gian": [1, 2]}', "gian"),
    ):
        status, _, message = command(f"eval run --vary '{wrong}'")
        assert status == 2
        assert cause in message
    with pytest.raises(InputError, match="--vary builds a simulator anew"):
        trained("other", Tank(), vary=RANGES)
