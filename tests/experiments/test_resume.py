import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from all import Run, load
from all.core import InputError, Interrupted, RunError
from all.experiments import save_clock
from all.memory import ring
from all.presets.run_settings import RunSettings
from all.storage import files
from all.storage.checkpoint import Checkpoint
from examples.oven import Oven
from tests.agents.forms import forms, is_offline, logged
from tests.experiments.runs import outcome, start, stop
from tests.helpers import close
from tests.tasks import Counting

STORED = Path(__file__).parent / "stored"
ENVIRONMENTS = {"discrete": "CartPole-v1", "continuous": "Pendulum-v1"}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The usual short run, never stopped."""
    return start(tmp_path_factory.mktemp("whole"))


def assert_resumes_exactly(folder, *arguments, **settings):
    whole = start(folder / "whole", *arguments, **settings)
    run = start(folder / "stopped", *arguments, on_checkpoint=stop, **settings)
    sittings = 1
    while not run.summary["finished"]:
        run, sittings = Run(run.path).resume(quiet=True, on_checkpoint=stop), sittings + 1
    assert sittings >= 3
    assert whole.summary["updates"] >= 2
    assert outcome(run) == outcome(whole)


@pytest.mark.parametrize(("name", "kind"), list(forms(distinct=True)))
def test_every_agent_resumes_exactly(name, kind, tmp_path):
    env, settings = ENVIRONMENTS[kind], {"steps": 110}
    if is_offline(name):  # it stops once within the dataset's updates, and once online
        intervals = {"checkpoint_every": 7, "eval_every": 999, "max_episode_steps": 5}
        settings = {"dataset": logged(env, 40), "updates": 10, "steps": 10, **intervals}
    assert_resumes_exactly(tmp_path, name, env, **settings)


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        (
            "td3",
            "Pendulum-v1",
            {"noise": "ou", "bootstrap": True, "reward_scaler": "standard", "norm": "batch", "n_envs": 3},
        ),
        ("dqn", "CartPole-v1", {"frame_stack": 3, "body": "all.bodies:TimeFeature", "optimizer": "torch.optim:AdamW"}),
        (
            "ppo",
            "Breakout",
            {
                "preset": "bodies",
                "frame_size": 20,
                "encoder": "small",
                "steps": 100,
                "eval_episodes": 1,
                "eval_every": 999,
            },
        ),
    ],
)
def test_so_do_noise_scalers_bodies_and_other_optimizers(name, env, settings, tmp_path):
    assert_resumes_exactly(tmp_path, name, env, **settings)


def test_so_do_batches_that_were_drawn_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr("all.memory.prefetch.STALE_SHARE", 0.5)  # or so small a buffer is drawn one batch at a time
    assert_resumes_exactly(tmp_path, held_noise=0)
    stopped = start(tmp_path / "first", on_checkpoint=stop, held_noise=0)
    agent = Checkpoint(stopped.path / "checkpoint").load()["agent"]
    assert agent["prefetcher"]["waiting"]


def test_more_steps_stretch_the_schedules_that_came_from_the_old_total(tmp_path, capsys):
    def last_rate(run):
        events = EventAccumulator(str(run.path)).Reload()
        return {e.step: e.value for e in events.Scalars(next(t for t in events.Tags()["scalars"] if "lr" in t))}[300]

    settings = {"n_envs": 1, "n_steps": 10, "eval_every": 0, "eval_episodes": 0}
    fresh = start(tmp_path / "fresh", "ppo", steps=400, **settings)
    run = start(tmp_path / "stretched", "ppo", steps=100, **settings).resume(400)
    assert "Schedules now run over 400 steps, not 100" in capsys.readouterr().err
    assert last_rate(run) == pytest.approx(last_rate(fresh))


def test_more_steps_leave_schedules_that_were_chosen(tmp_path):
    whole = start(tmp_path / "whole", eval_every=100, schedule_steps=100)
    run = start(tmp_path / "half", eval_every=100, steps=100, schedule_steps=100).resume(200, quiet=True)
    assert outcome(run) == outcome(whole)
    with pytest.raises(InputError, match="already taken 200"):
        run.resume(150)
    assert run.config["settings"]["steps"] == 200


def test_the_target_interval_stays_the_same_across_reloads(tmp_path):
    settings = {
        "n_envs": 4,
        "target_update_frequency": 1000,
        "update_frequency": 100,
        "replay_start_size": 0,
        "n_steps": 1,
    }
    run, counters = (
        start(
            tmp_path, steps=2400, checkpoint_every=600, eval_every=0, eval_episodes=0, on_checkpoint=stop, **settings
        ),
        [],
    )
    for _ in range(4):
        agent = Checkpoint(tmp_path / "checkpoint").load()["agent"]
        counters.append((agent["updates"], agent["q"]["target_network"]["updates"]))
        run.resume(quiet=True, on_checkpoint=stop)
    assert counters == [(6, 6), (12, 2), (18, 8), (24, 4)]


def test_a_loaded_scaler_is_the_saved_one_and_predicting_leaves_it(tmp_path):
    class Centred(Counting):
        def step(self, action):
            observation, *rest = super().step(action)
            return 90 + 20 * (observation % 2), *rest

        def reset(self, **options):
            return super().reset(**options)[0] + 90, {}

    start(
        tmp_path,
        env=Centred,
        steps=100,
        max_episode_steps=None,
        env_kwargs={"length": 999},
        eval_every=0,
        eval_episodes=0,
    )
    agent = load(tmp_path)
    scaler = next(
        layer for layer in agent._evaluator._exploit.__self__.networks().modules() if hasattr(layer, "observe")
    )
    agent.predict([5000.0])
    assert scaler(torch.tensor([110.0])).item() == pytest.approx(1, abs=1e-3)


def test_a_run_saved_on_a_gpu_opens_on_a_cpu(tmp_path):
    has_gpu = torch.cuda.is_available()
    run = start(tmp_path, on_checkpoint=stop, device="cuda" if has_gpu else "cpu")
    if not has_gpu:  # files hold no device, so these two entries are all that a GPU changes
        (tmp_path / "config.json").write_text(json.dumps(run.config).replace('"cpu"', '"cuda"'))
        checkpoint = Checkpoint(tmp_path / "checkpoint")
        state = checkpoint.load()
        checkpoint.save({**state, "random": {**state["random"], "cuda": torch.zeros(16, dtype=torch.uint8)}})
        with pytest.raises(InputError, match="--device cuda is not available"):
            run.resume()
    assert run.evaluate(1).episodes == 1
    assert run.resume(device="cpu", quiet=True).summary["finished"]


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.iterdir()))
def test_stored_runs_of_every_format_version_open_and_resume(name, tmp_path):
    run = Run(shutil.copytree(STORED / name, tmp_path / name))
    expected = json.loads((run.path / "expected.json").read_text())
    policy = load(run.path, player=expected.get("player"))
    close(policy.predict(expected["observations"], deterministic=True)[0], expected["actions"], 1e-5)
    episodes, updates = run.episodes, run.summary["updates"]
    summary = run.resume(quiet=True).summary
    assert summary["finished"]
    assert summary["updates"] > updates > 0
    assert run.episodes[: len(episodes)] == episodes
    # What the release that stored the run reached, when it resumed it.
    weights = files.read_tree(run.path / "policy.safetensors").values()
    assert sum(each.double().abs().sum().item() for each in weights) == pytest.approx(expected["final_weight_sum"])
    # What is saved now names no private attribute, which could then never be renamed.
    saved = saved_names(Checkpoint(run.path / "checkpoint").load())
    assert {"agent", "journal"} < saved
    assert [name for name in saved if name.startswith("_") and not name.endswith("__")] == []


def saved_names(tree):
    items = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, (list, tuple)) else ()
    return {name for key, item in items for name in (str(key), *saved_names(item))}


def test_curves_are_trimmed_back_to_the_checkpoint(tmp_path):
    def crash(episode):
        if episode["step"] > 150:
            raise ZeroDivisionError

    whole = start(tmp_path / "whole", eval_every=40, checkpoint_every=100)
    with pytest.raises(ZeroDivisionError):
        start(tmp_path / "crashed", eval_every=40, checkpoint_every=100, on_episode=crash)
    run = Run(tmp_path / "crashed")
    assert run.evaluations[-1]["step"] > run.summary["steps"] == 100
    with (run.path / "episodes.csv").open("a") as file:
        file.write("170,0,1")
    assert outcome(run.resume(quiet=True)) == outcome(whole)
    resumed, reference = (EventAccumulator(str(each.path)).Reload() for each in (run, whole))
    for tag in ("train/return", "loss/q", "eval/return/mean"):
        assert [(e.step, e.value) for e in resumed.Scalars(tag)] == [(e.step, e.value) for e in reference.Scalars(tag)]


def test_a_checkpoint_writes_only_new_replay_and_drops_the_old(tmp_path, monkeypatch):
    monkeypatch.setattr(ring, "BLOCK_ITEMS", 16)
    listings = []

    def list_blocks(event):
        listings.append({(file.name, file.stat().st_mtime_ns) for file in tmp_path.glob("checkpoint/block-*")})

    start(
        tmp_path,
        steps=500,
        replay_buffer_size=300,
        checkpoint_every=25,
        update_frequency=100,
        eval_every=999,
        on_checkpoint=list_blocks,
    )
    before, after = listings[-4:-2]
    assert len(after - before) < len(after) / 4
    assert len(after) <= len(listings[13]) * 1.2


@pytest.mark.parametrize("failing_write", [1, 3, 9])
def test_a_full_disk_keeps_the_last_checkpoint(failing_write, whole, tmp_path, monkeypatch):
    run = start(tmp_path / "run", on_checkpoint=stop)
    real, calls = os.fsync, []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) >= 4 + failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"No space left on device. Step 45 is saved"):
        patch.setattr(os, "fsync", fsync)
        run.resume(quiet=True)
    assert not list(run.path.rglob("*.partial"))
    assert outcome(run.resume(quiet=True)) == outcome(whole)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("dqn", {"prioritized": True, "n_steps": 3}), ("dqn", {"n_envs": 3}), ("ppo", {"core": "gru"})],
)
def test_when_checkpoints_are_taken_changes_nothing(name, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("all.memory.prefetch.STALE_SHARE", 0.5)
    taken, settings = [], {**settings, "steps": 90, "checkpoint_every": 999}
    always = start(tmp_path / "always", name, checkpoint_seconds=1e-9, on_checkpoint=taken.append, **settings)
    assert len(taken) > 20
    assert outcome(always) == outcome(start(tmp_path / "never", name, **settings))


@pytest.mark.parametrize(("cost", "interval"), [(0.1, 60), (3, 150)])
def test_a_checkpoint_is_due_each_minute_unless_that_would_cost_over_two_percent(cost, interval, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(save_clock.time, "monotonic", lambda: now[0])
    clock = save_clock.SaveClock(RunSettings())
    assert clock.due == 60
    for _ in range(2):
        with clock.saving():
            now[0] += cost
    assert clock.due - now[0] == pytest.approx(interval)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_the_readmes_oven_resumes_exactly(name, tmp_path, caplog):
    assert_resumes_exactly(tmp_path, name, Oven, max_episode_steps=None)
    assert not caplog.records


def test_without_replaying_only_the_episodes_under_way_are_lost(tmp_path, caplog):
    settings = {"env_kwargs": {"length": 7}, "replay_actions": "off"}
    run = start(tmp_path, "dqn", Counting, on_checkpoint=stop, **settings).resume(quiet=True)
    assert "Starting new episodes" in caplog.text
    assert {(row["return"], row["length"]) for row in run.episodes} == {(7, 7)}


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_signals_save_and_stop(name, tmp_path):
    number, handler = getattr(signal, name), signal.getsignal(getattr(signal, name))
    with pytest.raises(Interrupted, match=name):
        start(tmp_path, on_episode=lambda episode: signal.raise_signal(number))
    run = Run(tmp_path)
    assert run.summary["steps"] == run.episodes[0]["step"]
    assert signal.getsignal(number) == handler


def test_a_second_interrupt_stops_at_once(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        start(tmp_path, on_episode=lambda episode: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert not (tmp_path / "checkpoint").exists()
    assert Run(tmp_path).resume(quiet=True).summary["finished"]


def test_max_time_saves_and_stops(tmp_path):
    summary = start(tmp_path, steps=10**8, compile="off", max_time=0.3).summary
    assert not summary["finished"]


def test_one_folder_has_one_writer(tmp_path):
    def intrude(event):
        with pytest.raises(InputError, match="another process"):
            Run(tmp_path).resume()
        return False

    assert start(tmp_path, on_episode=intrude).summary["episodes"] == 1


def test_the_same_command_continues_and_a_changed_one_is_refused(tmp_path):
    start(tmp_path, resume=True, on_checkpoint=stop)
    with pytest.raises(InputError, match="add --resume"):
        start(tmp_path)
    with pytest.raises(InputError, match=r"started with --lr 0.001, not 0.5"):
        start(tmp_path, resume=True, lr=0.5)
    summary = start(tmp_path, resume=True).summary
    assert summary["finished"]
    assert start(tmp_path, resume=True).summary == summary


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("pattern", "damage", "words"),
    [
        ("checkpoint/state.*", flip_a_bit, "is damaged"),
        ("checkpoint/state.*", halve, "is damaged"),
        ("checkpoint/state.*", Path.unlink, "is missing"),
        ("checkpoint/block-*", flip_a_bit, "is damaged"),
        ("checkpoint/block-*", Path.unlink, "is missing"),
        ("config.json", halve, "is not valid JSON"),
        ("config.json", Path.unlink, "is missing"),
    ],
)
def test_damage_is_named(pattern, damage, words, tmp_path):
    start(tmp_path, on_checkpoint=stop)
    file = next(tmp_path.glob(pattern))
    damage(file)
    with pytest.raises(InputError, match=words) as error:
        Run(tmp_path).resume(quiet=True)
    assert file.name in str(error.value)


@pytest.mark.parametrize("damage", [flip_a_bit, halve, Path.unlink])
@pytest.mark.parametrize("part", ["state", "block"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(part, damage, whole, tmp_path, caplog):
    run = start(tmp_path / "run", on_checkpoint=stop)
    earlier = set(run.path.glob("checkpoint/block-*"))
    run.resume(quiet=True, on_checkpoint=stop)
    damage(next(file for file in run.path.glob(f"checkpoint/{part}*") if file not in earlier))
    assert outcome(run.resume(quiet=True)) == outcome(whole)
    assert "goes on from the checkpoint before it" in caplog.text


@pytest.mark.parametrize("damage", [halve, Path.unlink])
@pytest.mark.parametrize("name", ["episodes.csv", "evaluations.csv", "summary.json", "policy.safetensors"])
def test_a_whole_checkpoint_resumes_without_the_other_files(name, damage, whole, tmp_path, caplog):
    run = start(tmp_path / "run", on_checkpoint=lambda event: event["step"] < 90)
    damage(run.path / name)
    assert outcome(run.resume(quiet=True))[1:] == outcome(whole)[1:]
    assert run.episodes[-1]["step"] == whole.episodes[-1]["step"]
    assert not name.endswith(".csv") or name in caplog.text


def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch):
    start(tmp_path, on_checkpoint=stop)
    monkeypatch.setattr(files, "FORMAT_VERSION", 0)
    for read in (load, lambda path: Checkpoint(path / "checkpoint").load()):
        with pytest.raises(InputError, match="format version 3, but this release reads up to 0"):
            read(tmp_path)
