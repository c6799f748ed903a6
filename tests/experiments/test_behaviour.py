import re

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

from all import Rule, load, train
from all.core.imports import import_object
from all.experiments.distilling.tree import Branch, Leaf, Lessons, fitted
from all.experiments.evaluation.behaviour import responses, wear
from all.experiments.evaluation.traces import Trace, traces
from tests.plants import ODD, Clocked, Masked, Nested, Switched, Tank, trained


def test_travel_and_time_at_bounds_by_hand():
    episodes = [Trace(None, np.array(x, float), None, None) for x in ([[0, 3], [4, 1], [9.95, 1]], [[5, 2], [4, 3]])]
    valve, gear = wear(episodes, Tuple([Box(0, 10, (1,)), Discrete(3, start=1)]))
    assert valve == pytest.approx((10.95 / 2, 5.95, 0.2, 0.2))
    assert gear == (1, 1, 0.4, 0.4)


class Blind(torch.nn.Module):
    """To the level."""

    def __init__(self, space):
        super().__init__()

    def forward(self, observation):
        return observation[:, 1:]


def test_only_an_input_that_is_read_matters_and_the_response_is_the_policys(tmp_path):
    run = trained(tmp_path, model=Blind)
    [episodes] = traces([run.player()], 5, 0)
    level, target = responses(*run.player()[:2], episodes)
    policy, seen = load(run.path), np.concatenate([each.observations for each in episodes])
    expected = policy.predict(np.column_stack([0 * target.levels, target.levels]))[0]
    np.testing.assert_allclose(target.actions, expected, atol=1e-4)
    assert target.importance[0] == pytest.approx(abs(expected.T - policy.predict(seen)[0]).mean() / 100, abs=1e-6)
    assert level.importance[0] < 1e-6 < 1e-3 < target.importance[0]


def steady(observation):
    return {"pump": 1, ODD: [100, 0]}


def test_the_report_has_the_baselines_episodes_and_wear_beside_the_policys(tmp_path):
    run = trained(tmp_path / "run", Nested, max_change=0.5, vary={"gain": [0.5, 1.5]}, frame_stack=2)
    ours, theirs = traces([run.player(), run.player().rival(steady, False)], 3, 0)
    assert [x.observations[0].tolist() for x in ours] == [x.observations[0].tolist() for x in theirs]
    page = run.report(tmp_path / "page.html", steady, episodes=3).read_text("utf-8")
    rows = [re.findall("<td>(.*?)</td>", line) for line in page.splitlines()]
    policy, baseline = [row[1:] for row in rows if row[1:2] in (["Policy"], ["Baseline"])][:2]
    assert float(policy[1]) == pytest.approx(sum(abs(np.diff(x.actions[:, 0])).sum() for x in ours) / 3, rel=1e-3)
    assert baseline == ["Baseline", "0", "0", "0.0%", "100.0%"]
    assert all(heading in page for heading in ("Which inputs matter", "How the action responds", "Across the ranges"))
    assert 'a "b"' not in page


def test_the_report_of_a_run_from_a_table_ranks_its_columns(tmp_path, caplog):
    rows = [f"{step * 7 % 11},{step % 9},{step % 9 > 4:d},1,{step // 20}" for step in range(200)]
    (tmp_path / "log.csv").write_text("\n".join(["observation_<wind>,observation_level,action,reward,episode", *rows]))
    run = train("bc", dataset=tmp_path / "log.csv", updates=100, hidden=[16], lr=0.01, quiet=True, out=tmp_path / "run")
    found = re.findall(r"<td>observation_(\S+)</td><td>(\S+)%", run.report(tmp_path / "a.html").read_text("utf-8"))
    assert found == [("level", "49.4"), ("&lt;wind&gt;", "0.0")]  # 2 · 4/9 · 5/9
    (tmp_path / "log.csv").unlink()
    assert "What it does" not in run.report(tmp_path / "a.html").read_text("utf-8")
    assert "leaves out what the policy does" in caplog.text


def test_a_tree_finds_a_known_rule_in_short_numbers():
    seen = np.random.default_rng(0).uniform([1.7e9, 0], [1.7e9 + 8, 1], (4_000, 2))
    late = seen[:, :1] > 1.7e9 + 3
    lessons = Lessons(seen, late.astype(int), np.where(late, 0.1, 7.25), np.ones(4_000))
    tree = fitted(lessons, Tuple([Discrete(2), Box(0.1, 9, (1,))]), 16, 0)
    assert tree == Branch(0, 1.7e9 + 3, Leaf((0,), (7.25,)), Leaf((1,), (0.1,)))


@pytest.mark.parametrize(
    ("env", "settings"), [(Switched, {}), (Nested, {"max_change": 0.5}), (Clocked, {"frame_stack": 2})]
)
def test_the_written_rule_scores_what_was_printed(env, settings, tmp_path):
    run = trained(tmp_path / "run", env, **settings)
    result = run.distill(tmp_path / "tree.py", leaves=4, episodes=4)
    source, written = result.path.read_text("utf-8"), import_object(f"{result.path}:rule")
    assert 1 <= result.leaves <= 4
    assert "import" not in source
    Tank.steps.clear()
    assert Rule(written, env).evaluate(4).returns == result.scores.returns
    if env is Nested:
        taken = np.array([action[ODD] for *_, action in Tank.steps[-10:]])
        assert abs(np.diff(taken, axis=0)).max() <= 0.50001
    assert run.evaluate(4).mean == pytest.approx(result.scores.baseline)
    assert result.scores.mean == pytest.approx(result.scores.baseline, rel=0.15)


def test_what_a_tree_cannot_do_is_refused_and_no_file_is_lost(command, tmp_path):
    trained("masked", Masked, steps=1)
    (tmp_path / "mine.py").write_text("my own rule")
    for out, cause in (("mine.py", "exists"), ("rule.txt", ".py"), ("rule.py", "action mask")):
        status, _, message = command(f"distill masked --out {out}")
        assert status == 2
        assert cause in message
    assert [each.read_text() for each in tmp_path.glob("*.*")] == ["my own rule"]
