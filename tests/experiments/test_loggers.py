import json
import logging
import random
from pathlib import Path

import gymnasium
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from all import train
from all.logging import Logger
from tests.tasks import Counting

SMALL = {"steps": 80, "hidden": [4], "eval_every": 0, "eval_episodes": 1, "quiet": True, "checkpoint_every": 40}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stopped_and_resumed(**settings):
    run = train("dqn", Counting, out="r", on_checkpoint=lambda _: False, **SMALL, **settings)
    first = json.loads(Path("r/trackers.json").read_text())
    assert run.summary["steps"] == 40
    run.resume(quiet=True)
    assert json.loads(Path("r/trackers.json").read_text()) == first
    return first


def scalars(folder):
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_mlflow_gets_one_run_across_a_resume():
    import mlflow

    identity = stopped_and_resumed(log="mlflow")["mlflow"]
    client = mlflow.MlflowClient(identity["store"])
    (run,) = client.search_runs([client.get_experiment_by_name("all").experiment_id])
    assert (run.info.run_id, run.info.status, run.data.params["hidden"]) == (identity["id"], "FINISHED", "[4]")
    history = client.get_metric_history(identity["id"], "train/return")
    assert sorted((each.step, each.value) for each in history) == scalars("r")["train/return"]


def test_wandb_gets_one_id_across_a_resume(monkeypatch, tmp_path):
    import wandb

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    try:
        identity = stopped_and_resumed(log="wandb")["wandb"]
    finally:
        wandb.teardown()
    files = list(Path("r/wandb").glob("offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{identity['id']}.wandb"}
    written = b"".join(file.read_bytes() for file in files)
    assert b"train/return" in written
    assert b"eval/return/mean" in written
    assert b"replay_start_size" in written


class Lines(Logger):
    def __init__(self, folder):
        self.file = (folder / "lines.txt").open("a")

    def add_scalar(self, tag, value, step):
        random.random()
        print(tag, step, value, file=self.file)

    def close(self):
        self.file.close()


class Broken(Logger):
    def add_scalar(self, tag, value, step):
        raise OSError("no route")


def test_a_users_logger_gets_what_tensorboard_does_and_a_broken_one_costs_nothing(caplog):
    with caplog.at_level(logging.WARNING, "all"):
        train("dqn", Counting, out="r", log=[Broken, Lines], **SMALL)
    assert caplog.text.count("Going on without the logger Broken, which raised OSError: no route") == 1
    lines = [line.split() for line in Path("r/lines.txt").read_text().splitlines()]
    assert sorted((tag, int(step)) for tag, step, _ in lines) == sorted(
        (tag, step) for tag, points in scalars("r").items() for step, _ in points
    )


class Telling(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest, _ = super().step(action)
        return observation, *rest, {"count": observation[0], "deep": {"won": True}, "word": "a"}


def test_info_is_averaged_over_steps_and_over_episode_ends():
    settings = SMALL | {"steps": 60, "log_info": ["count", "deep.won"], "wrapper": Telling}
    train("dqn", Counting, out="r", **settings)
    logged = {tag: {value for _, value in points} for tag, points in scalars("r").items() if tag.startswith("env/")}
    assert logged == {"env/count": {2}, "env/count/final": {3}, "env/deep.won": {1}, "env/deep.won/final": {1}}
