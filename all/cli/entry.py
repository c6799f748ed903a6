import argparse
import contextlib
import logging
import signal
import sys
from collections.abc import Sequence

from all.cli import commands
from all.cli.parsing import Parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 a wrong call or bad input, 1 a failure while running, 128 + n stopped by signal n."""
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and options.command is not commands.train:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    handler = _StandardError()
    logging.getLogger("all").addHandler(handler)
    try:
        return _run(options, rest)
    except KeyboardInterrupt as interrupt:
        print(f"all: {str(interrupt) or 'interrupted'}", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    finally:
        logging.getLogger("all").removeHandler(handler)


def build_parser() -> Parser:
    parser = Parser(prog="all", description="Train and evaluate reinforcement-learning agents.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: object, summary: str, **options: bool) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary.capitalize() + ".", **options)  # type: ignore[arg-type]
        subparser.set_defaults(command=function, parser=subparser)
        return subparser

    train = command("train", commands.train, "train an agent in an environment", add_help=False)
    train.usage = "all train AGENT ENV [--steps N] [--seed S] [--out DIR] [SETTINGS]\n"
    train.usage += "       all train AGENT [ENV] --dataset PATH [--updates N] [--steps N] [SETTINGS]"
    train.add_argument("agent", metavar="AGENT", nargs="?", help="a name from `all list`, or your own as file.py:Name")
    train.add_argument(
        "env", metavar="ENV", nargs="?", help="a Gymnasium id, an Atari game, or your own as file.py:Name"
    )
    train.add_argument(
        "-h", "--help", action="store_true", help="show this; after AGENT and ENV, with all their settings"
    )
    # Settings like any other, but known here so that they may also come before AGENT.
    train.add_argument("--steps", metavar="N", help="environment steps to train for (default: the preset's)")
    train.add_argument("--seed", metavar="S", help="the source of all randomness (default: 0)")
    train.add_argument("--dataset", metavar="PATH", help="learn from logged data: a file, a folder or a Minari id")
    train.add_argument("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    train.add_argument("--preset", metavar="NAME", help="the table of default settings (default: chosen from ENV)")
    train.add_argument("--config", metavar="FILE", help="settings from a TOML file, or from a run's config.json")
    train.add_argument("--resume", action="store_true", help="continue --out if it holds this same run")

    resume = command("resume", commands.resume, "continue a run from its checkpoint")
    resume.add_argument("--steps", metavar="N", help="a new total of steps; schedules keep their lengths")
    resume.add_argument("--device", metavar="D", help="auto, cpu, cuda or mps (default: the run's own)")

    for subparser in (train, resume):
        subparser.add_argument("--max-time", metavar="SECONDS", help="save and stop after this long")
        subparser.add_argument("--quiet", action="store_true", help="show no progress")

    evaluate = command("eval", commands.evaluate, "score a run's policy on new episodes")
    evaluate.add_argument("--episodes", metavar="N", default=10, help="episodes to play (default: 10)")
    evaluate.add_argument("--seed", metavar="S", default=0, help="seed of those episodes (default: 0)")
    evaluate.add_argument("--device", metavar="D", default="cpu", help="cpu, cuda or mps (default: cpu)")
    evaluate.add_argument("--opponents", metavar="random", help="in a game, play each seat against random legal moves")

    collect = command("collect", commands.collect, "log a run's policy at play, as a dataset")
    collect.add_argument("--steps", metavar="N", required=True, help="transitions to log")
    collect.add_argument("--out", metavar="PATH", required=True, help="the dataset to write")
    collect.add_argument("--noise", metavar="X", help="the chance of a random action (default: 0)")

    estimate = command("estimate", commands.estimate, "estimate a policy's value from logged data alone")
    estimate.add_argument("--dataset", metavar="PATH", required=True, help="a file, a folder or a Minari id")
    estimate.add_argument("--columns", metavar="FILE", help="a TOML file that says what a CSV file's columns hold")
    estimate.add_argument("--updates", metavar="N", help="updates of fitted Q evaluation (default: auto)")
    estimate.add_argument("--discount-factor", metavar="X", help="of the value (default: the run's own)")

    export = command("export", commands.export, "write a run's policy as a file that works without this library")
    export.add_argument("--out", metavar="FILE", required=True, help="ending in .onnx, or .pt2 for torch.export")

    for subparser in (resume, evaluate, collect, estimate, export):
        subparser.add_argument("folder", metavar="DIR", help="the run's folder")
    for subparser in (collect, estimate):
        subparser.add_argument("--seed", metavar="S", help="the source of all randomness (default: 0)")
    for subparser in (evaluate, collect, estimate, export):
        subparser.add_argument("--best", action="store_true", help="the policy that scored best, not the latest")

    listing = command("list", commands.list_all, "list the agents, presets and environments")
    for subparser in (evaluate, estimate, listing):
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.commands = list(subparsers.choices)
    return parser


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up each time, since the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _run(options: argparse.Namespace, rest: list[str]) -> int:
    if getattr(options, "help", False) and not options.agent:
        options.parser.print_help()
        return 0
    from all.core import InputError, RunError

    try:
        # Only results go to standard output, whatever an environment prints.
        with contextlib.redirect_stdout(sys.stderr):
            result = options.command(options, rest)
    except (InputError, RunError) as error:
        print(f"all: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print(result)
    return 0
