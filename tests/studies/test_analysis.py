import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pygame
import pytest
from PIL import Image

from all import train
from all.studies.analysis import compare, plot
from all.studies.analysis.estimates import estimate_improvement, estimate_iqm, interquartile_mean


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    out = tmp_path_factory.mktemp("real")
    return train("a2c", "CartPole-v1", steps=300, n_envs=2, hidden=[4], eval_episodes=2, out=out, quiet=True).path


@pytest.fixture
def scored(real, command):
    """Writes a run whose return rises in a line to `score`."""

    def write(name, env, score, steps=1_000, **settings):
        folder = Path("runs", str(len(list(Path("runs").glob("*")))))
        folder.mkdir(parents=True)
        record = json.loads((real / "config.json").read_text())
        record["settings"] |= {"seed": int(folder.name), **settings}
        (folder / "config.json").write_text(json.dumps(record | {"name": name, "env": env}))
        (folder / "summary.json").write_text(json.dumps({"finished": True, "steps": steps}))
        (folder / "evaluations.csv").write_text(f"step,mean,seconds\n{steps},{score},9\n")
        rows = [f"{steps * i // 10},{score * i / 10},{i}\n" for i in range(1, 11)]
        (folder / "episodes.csv").write_text("step,return,seconds\n" + "".join(rows))

    return write


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    assert interquartile_mean(np.array([100.0, 2, 3, 4, 5, 6, 7, -100])) == 4.5


def test_intervals_agree_with_a_plain_bootstrap():
    random = np.random.default_rng(1)
    ours, theirs = ([random.normal(shift + env, 1, 5) for env in (0, 3)] for shift in (0.5, 0))

    def chance(xs, ys):
        return np.mean([[a > b for a in x for b in y] for x, y in zip(xs, ys, strict=True)])

    def redrawn(strata):
        return [random.choice(scores, 5) for scores in strata]

    iqms = [np.mean(sorted(np.concatenate(redrawn(ours)))[2:8]) for _ in range(3_000)]
    chances = [chance(redrawn(ours), redrawn(theirs)) for _ in range(3_000)]
    assert estimate_iqm(ours)[1:] == pytest.approx(np.percentile(iqms, [2.5, 97.5]), abs=0.06)
    expected = chance(ours, theirs), *np.percentile(chances, [2.5, 97.5])
    assert estimate_improvement(ours, theirs) == pytest.approx(expected, abs=0.03)


def test_atari_scores_are_human_normalized_whatever_the_id(scored, command):
    for _ in range(3):
        scored("good", "Pong", 14.6, sticky_actions=0.0)
        scored("good", "Boxing", 24.1, sticky_actions=0.0)
        scored("poor", "ALE/Pong-v5", -20.7, sticky_actions=0.0)
        scored("poor", "Boxing", 24.1, sticky_actions=0.0)
    status, output, warnings = command("compare runs --json")
    result = json.loads(output)
    assert (status, warnings) == (0, "")
    assert [result["agents"][name]["iqm"] for name in ("good", "poor")] == pytest.approx([1.5, 1.0])
    assert result["agents"]["good"]["interval"] == pytest.approx([1.5, 1.5])
    assert [(pair["agent"], pair["probability"]) for pair in result["improvement"]] == [("good", 0.75)]


def test_the_aggregates_and_the_profile_of_atari_scores(scored, command):
    for game, random, human, scores in (
        ("Boxing", 0.1, 12.1, (0.1, 0.3)),
        ("Freeway", 0, 29.6, (0.6, 1.2)),
        ("Enduro", 0, 860.5, (3, 5)),
    ):
        for score in scores:
            scored("bbf", game, random + score * (human - random), sticky_actions=0.0)
    agent = compare("runs").agents["bbf"]
    expected = {"median": 0.9, "mean": 1.7, "iqm": 1.275, "optimality_gap": (0.9 + 0.7 + 0.4) / 6}
    assert {name: agent[name] for name in expected} == pytest.approx(expected)
    assert agent["median_interval"] == pytest.approx([0.6, 1.2])
    assert [6 * point["fraction"] for point in agent["profile"]] == pytest.approx([6, 5, 4, 3, 2, 1, 0])
    assert agent["profile"][3] == {"threshold": 1, "fraction": 0.5, "interval": pytest.approx([2 / 6, 4 / 6])}
    assert "Human-normalized median [95%] 0.900 [0.600, 1.200]" in " ".join(command("compare runs")[1].split())
    thresholds, fractions = plot("runs").axes[-1].lines[0].get_data()
    assert np.interp([0.2, 2], thresholds, fractions) == pytest.approx([5 / 6, 2 / 6])


