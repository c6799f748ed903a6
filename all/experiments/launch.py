"""Starting a run, and continuing one."""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from all.core import InputError
from all.core.ranks import torchrun_ranks
from all.core.settings import convert, flag
from all.datasets import Dataset
from all.environments.source import Source
from all.experiments.inheritance import inherited_offsets, inherited_settings
from all.experiments.offline.training_data import read_for_spaces
from all.experiments.training.assembly import Parts, assemble
from all.experiments.training.distributed import Leader, follow, leading
from all.experiments.training.loop import Loop
from all.experiments.training.options import RunOptions
from all.experiments.training.trainer import Trainer
from all.presets.precedence import Repeated
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset
from all.presets.run_settings import RunSettings
from all.storage.checkpoint import Checkpoint
from all.storage.config_file import derived_settings, read_settings
from all.storage.files import read_json, read_tree
from all.storage.fingerprints import (
    WAY_ON,
    computations,
    identities,
    own_code,
    require_same_computations,
    require_same_inputs,
)
from all.storage.folder import RunFolder
from all.storage.record import (
    OBJECT_SETTINGS,
    describe,
    given_settings,
    read_record,
    references,
    replaced_settings,
    require_trust,
    restore_preset,
    restore_source,
    warn_of_traps,
)

PathLike = str | os.PathLike[str]
_CHOSEN_BY_MACHINE = ("device", "threads", "precision", "replay_actions")
_log = logging.getLogger("all")


def start(
    builder: RunBuilder,
    out: PathLike | None,
    resume: bool,
    options: RunOptions,
    allow_changes: bool = False,
    dataset: Dataset | None = None,
) -> tuple[RunFolder, dict[str, Any]]:
    """Train into a new folder or, with `resume`, go on with the same run. Gives the folder and its live objects.

    `dataset` is the run's own, if it is read already.
    """
    folder, ranks = None if out is None else RunFolder(out), torchrun_ranks()
    if resume and folder is None:
        raise InputError("--resume needs --out, the folder to continue")
    if ranks and ranks.rank:
        given = objects_of(builder, resolve(builder)[0])
        return follow(ranks, given), given
    is_continued = resume and folder is not None and folder.config.exists()
    if folder and not is_continued:
        folder.require_vacant()
    preset, dataset = resolve(builder, dataset)
    record, given = describe(builder, preset), objects_of(builder, preset)
    if folder and is_continued:
        require_unchanged(read_record(folder.config), record, builder.settings, folder)
        # Whatever the folder names, this call has just named too.
        resume_run(folder, {**given, "trust": True, "allow_changes": allow_changes}, options)
        return folder, given
    if not options.trial_of:
        warn_of_traps(record)
    record |= {"identities": identities(given), "computations": computations(preset)}
    with leading(ranks) as outcome, ExitStack() as resources:
        parts = _assemble(preset, builder.source, options, resources)
        parts.trainer.begin(dataset)
        parts.stop.signals.nothing_to_save = False
        del dataset  # replay has its own copy
        folder = folder or RunFolder.new(preset.name, parts.subject)
        outcome.append(folder.path)
        resources.enter_context(folder.locked(options.lock_patience))
        folder.require_vacant()  # again, now that nobody else can be starting in it
        Loop(parts, folder, options).run({**record, "ranks": ranks.size} if ranks else record, True)
    return folder, given


def resolve(builder: RunBuilder, dataset: Dataset | None = None) -> tuple[RunPreset, Dataset | None]:
    """The preset, and the dataset if that had to be read for its spaces."""
    asked = RunSettings.pick(builder.settings)
    if asked.dataset is None and asked.init is None and builder.recipe.offline:
        raise InputError(f"{builder.title} learns from logged data: give it a --dataset, or a run to --init from")
    if builder.source is None and asked.dataset is None:
        raise InputError(f"{builder.title} needs an environment to train in, or a dataset")
    if builder.source is None and dataset is None:
        dataset = read_for_spaces(builder)
    preset = builder.build((dataset.observation_space, dataset.action_space) if dataset else None)
    # Gradients cross between ranks in the middle of an update, which a graph cannot hold.
    return preset.with_run(compile="off") if torchrun_ranks() else preset, dataset


