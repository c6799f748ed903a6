"""Each command takes the parsed options and the remaining words, and gives the text of its result."""

import json
from argparse import Namespace
from typing import Any

from all.cli.parsing import split_settings


def train(options: Namespace, rest: list[str]) -> str:
    from all.cli.help import settings_help
    from all.experiments.launch import configured, start
    from all.experiments.training import Sitting

    if not options.agent:
        options.parser.error("AGENT and ENV are required")
    settings = split_settings(rest, options.parser)
    settings |= {name: value for name in ("steps", "seed") if (value := getattr(options, name)) is not None}
    builder = configured(options.agent, options.env, options.preset, options.config, settings)
    if options.help:
        return options.parser.format_help() + settings_help(builder)
    if builder.source is None:
        options.parser.error("ENV is required, straight after AGENT")
    folder, _ = start(builder, options.out, options.resume, Sitting(options.quiet, options.max_time))
    return _outcome(folder.path)


def resume(options: Namespace, rest: list[str]) -> str:
    from all.experiments import Run

    run = Run(options.folder).resume(options.steps, options.device, quiet=options.quiet, max_time=options.max_time)
    return _outcome(run.path)


def evaluate(options: Namespace, rest: list[str]) -> str:
    from all.experiments import Run

    evaluation = Run(options.folder).evaluate(options.episodes, options.seed, options.best, options.device)
    return json.dumps(evaluation.as_dict()) if options.json else str(evaluation)


def list_all(options: Namespace, rest: list[str]) -> str:
    from all.cli.help import catalogue, catalogue_text

    return json.dumps(catalogue()) if options.json else catalogue_text()


def _outcome(path: Any) -> str:
    from all.experiments import Evaluation, Run

    summary = Run(path).summary
    text = f"{path}: {'finished' if summary['finished'] else 'stopped'} after {summary['steps']:,} steps"
    last = summary["evaluation"]
    return f"{text}; {Evaluation(last['returns'], last['lengths'])}" if last else text