@pytest.mark.parametrize(
    ("env", "lines"),
    [
        ("CartPole-v1", ["IQM [95%] 18.00 [none] 11.00 [10.00, 12.00]"]),
        ("Boxing", ["median [95%] 1.492 [none] 0.908 [0.825, 0.992]", "Runs above 1 1.00 [none] 0.00 [0.00, 0.00]"]),
    ],
)
def test_single_runs_are_shown_with_no_spread_and_no_interval(env, lines, scored, command):
    for name, score in ("lone", 18), ("pair", 10), ("pair", 12):
        scored(name, env, score, **({"sticky_actions": 0.0} if env == "Boxing" else {}))
    table = " ".join(command("compare runs")[1].split())
    for line in (*lines, f"{env} 18.00 (1) 11.00 ± 1.00 (2)", "lone over pair 1.00 [none]"):
        assert line in table


def test_runs_outside_the_shared_environments_give_no_interval(scored, command):
    for name, env, score in [("lone", "CartPole-v1", 18), *(("pair", "CartPole-v1", score) for score in (10, 12))]:
        scored(name, env, score)
    for score in 1, 2:
        scored("lone", "Acrobot-v1", score)
    found = json.loads(command("compare runs --json")[1])
    assert {name: each["interval"] for name, each in found["agents"].items()} == {"lone": None, "pair": [10, 12]}
    assert [pair["interval"] for pair in found["improvement"]] == [None]
    assert "IQM [95%] 18.00 [none]" in " ".join(command("compare runs")[1].split())


def test_protocols_are_not_mixed_unasked(scored, command):
    scored("dqn", "Pong", 10, sticky_actions=0.25, protocol="machado")
    scored("dqn", "Pong", 10, sticky_actions=0.0)
    for line in ("compare runs", "plot runs --out curves.png"):
        status, _, message = command(line)
        assert status == 2
        assert all(words in message for words in ("machado", "none", "--mix-protocols"))
    status, output, warnings = command("compare runs --mix-protocols --json")
    assert (status, "Protocols differ" in warnings) == (0, True)
    assert "machado has --steps 40000000 and --eval-max-steps 3600, and some runs do not" in warnings
    scores = {name: each["environments"]["Pong"]["mean"] for name, each in json.loads(output)["agents"].items()}
    assert scores == {"dqn (protocol=machado)": 5.5, "dqn (protocol=none)": 10}  # the first by its training episodes


def test_a_few_runs_get_a_warning_about_their_interval(scored):
    for score in range(5):
        scored("dqn", "CartPole-v1", score)
    assert compare("runs").warnings == ["With under 6 runs, an interval is too narrow to cover 95%: dqn."]
    scored("dqn", "CartPole-v1", 5)
    assert not compare("runs").warnings


def test_unequal_terms_are_warned_of_and_variants_kept_apart(scored, command):
    scored("dqn", "Pong", 1, sticky_actions=0.0, lr=0.1)
    scored("dqn", "Pong", 2, steps=2_000, sticky_actions=0.25, lr=0.2)
    _, table, warnings = command("compare runs")
    assert "Budgets differ on Pong: from 1,000 to 2,000" in warnings
    assert "Sticky actions differ" in warnings
    assert "dqn (lr=0.2) over dqn (lr=0.1)" in table


def test_a_setting_whose_name_begins_with_log_makes_a_variant(scored):
    scored("mine", "A-v0", 1, log_std=0), scored("mine", "A-v0", 2, log_std=-1, log_info=["wear"])
    assert list(compare("runs").agents) == ["mine (log_std=0)", "mine (log_std=-1)"]


