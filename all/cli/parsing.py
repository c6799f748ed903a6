import argparse
import difflib
import itertools
from typing import Any, NoReturn

# Repeating one of these adds to it. For any other flag, the last one wins.
_COLLECTED = {"body", "cost", "cost_limit", "critic_only", "extension", "log", "log_info", "wrapper"}


class Parser(argparse.ArgumentParser):
    """Errors are one line, and flags cannot be abbreviated, since a later release may add one that starts alike."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.commands: list[str] = []

    def error(self, message: str) -> NoReturn:
        if "invalid choice: " in message:
            wrong = message.split("'")[1]
            near = difflib.get_close_matches(wrong, self.commands, n=1)
            message = f"unknown command {wrong!r}" + (f"; did you mean {near[0]!r}?" if near else "")
        self.exit(2, f"all: error: {message} (see {self.prog} --help)\n")


def split_settings(words: list[str], parser: argparse.ArgumentParser) -> dict[str, Any]:
    """`--name value`, `--name=value`, `--name a b`, `--name` and `--no-name`. Settings convert the text.

    Which flags exist depends on the agent and the environment, so the names are checked when those are known.
    """
    starts = [index for index, word in enumerate(words) if word.startswith("--")]
    if words and starts[:1] != [0]:
        parser.error(f"unexpected argument {words[0]!r}")
    settings: dict[str, Any] = {}
    collected: dict[str, list[str]] = {}
    for start, stop in itertools.pairwise([*starts, len(words)]):
        name, equals, attached = words[start][2:].partition("=")
        name, values = name.replace("-", "_"), words[start + 1 : stop]
        if equals:
            values = [attached, *values]
        if name in _COLLECTED:
            values = collected[name] = [*collected.get(name, []), *values]
        if not values:
            settings[name.removeprefix("no_")] = not name.startswith("no_")
        else:
            settings[name] = values[0] if len(values) == 1 else values
    return settings
