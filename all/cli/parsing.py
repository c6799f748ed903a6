import argparse
import difflib
import itertools
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """Errors are one line, and flags cannot be abbreviated, since a later release may add one that starts alike."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.commands: list[str] = []
        self.takes_settings = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Settings are kept from argparse, which would take a value for ENV, or `-heat` for `-h`."""
        if not self.takes_settings:
            return super().parse_known_args(args, namespace)
        own: list[str] = []
        settings: list[str] = []
        words = own
        for word in args:
            if word.startswith("--") or word == "-h":
                words = own if word.partition("=")[0] in (*self._option_string_actions, "--") else settings
            words.append(word)
        options, unexpected = super().parse_known_args(own, namespace)
        return options, unexpected + settings

    def error(self, message: str) -> NoReturn:
        if "invalid choice: " in message:
            wrong = message.split("'")[1]
            near = difflib.get_close_matches(wrong, self.commands, n=1)
            message = f"unknown command {wrong!r}" + (f"; did you mean {near[0]!r}?" if near else "")
        self.exit(2, f"all: error: {message} (see {self.prog} --help)\n")


def split_settings(words: list[str], parser: argparse.ArgumentParser) -> dict[str, Any]:
    """`--name value`, `--name=value`, `--name a b`, `--name` and `--no-name`. Settings convert the text.

    Which flags exist depends on the agent and the environment, so the names are checked when those are known.
    Repeating a flag adds to a list that is empty by default. For any other, the last one wins.
    """
    starts = [index for index, word in enumerate(words) if word.startswith("--")]
    if words and starts[:1] != [0]:
        parser.error(f"unexpected argument {words[0]!r}")
    settings: dict[str, Any] = {}
    collected: dict[str, list[str]] = {}
    lists = _empty_lists()
    for start, stop in itertools.pairwise([*starts, len(words)]):
        name, equals, attached = words[start][2:].partition("=")
        name, values = name.replace("-", "_"), words[start + 1 : stop]
        if equals:
            values = [attached, *values]
        if name in lists:
            values = collected[name] = [*collected.get(name, []), *values]
        if not values:
            settings[name.removeprefix("no_")] = not name.startswith("no_")
        else:
            settings[name] = values[0] if len(values) == 1 else values
    return settings


def _empty_lists() -> set[str]:
    from all.environments.settings import EnvironmentSettings
    from all.presets.registry import RECIPES
    from all.presets.run_preset import settings_types

    forms = [(recipe, form) for recipe in RECIPES.values() for form in recipe.forms.values()]
    groups = {group for recipe, form in forms for group in settings_types(recipe, form, EnvironmentSettings)}
    return {field.name for group in groups for field in group.described() if field.metadata and field.default == ()}
