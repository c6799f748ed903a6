import json
import sys
import tomllib
from pathlib import Path

import pytest

from all import Run
from all.studies.sweeps.board import Board
from all.studies.sweeps.plan import _entries, pairs, parse_seeds
from all.studies.sweeps.search import Search
from all.studies.sweeps.space import SearchSpace

TASKS = Path(__file__).parents[1] / "tasks.py"
SMALL = "--steps 60 --hidden 4 --eval-episodes 1 --eval-max-steps 20"


def test_seeds_are_ranges_and_lists():
    assert parse_seeds("0-2, 7,1") == [0, 1, 2, 7]


def test_sets_of_games_have_names():
    small, large = ([entry.name for entry in _entries(words, "env")] for words in ("Pong,Atari26", "atari26,atari57"))
    assert (len(small), len(large), small[-1]) == (26, 57, "UpNDown")


def test_variants_shared_settings_and_a_repeat(command):
    Path("slow.toml").write_text('agent = "dqn"\nlr = 1e-5\nreplay_start_size = 30')
    Path("short.toml").write_text("max_episode_steps = 5")
    line = f"sweep 'a2c,$(x) y=slow.toml' cartpole,short=short.toml --out s {SMALL} --n-envs 2 --replay-buffer-size 99"
    status, table, _ = command(line)
    assert (status, table.splitlines()[-1]) == (0, "4 done")
    plain, variant = Run("s/a2c/CartPole-v1/seed-0"), Run("s/x_y/short/seed-0")
    assert "replay_buffer_size" not in plain.config["settings"]
    assert [variant.config["settings"][name] for name in ("lr", "replay_buffer_size")] == [1e-5, 99]
    assert {episode["length"] for episode in variant.episodes} == {5}
    scores = json.loads(command("compare s --json")[1])["agents"]
    assert {name: set(each["environments"]) for name, each in scores.items()} == {
        name: {"CartPole-v1", "short"} for name in ("a2c", "$(x) y")
    }

    written = {file: file.stat().st_mtime_ns for file in Path("s").glob("*/*/*/*")}
    assert command(line)[:2] == (0, table)
    assert command(line + " --seeds 0-1 --lr 0.1")[0] == 2
    assert {file: file.stat().st_mtime_ns for file in Path("s").glob("*/*/*/*")} == written


def test_a_failure_stops_no_other_job_and_is_tried_again(command):
    Path("switch").touch()
    Path("faulty.toml").write_text(f'env = "{TASKS}:Faulty"\nenv_kwargs = {{ fault = "raises", switch = "switch" }}')
    line = f"sweep dqn faulty=faulty.toml,CartPole-v1 --out s --jobs 1 {SMALL}"
    status, _, message = command(line.replace("-v1", "-v1,Pendulum-v1"))
    assert status == 1
    assert "2 of 3 runs failed" in message
    assert "environment Faulty, at step" in message
    assert "dqn cannot act in the continuous" in message
    assert Run("s/dqn/CartPole-v1/seed-0").summary["finished"]
    Path("switch").unlink()
    assert command(line)[0] == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dqn,pop CartPole-v1", "did you mean 'ppo'"),
        ("dqn CartPole-v1,Nowhere", "unknown environment"),
        ("dqn,DQN CartPole-v1", "share the folder"),
        ("dqn,ppo,x=empty.toml CartPole-v1", 'agent = "ppo"'),
        ("dqn,ppo CartPole-v1 --lrr 1", "did you mean '--lr'"),
        ("dqn,ppo CartPole-v1 --lr -1", "--lr must be above 0"),
        ("dqn CartPole-v1 --seeds 4-0", "--seeds must be"),
        ("dqn CartPole-v1 --seeds 0-99999999999", "at most 10,000"),
        ("dqn CartPole-v1 --seed 1", "--seeds"),
        ("dqn CartPole-v1 --jobs 0", "--jobs must be at least 1"),
        ("dqn CartPole-v1 --search empty.toml", "settings to tune"),
        ("dqn CartPole-v1 --search number.toml", "list of choices"),
        ("dqn CartPole-v1 --search negative.toml", "--lr must be above 0"),
        ("dqn CartPole-v1 --slurm 'comment=a\nb'", "name=value"),
        ("dqn CartPole-v1 --slurm time=2:00:00", "in minutes"),
        ("dqn CartPole-v1 --out empty.toml/s", "cannot write to"),
    ],
)
def test_a_wrong_sweep_starts_nothing(command, words, message):
    for name, text in {"empty": "", "number": "lr = 1", "negative": "lr = { low = -1.0, high = 1.0 }"}.items():
        Path(f"{name}.toml").write_text(text)
    status, output, error = command(f"sweep --out s {words}")
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not Path("s").exists()


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("submitit", "sweep dqn CartPole-v1 --out s --slurm", "slurm"),
        ("optuna.distributions", "sweep dqn CartPole-v1 --out s --search lr.toml", "search"),
        ("wandb", "train dqn CartPole-v1 --out s --log wandb", "wandb"),
        ("mlflow", "train dqn CartPole-v1 --out s --log mlflow", "mlflow"),
    ],
)
def test_a_missing_extra_is_named(command, monkeypatch, module, line, extra):
    Path("lr.toml").write_text("lr = [0.1]")
    monkeypatch.setitem(sys.modules, module, None)
    status, _, error = command(line)
    assert (status, Path("s").exists()) == (2, False)
    assert f'pip install "all-rl[{extra}]"' in error


