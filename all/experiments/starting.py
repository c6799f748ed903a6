"""Starting or continuing what was asked for: one agent's run, one that lasts for a `--time`, or `auto`."""

import time
from contextlib import closing
from dataclasses import replace
from typing import Any

from all.core import Interrupted
from all.core.ranks import torchrun_ranks
from all.datasets import Dataset
from all.experiments import launch
from all.experiments.auto import study
from all.experiments.auto.opening import entrants, for_a_log, races
from all.experiments.training.checkpoints import resume_advice
from all.experiments.training.options import RunOptions, Stages
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset
from all.presets.run_settings import RunSettings
from all.storage.files import read_json
from all.storage.folder import RunFolder
from all.storage.record import given_settings, read_record


def start(
    builder: RunBuilder, out: launch.PathLike | None, resume: bool, options: RunOptions, allow_changes: bool = False
) -> tuple[RunFolder, dict[str, Any]]:
    """Train into a new folder or, with `resume`, go on with the same run. Gives the folder and its live objects."""
    if races(builder):
        return study.start(builder, out, resume, options, allow_changes)
    began, (builder, dataset) = time.monotonic(), _plain(builder)
    with closing((stages := Stages()).loggers):
        options = replace(options, stages=stages)
        folder, given = launch.start(builder, out, resume, options, allow_changes, dataset)
        _use_up_time(folder, {**given, "trust": True}, options, began)
    return folder, given


def resume_run(
    folder: RunFolder, given: dict[str, Any], options: RunOptions, steps: int | None = None, device: str | None = None
) -> None:
    """`steps` is a new total, which takes the place of any `--time`."""
    changes: dict[str, Any] = {} if steps is None else {"steps": RunSettings(steps=steps).steps, "time": None}
    if device:
        changes["device"] = str(device)
    if folder.trials.exists():
        study.resume(folder, given, options, **changes)
    else:
        with closing((stages := Stages()).loggers):
            began, options = time.monotonic(), replace(options, stages=stages)
            launch.resume_run(folder, given, options, **changes)
            _use_up_time(folder, given, options, began)


def resolve(builder: RunBuilder) -> tuple[RunPreset, Dataset | None]:
    """The run's preset or, for `auto`, one that stands for it. It refuses what training would."""
    return (entrants(builder).preset, None) if races(builder) else launch.resolve(*_plain(builder))


def require_resumable(builder: RunBuilder, folder: RunFolder) -> None:
    """Refuse a folder that holds anything but this very run."""
    if races(builder):
        study.require_resumable(entrants(builder), folder)
    else:
        launch.require_resumable(_plain(builder)[0], folder)


def _plain(builder: RunBuilder) -> tuple[RunBuilder, Dataset | None]:
    return for_a_log(builder) if builder.is_auto and builder.settings.get("dataset") is not None else (builder, None)


def _use_up_time(folder: RunFolder, given: dict[str, Any], options: RunOptions, began: float) -> None:
    """Doubling the steps stretches the schedules, so no clock has to say how long they are. All the doublings share
    one `--max-time`."""
    while not torchrun_ranks() and (summary := read_json(folder.summary))["finished"]:
        record = read_record(folder.config)
        run = RunSettings.pick(record["settings"])
        if "steps" in given_settings(record) or not (
            run.time and run.steps and summary["seconds"] < run.training_seconds
        ):
            return
        if stop := options.stages and options.stages.stop:  # it may have come as the last doubling ended
            if stop.signals.received:
                raise Interrupted(stop.signals.received, resume_advice(f"Step {run.length:,} is saved", folder.path))
            if stop.is_requested:
                return
        left = options.max_time and max(began + options.max_time - time.monotonic(), 1e-3)
        launch.resume_run(folder, given, replace(options, max_time=left), steps=2 * run.steps)