def require_resumable(builder: RunBuilder, folder: RunFolder) -> None:
    """Refuse a folder that holds anything but this very run."""
    if folder.config.exists():
        asked = describe(builder, resolve(builder)[0])
        require_unchanged(read_record(folder.config), asked, builder.settings, folder)
    else:
        folder.require_vacant()


def configured(
    agent: Any, env: Any, preset: str | None, config: PathLike | None, settings: Mapping[str, Any], trust: bool = False
) -> RunBuilder:
    """Precedence: the preset, the config file, then `settings`."""
    builder = RunBuilder.of(agent)
    from_file = read_settings(config, given={**settings, "trust": trust}) if config else {}
    meant = convert("agent", str, from_file.pop("agent", builder.title))
    if meant.rpartition(":")[2].casefold() != builder.title.casefold() and meant != agent:
        raise InputError(f"{config} is for the agent {meant}, not {builder.title}; remove that line to use it")
    named_env = from_file.pop("env", None)
    env = named_env if env is None else env
    family = convert("preset", str, from_file.pop("preset", ""))
    unrecorded = from_file.pop("unrecorded", {})
    builder = replace(builder, family=preset or family or builder.family, defaults=unrecorded)
    subject, sources = derived_settings(config) if config else ((), {})
    derived = {name: (source, from_file.pop(name)) for name, source in sources.items() if name in from_file}
    builder = builder.hyperparameters(**{**from_file, **settings})
    if init := RunSettings.pick(builder.settings).init:
        has_simulator = env is not None or bool(builder.source) or builder.settings.get("dataset") is None
        inherited = inherited_settings(init, builder.title, {**builder.settings, "trust": trust}, has_simulator)
        builder = replace(builder, defaults=inherited | unrecorded, earlier_offsets=inherited_offsets(init))
    builder = builder if env is None else builder.env(env)
    # What followed from another agent, environment or preset is worked out again.
    if subject == (*references(builder), builder.family) and not builder.is_auto:
        builder = replace(builder, repeated=Repeated(from_file, derived))
    return builder


def resume_run(folder: RunFolder, given: dict[str, Any], options: RunOptions, **changes: Any) -> None:
    """Continue a run with its recorded settings, but for `steps`, `time` and `device`. A finished one is left alone."""
    ranks = torchrun_ranks()
    if ranks and ranks.rank:
        follow(ranks, given)
        return
    with leading(ranks) as outcome, ExitStack() as resources:
        outcome.append(folder.path)
        resources.enter_context(folder.locked(options.lock_patience))
        record = read_record(folder.config)
        # With a checkpoint, the dataset is not read again, and neither is a reward function that its columns name.
        unread = {"columns": record["settings"].get("columns")} if Checkpoint(folder.checkpoint).exists() else {}
        is_own = require_trust(folder.config, {**unread, **given})
        size, before = record.get("ranks", 1), RunSettings.pick(record["settings"])
        record["settings"] |= changes
        preset = restore_preset(record, given)
        if (replaced := replaced_settings(record, preset, given)) and not given.get("allow_changes"):
            raise InputError(f"this run's {min(replaced)} is not the one that it began with. {WAY_ON}")
        record["settings"] |= replaced
        source = restore_source(record, given) if given.get("env") else None
        require_same_code(record, preset, {**preset.hyperparameters, "env": source}, given.get("allow_changes", False))
        if _is_finished(folder, preset, size):
            return
        if size != (ranks.size if ranks else 1):
            how = f"torchrun --nproc-per-node {size} -m all resume" if size > 1 else "all resume"
            raise InputError(f"{folder.path} must go on with as many ranks as it began with, {size}: {how} DIR")
        preset = _stretched(preset, before, given_settings(record)).resolved()
        record["settings"] |= {
            name: getattr(preset.run, name) for name in ("device", "compile", *before.following_length())
        }
        source = source or (restore_source(record, given) if record["env"] or preset.run.steps else None)
        parts = _assemble(preset, source, options, resources)
        if preset.run.schedule_steps != before.schedule_steps:
            parts.trainer.notes.append(
                f"Schedules now run over {preset.run.schedule_steps:,} steps, not {before.schedule_steps:,}."
            )
        Loop(parts, folder, options).run(record, is_own)


