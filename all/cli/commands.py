"""Each command takes the parsed options and the remaining arguments, and returns the text to print."""

import json
import os
from argparse import Namespace
from typing import Any

from all.cli.parsing import split_settings


def train(options: Namespace, rest: list[str]) -> str:
    from all.cli.help import settings_help
    from all.experiments.launch import configured, start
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
    return _outcome(folder.path)


def sweep(options: Namespace, rest: list[str]) -> str:
    from all.studies.sweeps.sweep import Sweep

    flags = split_settings(rest, options.parser) | _given(options, "steps")
    return Sweep(**_given(options, *Sweep.types())).run(flags)


def compare(options: Namespace, rest: list[str]) -> str:
    from all.studies.analysis import compare

    return _report(compare(options.folders, options.measure), options)


def plot(options: Namespace, rest: list[str]) -> str:
    from all.studies.analysis import plot

    plot(options.folders, options.out, **_given(options, "x", "y", "measure"))
    return options.out


def watch(options: Namespace, rest: list[str]) -> str:
    from all.experiments.watching import watch

    _require_flags_to_suit(options)
    if options.video:  # or pygame looks for a display, and complains where there is none
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    asked = _given(options, "video", "episodes", "seed", "best", "eval_max_steps", "env", "env_kwargs")
    scores = watch(options.folder, **asked, trust=options.trust, allow_changes=options.allow_changes)
    return f"{options.video}: {scores}" if options.video else str(scores or "")


def resume(options: Namespace, rest: list[str]) -> str:
    run = _open(options).resume(options.steps, options.device, quiet=options.quiet, max_time=options.max_time)
    return _outcome(run.path)


def evaluate(options: Namespace, rest: list[str]) -> str:
    asked = _given(options, "episodes", "seed", "baseline")
    if rule := _rule(options):
        return _report(rule.evaluate(**asked, trust=options.trust), options)
    asked |= _given(options, "best", "device", "opponents", "sampled", "greedy", "env", "env_kwargs")
    return _report(_open(options).evaluate(**asked), options)


def report(options: Namespace, rest: list[str]) -> str:
    return str(_open(options).report(options.out, **_given(options, "baseline", "episodes", "seed", "best")))


def collect(options: Namespace, rest: list[str]) -> str:
    from all.experiments.rule import collect_from

    rule = _rule(options)
    player = (
        rule.player if rule else _open(options).player(options.best, env=options.env, env_kwargs=options.env_kwargs)
    )
    dataset = collect_from(player, options.steps, options.out, **_given(options, "noise", "seed"))
    return f"{options.out}: {dataset.summary()}"


def estimate(options: Namespace, rest: list[str]) -> str:
    run = _open(options)
    asked = _given(options, "columns", "updates", "discount_factor", "seed", "best")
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
    return str(run.export(options.out, **_given(options, "best", "by_name", "sampled", "greedy", "outputs")))


def list_all(options: Namespace, rest: list[str]) -> str:
    from all.cli.help import catalogue, catalogue_text

    return json.dumps(catalogue()) if options.json else catalogue_text()


def _open(options: Namespace) -> Any:
    from all.experiments import Run

    return Run(options.folder, trust=options.trust, allow_changes=options.allow_changes)


def _rule(options: Namespace) -> Any:
    from all.experiments.evaluation.players import is_rule
    from all.experiments.rule import Rule

    _require_flags_to_suit(options)
    return Rule(options.folder, options.env, env_kwargs=options.env_kwargs) if is_rule(options.folder) else None


def _require_flags_to_suit(options: Namespace) -> None:
    from all.experiments.evaluation.players import is_rule

    for name in ("best", "device", "opponents", "sampled", "greedy"):
        if getattr(options, name, None) and is_rule(options.folder):
            options.parser.error(f"--{name} applies to a trained run, and {options.folder} is a rule")


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    """The options that were typed, still as text. The function called has the defaults, and converts types."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _report(result: Any, options: Namespace) -> str:
    return json.dumps(result.as_dict()) if options.json else str(result)


def _outcome(path: Any) -> str:
    from all.core.ranks import torchrun_ranks
    from all.experiments import Evaluation, Run
    from all.experiments.offline.holdout import verdict

    if (ranks := torchrun_ranks()) and ranks.rank:
        return ""
    run = Run(path)
    summary = run.summary
    work = f"{summary['steps']:,} steps"
    if run.config["settings"].get("dataset"):
        work = f"{summary['updates']:,} updates" + (f" and {work}" if summary["steps"] else "")
    text = f"{path}: {'finished' if summary['finished'] else 'stopped'} after {work}"
    if best := summary.get("estimate"):
        return f"{text}\n{verdict(best)}"
    if last := summary["evaluation"]:
        return f"{text}; {Evaluation.from_dict(last)}"
    return f"{text}; reward per step {summary['reward_per_step']:.4g}" if "reward_per_step" in summary else text
