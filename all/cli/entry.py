import argparse
import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from all.cli import commands
from all.cli.parsing import Parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 a wrong call or bad input, 1 a failure while running, 128 + n stopped by signal n."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="namereplace")  # a pipe on Windows has no γ
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and not options.parser.takes_settings:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    handler = _StandardError()
    logging.getLogger("all").addHandler(handler)
    try:
        return _run(options, rest)
    except KeyboardInterrupt as interrupt:
        _report(interrupt, str(interrupt) or "interrupted")
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    except BrokenPipeError:  # whoever read the result has gone; Python would fail again when it flushes
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        logging.getLogger("all").removeHandler(handler)


def build_parser() -> Parser:
    parser = Parser(prog="all", description="Train and evaluate reinforcement-learning agents.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: object, summary: str, add_help: bool = True) -> Parser:
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = subparsers.add_parser(name, help=summary, description=description, add_help=add_help)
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
        "-h", "--help", action="store_true", help="show this; after AGENT and ENV, also every hyperparameter"
    )
    # Settings like any other, but known here so that they may also come before AGENT.
    train.add_argument("--steps", metavar="N", help="environment steps to train for (default: the preset's)")
    train.add_argument("--seed", metavar="S", help="random seed (default: 0)")
    train.add_argument(
        "--dataset", metavar="PATH", help="offline dataset to learn from: a file, a folder or a Minari id"
    )
    train.add_argument("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    train.add_argument("--preset", metavar="NAME", help="set of default hyperparameters (default: chosen from ENV)")
    train.add_argument("--config", metavar="FILE", help="settings from a TOML file, or from a run's config.json")
    train.add_argument("--resume", action="store_true", help="continue --out if it holds this same run")

    resume = command("resume", commands.resume, "continue a run from its checkpoint")
    resume.add_argument("--steps", metavar="N", help="new total of steps; schedules are stretched to it")
    resume.add_argument("--device", metavar="D", help="auto, cpu, cuda or mps (default: the run's own)")

    sweep = command("sweep", commands.sweep, "train agents in environments over several seeds, or tune them")
    sweep.epilog = "Any setting of `all train` may follow, and goes to the agents that have it."
    sweep.add_argument("agents", metavar="AGENTS", help="comma-separated names, or variants as label=config.toml")
    sweep.add_argument("envs", metavar="ENVS", help="comma-separated names, or variants as label=config.toml")
    sweep.add_argument("--out", metavar="DIR", required=True, help="the sweep's folder; running again resumes it")
    sweep.add_argument("--seeds", metavar="0-4", help="a range of seeds, or a list such as 1,5,9 (default: 0)")
    sweep.add_argument("--steps", metavar="N", help="environment steps in each run (default: the preset's)")
    sweep.add_argument("--jobs", metavar="N", help="parallel runs (default: one per CPU core, or what fits the GPUs)")
    sweep.add_argument("--preset", metavar="NAME", help="set of default hyperparameters (default: by each ENV)")
    sweep.add_argument("--config", metavar="FILE", help="settings for every run, from a TOML file")
    sweep.add_argument("--search", metavar="FILE", help="tune hyperparameters over the ranges in this TOML file")
    sweep.add_argument("--slurm", metavar="NAME=VALUE", nargs="*", help="submit to Slurm, with these sbatch options")
    for subparser in (train, resume, sweep):
        subparser.add_argument("--max-time", metavar="SECONDS", help="save and stop after this long")
        subparser.add_argument("--quiet", action="store_true", help="show no progress")

    evaluate = command("eval", commands.evaluate, "evaluate a run's policy on new episodes")
    evaluate.add_argument("--episodes", metavar="N", help="episodes to play (default: 10, or 100 with --vary)")
    evaluate.add_argument("--seed", metavar="S", help="seed of those episodes (default: 0)")
    evaluate.add_argument("--device", metavar="D", help="cpu, cuda or mps (default: cpu)")
    evaluate.add_argument("--opponents", metavar="random", help="in a game, test each player against random opponents")

    collect = command("collect", commands.collect, "record a policy's transitions as an offline dataset")
    collect.add_argument("--steps", metavar="N", required=True, help="transitions to record")
    collect.add_argument("--out", metavar="PATH", required=True, help="the dataset to write")
    collect.add_argument("--noise", metavar="X", help="probability of a random action (default: 0)")

    estimate = command("estimate", commands.estimate, "estimate a policy's value from an offline dataset")
    estimate.add_argument("--dataset", metavar="PATH", required=True, help="a file, a folder or a Minari id")
    estimate.add_argument("--columns", metavar="FILE", help="a TOML file that says what a CSV file's columns hold")
    estimate.add_argument("--updates", metavar="N", help="updates of fitted Q evaluation (default: auto)")
    estimate.add_argument("--discount-factor", metavar="X", help="gamma for the estimate (default: the run's own)")

    check = command("check", commands.check, "check an environment, or show how a dataset is read")
    check.epilog = "With ENV, --agent NAME and the settings of `all train` may follow, such as --env-kwargs."
    check.add_argument("env", metavar="ENV", nargs="?", help="an environment to step with random actions")
    check.add_argument("--dataset", metavar="PATH", help="a file, a folder or a Minari id")
    check.add_argument("--columns", metavar="FILE", help="a TOML file that says what a table's columns hold")
    check.add_argument("--out", metavar="FILE", help="write a --columns file to start from")

    export = command("export", commands.export, "write a run's policy as a file that works without this library")
    export.add_argument("--out", metavar="FILE", required=True, help="ending in .onnx, .c, or .pt2 for torch.export")
    export.add_argument("--by-name", action="store_true", help="one input or output for each column of the dataset")
    export.add_argument("--outputs", metavar="NAME", nargs="+", help="further outputs: values, probabilities")
    export.add_argument("--items", metavar="N", type=int, help="the size of a set, if not as in training")

    distill = command("distill", commands.distill, "write a run's policy as a small decision tree, and score that")
    distill.add_argument("--out", metavar="FILE", required=True, help="ending in .py; it defines rule(observation)")
    distill.add_argument("--leaves", metavar="N", help="the most leaves that the tree has (default: 16)")
    distill.add_argument("--episodes", metavar="N", help="episodes that score it; fitting plays more (default: 100)")

    report = command("report", commands.report, "write one HTML page about a run")
    report.add_argument("--out", metavar="FILE", required=True, help="ending in .html")
    report.add_argument("--episodes", metavar="N", help="evaluation episodes (default: 10, or 100 with --vary)")
    for subparser in (evaluate, report):
        subparser.add_argument(
            "--baseline", metavar="RULE|DIR", help="a scripted policy (file.py:name) or a run, on the same seeds"
        )
        subparser.add_argument(
            "--vary",
            metavar="JSON",
            help='arguments to draw for each episode, as {"gain": [0.7, 1.3]} (default: the run\'s)',
        )
    for subparser in (evaluate, export):
        subparser.add_argument("--sampled", action="store_true", help="sample actions (default: as the run recorded)")
        subparser.add_argument("--greedy", action="store_true", help="act deterministically")

    watch = command("watch", commands.watch, "render a run's policy, in a window or as a video")
    watch.add_argument("--video", metavar="FILE", help="write .mp4, .webm or .gif instead; it needs no display")
    watch.add_argument("--episodes", metavar="N", help="episodes to play (default: 1)")
    watch.add_argument("--eval-max-steps", metavar="N", help="step limit of an episode (default for a video: 2,000)")
    compare = command("compare", commands.compare, "compare agents' scores, with confidence intervals")
    plot = command("plot", commands.plot, "draw learning curves, with confidence intervals")
    plot.add_argument("--out", metavar="FILE", required=True, help="ending in .png, .svg or .pdf")
    plot.add_argument("--x", metavar="AXIS", help="steps or seconds (default: steps)")
    plot.add_argument("--y", metavar="RETURNS", help="training or evaluation (default: training, where there are any)")
    for subparser in (compare, plot):
        subparser.add_argument("folders", metavar="DIR", nargs="+", help="runs, or folders that hold them")
        subparser.add_argument("--mix-protocols", action="store_true", help="accept runs of different Atari protocols")
        subparser.add_argument(
            "--measure", metavar="KEY", help="instead of return: success, a --cost or --log-info key"
        )
    for subparser in (resume, estimate, export, distill, report):
        subparser.add_argument("folder", metavar="DIR", help="the run's folder")
    for subparser in (evaluate, watch, collect):
        subparser.epilog = "After a RULE, the environment's settings of `all train` may follow, such as --wrapper."
        subparser.add_argument("folder", metavar="DIR|RULE", help="a run, or a scripted policy as file.py:name")
    for subparser in (evaluate, watch, collect, distill):
        subparser.add_argument("--env", metavar="ENV", help="the environment (default: the run's own)")
        subparser.add_argument("--env-kwargs", metavar="JSON", help="its keyword arguments, which override the run's")
    for subparser in (train, resume, evaluate, watch, collect, estimate, export, distill, report):
        subparser.add_argument("--trust", action="store_true", help="let someone else's run import the code it names")
        subparser.add_argument(
            "--allow-changes",
            action="store_true",
            help="continue even if the run's network, environment factory or dataset has changed",
        )
    for subparser in (watch, collect, estimate, distill, report):
        subparser.add_argument("--seed", metavar="S", help="random seed (default: 0)")
    for subparser in (evaluate, watch, collect, estimate, export, distill, report):
        subparser.add_argument("--last", action="store_true", help="take the last policy, not the one delivered")
        subparser.add_argument("--best", action="store_true", help="take the best evaluated policy")

    listing = command("list", commands.list_all, "list the agents, presets and environments")
    for subparser in (evaluate, estimate, distill, check, compare, listing):
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
    for subparser in (train, sweep, check, evaluate, watch, collect):
        subparser.takes_settings = True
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
    from all.core.tracebacks import own_frames

    try:
        # Only results go to standard output, whatever an environment prints.
        with contextlib.redirect_stdout(sys.stderr):
            result = options.command(options, rest)
    except (InputError, RunError) as error:
        if result := getattr(options, "partial_result", None):
            print(result, flush=True)
        _report(error, f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except Exception as error:
        if not own_frames(error):  # ours, so the whole traceback is wanted
            raise
        _report(error, f"error: {type(error).__name__}: {error}")
        return 1
    if result:
        print(result, flush=True)
    return 0


def _report(error: BaseException, message: str) -> None:
    from all.core.tracebacks import own_frames

    with contextlib.suppress(OSError):  # the exit status still tells
        print(f"{own_frames(error)}all: {message}", file=sys.stderr)
