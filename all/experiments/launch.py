"""Starting a run, and continuing one."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from all.core import InputError
from all.core.settings import convert, flag
from all.datasets import read_dataset
from all.environments.source import EnvironmentSettings, Source
from all.experiments.config_file import read_settings
from all.experiments.files import read_json
from all.experiments.folder import RunFolder
from all.experiments.inheritance import inherited_settings
from all.experiments.process import StopSignals, torch_for_run
from all.experiments.record import (
    OBJECT_SETTINGS,
    describe,
    read_record,
    restore_preset,
    restore_source,
    warn_of_traps,
)
from all.experiments.training import Sitting, Training
from all.presets import Preset, PresetBuilder
from all.presets.run_settings import RunSettings

PathLike = str | os.PathLike[str]
_CHOSEN_BY_MACHINE = ("device", "threads")


def start(
    builder: PresetBuilder, out: PathLike | None, resume: bool, sitting: Sitting
) -> tuple[RunFolder, dict[str, Any]]:
    """Train into a new folder or, with `resume`, go on with the same run. Gives the folder and its live objects."""
    folder = None if out is None else RunFolder(out)
    if resume and folder is None:
        raise InputError("--resume needs --out, the folder to continue")
    is_continued = resume and folder is not None and folder.config.exists()
    if folder and not is_continued:
        folder.require_vacant()
    asked, dataset = RunSettings.pick(builder.settings), None
    if asked.dataset is None and asked.init is None and builder.recipe.offline:
        raise InputError(f"{builder.title} learns from logged data: give it a --dataset, or a run to --init from")
    if builder.source is None and asked.dataset is not None:
        limit = EnvironmentSettings.pick(builder.settings).max_episode_steps
        dataset = read_dataset(asked.dataset, asked.columns, None, limit)
    resolved = builder.build((dataset.observation_space, dataset.action_space) if dataset else None)
    record = describe(builder, resolved)
    objects = {name: value for name, value in resolved.hyperparameters.items() if name in OBJECT_SETTINGS}
    given = {**objects, "agent": builder.agent, "env": builder.source}
    if folder and is_continued:
        _require_unchanged(read_record(folder.config), record, builder.settings, folder)
        carry_on(folder, given, sitting, {})
        return folder, given
    warn_of_traps(record)
    with ExitStack() as resources:
        signals, training = _prepare(resolved, builder.source, sitting, resources)
        training.begin(dataset)
        del dataset  # replay has its own copy
        folder = folder or RunFolder.new(resolved.name, training.subject)
        resources.enter_context(folder.locked())
        folder.require_vacant()  # again, now that nobody else can be starting in it
        training.run(folder, record, signals)
    return folder, given


def configured(
    agent: Any, env: Any, preset: str | None, config: PathLike | None, settings: Mapping[str, Any]
) -> PresetBuilder:
    """Precedence: the preset, the config file, then `settings`."""
    builder = PresetBuilder.of(agent)
    from_file = read_settings(config) if config else {}
    family = convert("preset", str, from_file.pop("preset", ""))
    builder = replace(builder, family=preset or family or builder.family).hyperparameters(**{**from_file, **settings})
    if init := RunSettings.pick(builder.settings).init:
        builder = replace(builder, defaults=inherited_settings(init, builder.title))
    return builder if env is None else builder.env(env)


def carry_on(folder: RunFolder, given: dict[str, Any], sitting: Sitting, changes: Mapping[str, Any]) -> None:
    """Continue a run with the settings that it recorded, but for `changes`. A finished run is left as it is."""
    with ExitStack() as resources:
        resources.enter_context(folder.locked())
        record = read_record(folder.config)
        record["settings"] |= changes
        preset = restore_preset(record, given)
        if preset.run.device == "auto":
            preset = preset.resolved()
            record["settings"]["device"] = preset.run.device
        summary = read_json(folder.summary) if folder.summary.exists() else {}
        overshoot = summary.get("steps", 0) - preset.run.steps
        if not (summary.get("finished") and 0 <= overshoot < preset.environment.n_envs and folder.policy.exists()):
            preset.check()
            source = restore_source(record, given) if record["env"] or preset.run.steps else None
            signals, training = _prepare(preset, source, sitting, resources)
            training.run(folder, record, signals)


def _prepare(
    preset: Preset, source: Source | None, sitting: Sitting, resources: ExitStack
) -> tuple[StopSignals, Training]:
    resources.enter_context(torch_for_run(preset.run.threads, preset.run.seed))
    training = Training(preset, source, sitting, resources)
    return resources.enter_context(StopSignals()), training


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