def require_same_code(record: dict[str, Any], preset: RunPreset, objects: dict[str, Any], allow_changes: bool) -> None:
    """`record` takes on what has changed."""
    inputs, networks = identities(objects), computations(preset)
    if not allow_changes:
        require_same_inputs(record.get("identities", {}), inputs)
        require_same_computations(record.get("computations", {}), networks, True, own_code(record))
    record |= {"identities": record.get("identities", {}) | inputs, "computations": networks}


def _is_finished(folder: RunFolder, preset: RunPreset, ranks: int) -> bool:
    """Either file is written again from the checkpoint, if it is damaged."""
    try:
        summary = read_json(folder.summary) if folder.summary.exists() else {}
        overshoot = summary.get("steps", 0) - preset.run.steps
        is_over = 0 <= overshoot < preset.environment.n_envs * ranks
        is_over = is_over or summary.get("seconds", 0) >= preset.run.training_seconds
        return bool(summary.get("finished") and is_over and read_tree(folder.policy))
    except (InputError, TypeError) as error:
        _log.warning("%s. It will be written again from the checkpoint.", error)
        return False


def _stretched(preset: RunPreset, before: RunSettings, chosen: Collection[str]) -> RunPreset:
    """What came from the old length follows the new one."""
    if preset.run.length == before.length:
        return preset
    automatic = [name for name, value in before.following_length().items() if getattr(before, name) == value]
    again: dict[str, Any] = {"compile": "auto"} if not torchrun_ranks() else {}
    if before.eval_every == before.length:  # a ready-made environment is evaluated only at the end
        again["eval_every"] = preset.run.length
    again |= dict.fromkeys(automatic)
    return preset.with_run(**{name: value for name, value in again.items() if name not in chosen})


def _assemble(preset: RunPreset, source: Source | None, options: RunOptions, resources: ExitStack) -> Parts:
    trainer_type = Leader if torchrun_ranks() else Trainer
    return assemble(preset, source, options, resources, trainer_type)


def objects_of(builder: RunBuilder, preset: RunPreset) -> dict[str, Any]:
    objects = {name: value for name, value in preset.hyperparameters.items() if name in OBJECT_SETTINGS}
    return {
        **objects,
        "agent": builder.agent,
        "env": builder.source,
    }


def require_unchanged(
    stored: dict[str, Any], asked: dict[str, Any], chosen: Mapping[str, Any], folder: RunFolder
) -> None:
    old, new = (
        {name: each[name] for name in ("agent", "env", "preset")} | each["settings"] for each in (stored, asked)
    )
    # The rest followed from these, and may differ with the release, or with what a probe happens to see.
    decided = {"agent", "env", "preset", *chosen, *given_settings(stored)}
    decided |= {name for name, source in asked["sources"].items() if source == "subclass" and not new["time"]}
    for name, value in new.items():
        if name in _CHOSEN_BY_MACHINE and chosen.get(name, "auto") in ("auto", None):
            continue
        if name not in decided:
            continue
        if name in old and old[name] != value:
            what = name if name in ("agent", "env") else flag(name)
            advice = (
                f"all resume {folder.path} {what} {value} changes it"
                if name in ("steps", "device")
                else "choose another --out"
            )
            raise InputError(f"{folder.path} was started with {what} {old[name]}, not {value}; {advice}")