def test_runs_that_were_scored_on_different_tasks_are_warned_of(scored):
    scored("ppo", "/here/pump.py:make", 1), scored("dqn", "/there/pump.py:make", 1)
    assert len(compare("runs").warnings) == 1  # of lone runs
    scored("sac", "/here/oven.py:make", 2, vary={"gain": [1, 2]}, eval_env_kwargs={"load": 2})
    assert compare("runs").warnings[:3] == [
        "Different environments are counted as make: oven:make, pump:make.",
        "--vary differs between the runs on make.",
        "--eval-env-kwargs differs between the runs on make.",
    ]


@pytest.mark.parametrize(("lengths", "slow"), [([4, 4], 2), ([3, 5], 20)])
def test_where_a_count_of_steps_ends_episodes_runs_are_compared_over_one_time(scored, lengths, slow):
    for number, (name, mean, hours) in enumerate([("slow", 20, 40), ("quick", 8, 4)]):
        scored(name, "Jobs", mean)
        evaluation = {"mean": mean, "lengths": lengths, "durations": [hours] * 2}
        Path(f"runs/{number}/summary.json").write_text(json.dumps({"finished": True, "evaluation": evaluation}))
    result = compare("runs")
    assert {name: each["iqm"] for name, each in result.agents.items()} == {"slow": slow, "quick": 8}
    assert ("from 1 to 10 units of time" in result.warnings[0]) == (slow == 2)


def test_a_task_without_an_end_is_compared_over_one_length(scored):
    for number, (name, rate, steps) in enumerate([("auto", 3, 250), ("ppo", 2, 1_000)]):
        scored(name, "Endless", rate * steps)
        evaluation = {"mean": rate * steps, "episodes": 1, "cut_short": 1, "lengths": [steps]}
        Path(f"runs/{number}/summary.json").write_text(json.dumps({"finished": True, "evaluation": evaluation}))
    result = compare("runs")
    assert {name: each["iqm"] for name, each in result.agents.items()} == {"auto": 750, "ppo": 500}
    assert "Returns are scaled to 250." in result.warnings[0]
    scored("dqn", "Endless", 9)
    Path("runs/2/summary.json").write_text(json.dumps({"finished": False}))
    result = compare("runs")
    assert result.agents["ppo"]["iqm"] == 500
    assert "may be scored on another length" in result.warnings[0]


@pytest.mark.parametrize(
    ("measure", "costs", "better"), [("waste", [], "more"), ("-waste", [], "less"), ("waste", ["waste"], "less")]
)
def test_less_of_a_cost_is_an_improvement(measure, costs, better, scored):
    for number, name in enumerate(["less", "more"]):
        scored(name, "Oven", 0, cost=costs)
        Path(f"runs/{number}/evaluations.csv").write_text(f"step,mean,seconds,waste\n1000,0,9,{number + 1}\n")
    result = compare("runs", measure)
    assert [(pair["agent"], pair["probability"]) for pair in result.improvement] == [(better, 1)]
    assert result.agents["more"]["iqm"] == 2


@pytest.mark.parametrize(
    ("steps", "games", "warning"),
    [(100_004, 100, None), (815, 100, "--steps 100000"), (100_000, 1, "--eval-episodes 100")],
)
def test_a_protocol_is_judged_by_what_was_played(steps, games, warning, scored):
    scored("bbf", "Pong", 1, steps, sticky_actions=0.0, protocol="100k", eval_max_steps=27_000)
    record = json.loads((config := Path("runs/0/config.json")).read_text())
    config.write_text(json.dumps(record | {"settings": record["settings"] | {"steps": 100_000}}))
    summary = {"finished": True, "steps": steps, "evaluation": {"mean": 1, "episodes": games}}
    Path("runs/0/summary.json").write_text(json.dumps(summary))
    found = [each for each in compare("runs").warnings if "protocol" in each]
    assert found == [f"The protocol 100k has {warning}, and some runs do not."] * bool(warning)


def test_the_trials_of_a_race_that_has_not_delivered_are_no_runs(scored):
    scored("auto", "Oven", 1)
    shutil.copytree("runs/0", "runs/racing/trials/first")
    for folder in "runs/racing", "runs/racing/trials":
        shutil.copy("runs/0/config.json", folder)
    assert compare("runs").agents["auto"]["environments"]["Oven"]["scores"] == [1]


