"""Starting a run, and continuing one."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from all.core import InputError
from all.core.devices import running_on
from all.core.ranks import torchrun_ranks
from all.core.settings import convert, flag
from all.datasets import Dataset, read_dataset
from all.environments.source import EnvironmentSettings, Source
from all.experiments.inheritance import inherited_settings
from all.experiments.offline.training_data import read_for_spaces
from all.experiments.process import StopSignals, torch_for_run
from all.experiments.together import Leader, follow, leading
from all.experiments.training import Sitting, Training
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset
from all.presets.run_settings import RunSettings
from all.storage.config_file import read_settings
from all.storage.files import read_json
from all.storage.folder import RunFolder
from all.storage.record import (
    OBJECT_SETTINGS,
    describe,
    read_record,
    restore_preset,
    restore_source,
    warn_of_traps,
)

PathLike = str | os.PathLike[str]
_CHOSEN_BY_MACHINE = ("device", "threads", "precision")


def start(
    builder: RunBuilder, out: PathLike | None, resume: bool, sitting: Sitting, root: PathLike = "runs"
) -> tuple[RunFolder, dict[str, Any]]:
    """Train into a new folder or, with `resume`, go on with the same run. Gives the folder and its live objects."""
    folder, ranks = None if out is None else RunFolder(out), torchrun_ranks()
    if resume and folder is None:
        raise InputError("--resume needs --out, the folder to continue")
    if ranks and ranks.rank:
        given = objects_of(builder, resolve(builder)[0])
        return follow(ranks, given), given
    is_continued = resume and folder is not None and folder.config.exists()
    if folder and not is_continued:
        folder.require_vacant()
    preset, dataset = resolve(builder)
    record, given = describe(builder, preset), objects_of(builder, preset)
    if folder and is_continued:
        _require_unchanged(read_record(folder.config), record, builder.settings, folder)
        carry_on(folder, given, sitting, {})
        return folder, given
    warn_of_traps(record)
    with leading(ranks) as outcome, ExitStack() as resources:
        signals, training = _prepare(preset, builder.source, sitting, resources)
        training.begin(dataset)
        del dataset  # replay has its own copy
        folder = folder or RunFolder.new(preset.name, training.subject, root)
        outcome.append(folder.path)
        resources.enter_context(folder.locked(sitting.lock_patience))
        folder.require_vacant()  # again, now that nobody else can be starting in it
        training.run(folder, {**record, "ranks": ranks.size} if ranks else record, signals)
    return folder, given


def resolve(builder: RunBuilder) -> tuple[RunPreset, Dataset | None]:
    """The preset, and the dataset if that had to be read for its spaces."""
    asked, dataset = RunSettings.pick(builder.settings), None
    if asked.dataset is None and asked.init is None and builder.recipe.offline:
        raise InputError(f"{builder.title} learns from logged data: give it a --dataset, or a run to --init from")
    if builder.source is None and asked.dataset is None:
        raise InputError(f"{builder.title} needs an environment to train in, or a dataset")
    if builder.source is None:
        dataset = read_for_spaces(builder)
    preset = builder.build((dataset.observation_space, dataset.action_space) if dataset else None)
    # Gradients cross between ranks in the middle of an update, which a graph cannot hold.
    return preset.with_run(compile="off") if torchrun_ranks() else preset, dataset


def require_resumable(builder: RunBuilder, folder: RunFolder) -> None:
    """Refuse a folder that holds anything but this very run."""
    if folder.config.exists():
        asked = describe(builder, resolve(builder)[0])
        _require_unchanged(read_record(folder.config), asked, builder.settings, folder)
    else:
        folder.require_vacant()


def configured(
    agent: Any, env: Any, preset: str | None, config: PathLike | None, settings: Mapping[str, Any]
) -> RunBuilder:
    """Precedence: the preset, the config file, then `settings`."""
    builder = RunBuilder.of(agent)
    from_file = read_settings(config) if config else {}
    meant = convert("agent", str, from_file.pop("agent", builder.title))
    if meant.rpartition(":")[2].casefold() != builder.title.casefold() and meant != agent:
        raise InputError(f"{config} is for the agent {meant}, not {builder.title}; remove that line to use it")
    named_env = from_file.pop("env", None)
    env = named_env if env is None else env
    family = convert("preset", str, from_file.pop("preset", ""))
    builder = replace(builder, family=preset or family or builder.family).hyperparameters(**{**from_file, **settings})
    if init := RunSettings.pick(builder.settings).init:
        builder = replace(builder, defaults=inherited_settings(init, builder.title))
    return builder if env is None else builder.env(env)


def carry_on(folder: RunFolder, given: dict[str, Any], sitting: Sitting, changes: Mapping[str, Any]) -> None:
    """Continue a run with the settings that it recorded, but for `changes`. A finished run is left as it is."""
    ranks = torchrun_ranks()
    if ranks and ranks.rank:
        follow(ranks, given)
        return
    with leading(ranks) as outcome, ExitStack() as resources:
        outcome.append(folder.path)
        resources.enter_context(folder.locked(sitting.lock_patience))
        record = read_record(folder.config)
        size = record.get("ranks", 1)
        record["settings"] |= changes
        preset = restore_preset(record, given)
        if preset.run.device == "auto":
            preset = preset.resolved()
            record["settings"]["device"] = preset.run.device
        summary = read_json(folder.summary) if folder.summary.exists() else {}
        overshoot = summary.get("steps", 0) - preset.run.steps
        if not (
            summary.get("finished") and 0 <= overshoot < preset.environment.n_envs * size and folder.policy.exists()
        ):
            if size != (ranks.size if ranks else 1):
                how = f"torchrun --nproc-per-node {size} -m all resume" if size > 1 else "all resume"
                raise InputError(f"{folder.path} must go on with as many ranks as it began with, {size}: {how} DIR")
            preset.check()
            source = restore_source(record, given) if record["env"] or preset.run.steps else None
            signals, training = _prepare(preset, source, sitting, resources)
            training.run(folder, record, signals)


def _prepare(
    preset: RunPreset, source: Source | None, sitting: Sitting, resources: ExitStack
) -> tuple[StopSignals, Training]:
    resources.enter_context(running_on(preset.run.device))
    resources.enter_context(torch_for_run(preset.run.threads, preset.run.seed))
    ranks, arguments = torchrun_ranks(), (preset, source, sitting, resources)
    training = Leader(*arguments, ranks) if ranks else Training(*arguments)
    return resources.enter_context(StopSignals()), training


def objects_of(builder: RunBuilder, preset: RunPreset) -> dict[str, Any]:
    objects = {name: value for name, value in preset.hyperparameters.items() if name in OBJECT_SETTINGS}
    return {**objects, "agent": builder.picked(preset.action_space).agent, "env": builder.source}


def _require_unchanged(
    stored: dict[str, Any], asked: dict[str, Any], chosen: Mapping[str, Any], folder: RunFolder
) -> None:
    old, new = (
        {name: each[name] for name in ("agent", "env", "preset")} | each["settings"] for each in (stored, asked)
    )
    for name, value in new.items():
        if name in _CHOSEN_BY_MACHINE and chosen.get(name, "auto") in ("auto", None):
            continue
        if name in old and old[name] != value:
            what = name if name in ("agent", "env") else flag(name)
            advice = (
                f"all resume {folder.path} {what} {value} changes it"
                if name in ("steps", "device")
                else "choose another --out"
            )
            raise InputError(f"{folder.path} was started with {what} {old[name]}, not {value}; {advice}")