def test_a_search_writes_its_best_as_a_config_and_can_be_extended(command):
    ranges = "lr = { low = 1e-4, high = 1e-1, log = true }\nhidden = [[3], [2, 2]]\n"
    Path("space.toml").write_text(ranges + "trials = 2")
    line = "sweep a2c CartPole-v1 --out s --search space.toml --steps 60 --n-envs 2 --n-steps 4 --eval-episodes 2"
    line += """ --env-kwargs '{"render_mode": null}'"""
    assert command(line)[0] == 0
    first = json.loads(Path("s/a2c/CartPole-v1/trials.json").read_text())["trials"]
    Path("space.toml").write_text(ranges + "trials = 3")
    assert command(line)[0] == 0
    trials = json.loads(Path("s/a2c/CartPole-v1/trials.json").read_text())["trials"]
    assert (trials[:2], len({trial["drawn"]["lr"] for trial in trials})) == (first, 3)

    runs = [Run(f"s/a2c/CartPole-v1/trial-{number}/seed-0") for number in range(3)]
    best = max(runs, key=lambda run: run.summary["evaluation"]["mean"])
    assert tomllib.loads(Path("s/best.toml").read_text())["lr"] == best.config["settings"]["lr"]
    assert command("train a2c CartPole-v1 --config s/best.toml --out again")[0] == 0
    assert Path("again/policy.safetensors").read_bytes() == (best.path / "policy.safetensors").read_bytes()
    assert "is for the agent a2c" in command("train ppo CartPole-v1 --config s/best.toml")[2]
    assert "other seeds" in command(line + " --seeds 5")[2]


class Scripted:
    """Each job evaluates once for each look at it, at a level that the script gives its trial."""

    capacity, poll_every = 1, 0

    def __init__(self, levels):
        self.levels, self.running = levels, set()

    def start(self, jobs):
        for job in jobs:
            job.folder.mkdir(parents=True)
            (job.folder / "evaluations.csv").write_text("step,mean\n")
            self.running.add(job)

    def alive(self):
        for job in list(self.running):
            with (job.folder / "evaluations.csv").open("a") as file:
                file.write(f"1,{self.levels[int(job.folder.parent.name[-1])]}\n")
            if len(job.evaluations) == 5:
                (job.folder / "summary.json").write_text('{"finished": true}')
                self.running.remove(job)
        return self.running

    def stop(self, job):
        self.running.remove(job)


def test_a_repeated_search_tries_its_failed_trials_again(tmp_path):
    (pair,) = pairs("a2c", "CartPole-v1", tmp_path, None, None, {})
    search = Search(pair, [0], SearchSpace(1, {"lr": [0.1]}), board := Board(Scripted([])))
    search.draw()
    board.status |= dict.fromkeys(board.status, "failed")
    search.review()
    assert [trial.state for trial in search.trials] == ["fail"]
    repeated = Search(pair, [0], SearchSpace(1, {"lr": [0.1]}), board := Board(Scripted([7])))
    while board.is_busy:
        board.step()
        repeated.review()
    assert [(trial.state, trial.score) for trial in repeated.trials] == [("complete", 7)]


