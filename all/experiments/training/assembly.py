"""Building a run, top-down."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from all.core import InputError
from all.core.devices import running_on
from all.core.ranks import torchrun_ranks
from all.core.saving import find
from all.core.sealing import has_users_parts, sealed
from all.environments.source import Source
from all.experiments.evaluation.validation import Validation
from all.experiments.interaction import Interaction, close_quietly, sharing_cores
from all.experiments.offline.holdout import Holdout
from all.experiments.process import torch_for_run
from all.experiments.reporting.loggers import logger_kind
from all.experiments.stopping import StopSignals
from all.experiments.training.callbacks import Callbacks
from all.experiments.training.options import RunOptions
from all.experiments.training.selection import ByEpisodes, ByHoldout, Selection
from all.experiments.training.stop import Stop
from all.experiments.training.trainer import Trainer
from all.extensions import Extension
from all.presets.run_preset import RunPreset
from all.storage.record import UNRECORDED


class Parts(NamedTuple):
    """All of a run that needs no folder. `subject` names its environment or dataset."""

    subject: str
    trainer: Trainer
    selection: Selection
    callbacks: Callbacks
    stop: Stop


def assemble(
    preset: RunPreset,
    source: Source | None,
    options: RunOptions,
    resources: ExitStack,
    trainer_type: type[Trainer] = Trainer,
) -> Parts:
    """It writes nothing, so a wrong call fails before the run's folder exists. `resources` closes what it opens."""
    settings = preset.run

    # The process: its device, torch's threads and seed, and whatever may stop the run.
    resources.enter_context(running_on(settings.device))
    resources.enter_context(torch_for_run(settings.threads, settings.seed))
    stop = Stop(resources.enter_context(StopSignals()), options.max_time)
    stop.signals.nothing_to_save = not torchrun_ranks()  # the other ranks would wait for this one
    for logger in settings.log:
        if logger != UNRECORDED:
            logger_kind(logger)

    # The agent, and what it learns from.
    learner, interaction = preset.learner(), None
    if source:
        stop.signals.watch_simulators(stop.deadline)
        environment = preset.require_fit(source.build(preset.environment))
        resources.callback(close_quietly, environment)
        if options.max_time:
            environment.replay_within(options.max_time / 2)
        interaction = Interaction(learner, preset.wrap, environment, preset)
        for extension in find(learner, Extension):
            if extension.needs_environment:
                extension.environment = resources.enter_context(source.one_of(environment, preset.environment))
        resources.enter_context(sharing_cores(learner, environment))
    elif needy := [type(each).__name__ for each in find(learner, Extension) if each.needs_environment]:
        raise InputError(f"{needy[0]} needs the environment itself, so it needs an ENV")
    holdout = Holdout(preset) if settings.holdout else None
    trainer = trainer_type(preset, learner, source, interaction, holdout)
    has_callback = options.on_episode or options.on_evaluation or options.on_checkpoint
    if not (has_callback or (interaction.has_users_parts if interaction else has_users_parts(learner))):
        resources.enter_context(sealed())

    # How its policies are scored.
    selection = Selection(trainer)
    if holdout:
        selection = ByHoldout(trainer, holdout)
    elif source and interaction:
        validation = Validation(preset, source, interaction)
        resources.callback(validation.testbed.close)
        if settings.eval_episodes != 0:
            selection = ByEpisodes(trainer, validation)

    subject = source.name if source else _dataset_name(settings.dataset)
    return Parts(subject, trainer, selection, Callbacks(options, learner, trainer.curriculum, stop), stop)


def _dataset_name(dataset: object) -> str:
    return Path(dataset).name if isinstance(dataset, str) and dataset != UNRECORDED else "dataset"