def test_small_rewards_keep_their_digits(scored):
    scored("ppo", "A-v0", 0.001), scored("ppo", "A-v0", 0.003)
    assert all(words in str(compare("runs")) for words in ("0.002 ± 0.001 (2)", "0.002 [0.001, 0.003]"))


def test_a_score_that_breaks_a_limit_is_warned_of(scored, command):
    for number, wear in enumerate([4, 6]):
        scored("ppo", "A-v0", wear)
        evaluation = {"mean": wear, "costs": {"wear": wear}, "limits": {"wear": 5}}
        Path(f"runs/{number}/summary.json").write_text(json.dumps({"finished": True, "evaluation": evaluation}))
    assert f"Not known to keep their limits: {Path('runs/1')}." in compare("runs").warnings


def test_a_plot_has_a_panel_for_each_environment_and_keeps_names_as_text(scored, command):
    name = r"_a $\frac{$ <b>"
    for score in (10, 20, 30):
        scored(name, "A-v0", score), scored(name, "B-v0", -score)
    figure = plot("runs")
    assert [axes.get_title() for axes in figure.axes] == ["A-v0", "B-v0", "All 2 environments"]
    assert figure.axes[0].lines[0].get_xydata()[-1] == pytest.approx([1_000, 20])
    assert plot("runs", x="seconds").axes[1].lines[0].get_xydata()[-1] == pytest.approx([10, -20])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == list(compare("runs").agents) == [name]
    assert [command(f"plot runs --out a.{kind}")[0] for kind in ("pdf", "svg")] == [0, 0]
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compare empty", "holds no runs"),
        ("plot nowhere --out a.png", "not a folder"),
        ("plot unplayed --out a.png", "finished episode"),
        ("compare unplayed", "finished episode"),
        ("plot real --out a.txt", "must end in"),
        ("plot real --out nowhere/a.png", "cannot write"),
        ("watch real --video nowhere/a.mp4", "cannot write"),
        ("watch real --video a.avi", "must end in"),
        ("watch empty", "not a run folder"),
        ("export real --out a.bin", "must end in"),
        ("export real --out real/config.json/a.onnx", "cannot write"),
    ],
)
def test_bad_input_gets_one_line(real, command, line, words):
    Path("empty").mkdir()
    shutil.copytree(real, "real"), shutil.copytree(real, "unplayed")
    for table in Path("unplayed").glob("*.csv"):
        table.write_text(table.read_text().splitlines()[0] + "\n")
    status, output, error = command(line)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert words in error


def test_videos_and_the_window_show_each_step(real, command, monkeypatch):
    shown = []
    monkeypatch.setattr(pygame.display, "flip", lambda: shown.append(pygame.display.get_surface().size))
    for flags in ("--video a.webm", "--video a.gif", ""):
        assert command(f"watch {real} --eval-max-steps 6 {flags}")[0] == 0
    assert cv2.VideoCapture("a.webm").get(cv2.CAP_PROP_FRAME_COUNT) == 6
    with Image.open("a.gif") as gif:
        assert (gif.size, gif.n_frames > 1) == ((600, 400), True)
    assert shown == [(600, 400)] * 6


def test_a_run_that_never_reported_success_counts_as_failing(scored):
    for seed in range(2):
        scored("ppo", "Maze", seed + 1)
    Path("runs/0/evaluations.csv").write_text("step,mean,seconds,success\n500,1,4,1.0\n1000,1,9,\n")
    Path("runs/0/episodes.csv").write_text("step,return,seconds,success\n100,0,1,\n1000,1,9,1.0\n")
    assert compare("runs", "success").agents["ppo"]["environments"]["Maze"]["scores"] == [0, 0]
    assert plot("runs/0", measure="success").axes[0].lines[0].get_ydata()[[0, -1]].tolist() == [0, 1]


def test_the_measure_return_is_the_default(scored):
    scored("ppo", "Maze", 3)
    Path("runs/0/evaluations.csv").unlink()
    assert compare("runs", "return") == compare("runs")