def test_an_endless_tasks_trials_are_scored_by_the_step(tmp_path):
    (job,) = pairs("a2c", "CartPole-v1", tmp_path, None, None, {})
    job.folder.mkdir(parents=True)
    evaluation = {"mean": -102, "reward_per_step": -1, "pieces_of": 102}
    (job.folder / "summary.json").write_text(json.dumps({"finished": True, "evaluation": evaluation}))
    assert job.score == -1


@pytest.mark.parametrize(("lengths", "scores"), [([4, 4], [20, 80, 40]), ([3, 5], [20, 8, 12])])
def test_a_search_does_not_favour_slow_jobs_where_a_count_of_steps_ends_episodes(lengths, scores, tmp_path):
    [pair] = pairs("a2c", "CartPole-v1", tmp_path, None, None, {})
    for mean, hours in (20, 40), (8, 4), (12, 12):
        search = Search(pair, [0], SearchSpace(3, {"lr": [0.1, 0.2]}), board := Board(Scripted([])))
        search.draw()
        [job] = board.having("waiting")
        job.folder.mkdir(parents=True)
        evaluation = {"mean": mean, "lengths": lengths, "durations": [hours] * 2}
        (job.folder / "summary.json").write_text(json.dumps({"finished": True, "evaluation": evaluation}))
        board.add(job)
        search.review()
    assert [trial.score for trial in search.trials] == pytest.approx(scores)


def test_a_trial_below_the_median_is_pruned_with_its_other_seeds(tmp_path):
    (pair,) = pairs("a2c", "CartPole-v1", tmp_path, None, None, {})
    board = Board(Scripted([1, 5, 9, 4, 10]))
    search = Search(pair, [0, 1], SearchSpace(5, {"lr": [0.1, 0.2]}), board)
    while search.wants_more:
        search.draw()
        while board.is_busy:
            board.step()
            search.review()
    assert [trial.state for trial in search.trials] == ["complete"] * 3 + ["pruned", "complete"]
    assert [len(job.evaluations) for job in board.having("pruned")] == [2, 0]
    assert search.best == 4
    repeated = Search(pair, [0, 1], SearchSpace(5, {"lr": [0.1, 0.2]}), again := Board(Scripted([])))
    assert (again.status, repeated.best) == (board.status, 4)


@pytest.mark.parametrize("line", ["ppo CartPole-v1 --config {}", "old={} CartPole-v1"])
def test_an_earlier_releases_config_gives_a_sweep_that_runs_settings(command, line):
    config = Path(__file__).parents[1] / "experiments" / "stored" / "v1-ppo" / "config.json"
    assert command(f"sweep {line.format(config)} --out s")[0] == 0
    assert command(f"train ppo CartPole-v1 --config {config} --out alone")[0] == 0
    [swept] = Path("s").glob("*/*/seed-0")
    assert Run(swept).config["settings"] == Run("alone").config["settings"]
    assert Run(swept).config["settings"]["advantage_rollouts"] == 0


@pytest.mark.parametrize(("wears", "best"), [([9, 4, 5], 2), ([9, 8, 7], 0)])
def test_a_search_prefers_trials_that_keep_their_limits(command, wears, best):
    Path("space.toml").write_text("trials = 3\nlr = { low = 1e-4, high = 1e-1 }")
    [pair] = pairs("a2c", "CartPole-v1", Path("s"), None, None, {})
    board = Board(Scripted([]))
    search = Search(pair, [0], SearchSpace.read("space.toml"), board)
    for mean, wear in zip([30, 10, 20], wears, strict=True):
        search.draw()
        [job] = board.having("waiting")
        job.folder.mkdir(parents=True)
        evaluation = {"mean": mean, "costs": {"wear": wear}, "limits": {"wear": 5}}
        (job.folder / "summary.json").write_text(json.dumps({"finished": True, "evaluation": evaluation}))
        board.add(job)
        search.review()
    assert search.best == best
    assert ("No trial is known to keep" in search.write_best(Path("best.toml"))) == (min(wears) > 5)
