"""Each command takes the parsed options and the remaining arguments, and returns the text to print."""

import json
import os
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from all.cli.parsing import split_settings

if TYPE_CHECKING:
    from all.experiments import Rule, Run
    from all.experiments.evaluation.players import Player


def train(options: Namespace, rest: list[str]) -> str:
    from all.cli.help import settings_help
    from all.experiments.launch import configured
    from all.experiments.outcome import outcome
    from all.experiments.starting import start
    from all.experiments.training.options import RunOptions

    if not options.agent:
        options.parser.error("AGENT and ENV are required")
    settings = split_settings(rest, options.parser)
    settings |= _given(options, "steps", "seed", "dataset")
    builder = configured(options.agent, options.env, options.preset, options.config, settings, options.trust)
    if options.help:
        return options.parser.format_help() + settings_help(builder)
    if builder.source is None and not builder.settings.get("dataset"):
        options.parser.error("ENV is required, straight after AGENT, unless --dataset is given")
    run_options = RunOptions(options.quiet, options.max_time)
    folder, _ = start(builder, options.out, options.resume, run_options, options.allow_changes)
    return outcome(folder)


def sweep(options: Namespace, rest: list[str]) -> str:
    from all.studies.sweeps.sweep import Sweep

    flags = split_settings(rest, options.parser) | _given(options, "steps")
    return Sweep(**_given(options, *Sweep.types())).run(flags)


def compare(options: Namespace, rest: list[str]) -> str:
    from all.studies.analysis import compare

    return _report(compare(options.folders, options.measure, options.mix_protocols), options)


def plot(options: Namespace, rest: list[str]) -> str:
    from all.studies.analysis import plot

    plot(options.folders, options.out, **_given(options, "x", "y", "measure", "mix_protocols"))
    return options.out


def watch(options: Namespace, rest: list[str]) -> str:
    from all.experiments.reporting.watching import watch

    if options.video:  # or pygame looks for a display, and complains where there is none
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    scores = watch(_player(options, rest), **_given(options, "video", "episodes", "seed", "eval_max_steps"))
    return f"{options.video}: {scores}" if options.video else str(scores or "")


def resume(options: Namespace, rest: list[str]) -> str:
    from all.experiments.outcome import outcome
    from all.experiments.starting import resume_run
    from all.experiments.training.options import RunOptions
    from all.storage.folder import RunFolder

    folder, given = RunFolder(_open(options).path), _given(options, "trust", "allow_changes")
    resume_run(folder, given, RunOptions(options.quiet, options.max_time), options.steps, options.device)
    return outcome(folder)


def evaluate(options: Namespace, rest: list[str]) -> str:
    asked = _given(options, "episodes", "seed", "baseline")
    if rule := _rule(options, rest):
        return _report(rule.evaluate(**asked, trust=options.trust), options)
    asked |= _given(options, "best", "last", "device", "opponents", "sampled", "greedy", "env", "env_kwargs", "vary")
    return _report(_open(options).evaluate(**asked), options)


def report(options: Namespace, rest: list[str]) -> str:
    asked = _given(options, "baseline", "episodes", "seed", "best", "last", "vary")
    return str(_open(options).report(options.out, **asked))


def distill(options: Namespace, rest: list[str]) -> str:
    asked = _given(options, "leaves", "episodes", "seed", "best", "last", "env", "env_kwargs")
    return _report(_open(options).distill(options.out, **asked), options)


def collect(options: Namespace, rest: list[str]) -> str:
    from all.experiments.rule import collect_from

    dataset = collect_from(_player(options, rest), options.steps, options.out, **_given(options, "noise", "seed"))
    return f"{options.out}: {dataset.summary()}"


def estimate(options: Namespace, rest: list[str]) -> str:
    run = _open(options)
    asked = _given(options, "columns", "updates", "discount_factor", "seed", "best", "last")
    return _report(run.estimate(options.dataset, **asked), options)


def check(options: Namespace, rest: list[str]) -> str:
    from all.core import InputError
    from all.datasets import check_dataset
    from all.experiments import check

    settings = split_settings(rest, options.parser)
    if (options.env is None) == (options.dataset is None):
        options.parser.error("give either ENV or --dataset")
    if options.dataset:
        if rest:
            options.parser.error(f"unrecognized arguments: {' '.join(rest)}")
        return _report(check_dataset(options.dataset, options.columns, options.out), options)
    if options.columns or options.out:
        options.parser.error("--columns and --out need --dataset")
    found = check(options.env, **settings)
    if found.faults:
        options.partial_result = _report(found, options)
        raise InputError("; ".join(found.faults))
    return _report(found, options)


def export(options: Namespace, rest: list[str]) -> str:
    run = _open(options)
    given = _given(options, "best", "last", "by_name", "sampled", "greedy", "outputs", "items")
    return str(run.export(options.out, **given))


def list_all(options: Namespace, rest: list[str]) -> str:
    from all.cli.help import catalogue, catalogue_text

    return json.dumps(catalogue()) if options.json else catalogue_text()


def _open(options: Namespace) -> "Run":
    from all.experiments import Run

    return Run(options.folder, trust=options.trust, allow_changes=options.allow_changes)


def _rule(options: Namespace, rest: list[str]) -> "Rule | None":
    """`None` if a run is named. Only a rule takes the environment's settings, since a run has its own."""
    from all.experiments import Rule
    from all.experiments.evaluation.players import is_rule

    if not is_rule(options.folder):
        if rest:
            options.parser.error(f"unrecognized arguments: {' '.join(rest)}")
        return None
    for name in ("best", "last", "device", "opponents", "sampled", "greedy"):
        if getattr(options, name, None):
            options.parser.error(f"--{name} applies to a trained run, and {options.folder} is a rule")
    settings = split_settings(rest, options.parser) | (_given(options, "vary") if "vary" in options else {})
    return Rule(options.folder, options.env, env_kwargs=options.env_kwargs, **settings)


def _player(options: Namespace, rest: list[str]) -> "Player":
    if rule := _rule(options, rest):
        return rule.player
    return _open(options).player(**_given(options, "best", "last", "env", "env_kwargs"))


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that were typed, still as text. The function called has the defaults, and converts types."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _report(result: Any, options: Namespace) -> str:
    return json.dumps(result.as_dict()) if options.json else str(result)
