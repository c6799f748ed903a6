"""What is public: the names in each package's `__all__`, their members, the commands' flags and the settings."""

import argparse
import dataclasses
import importlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from all.cli.entry import build_parser
from all.core import Settings
from all.environments.settings import AtariGameSettings, AtariSettings, EnvironmentSettings, GameSettings
from all.presets.registry import RECIPES
from all.presets.run_preset import settings_types

PACKAGES = [
    "all",
    *(f"all.{name}" for name in ("core", "agents", "agents.offline", "approximation", "policies", "memory", "bodies")),
    *(f"all.{name}" for name in ("nn", "functional", "optim", "environments", "datasets", "presets", "logging")),
    "all.parts",
    "all.extensions",
    "all.experiments",
    "all.studies.analysis",
]
ENVIRONMENT_GROUPS = EnvironmentSettings, AtariSettings, GameSettings, AtariGameSettings
# Members that one package calls in another, and that users have no need of.
INTERNAL = {
    *("adopt", "advance", "deferring", "descend", "fill", "follow", "is_fresh", "learn_offline", "like", "load_rates"),
    *("minibatches", "pick", "prepare", "set_returns", "share_with", "supplier", "types", "with_rows", "wrap"),
    *("act_on_batch", "process_batch", "chooser_returns", "forward", "reset_parameters", "add_param_group"),
    *("add_scalars", "augment", "choose", "draw", "fingerprint", "inputs", "outputs", "script", "split"),
    *("update_policy", "update_vae", "weigh", "grouped", "only_action"),
}


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple["Entry", ...] = ()


def names(package: str) -> Iterator[Entry]:
    module = importlib.import_module(package)
    for name in sorted(module.__all__):
        value = getattr(module, name)
        members = tuple(_members(value)) if inspect.isclass(value) else ()
        yield Entry(name, _signature(value), _doc(value), members)


def commands() -> dict[str, argparse.ArgumentParser]:
    return next(action for action in build_parser()._actions if action.choices).choices


def flags(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if action.dest != "help"]


def setting_groups(agent: str) -> list[type[Settings]]:
    """Those of every form of the agent, in an ordinary environment."""
    recipe = RECIPES[agent]
    groups = [group for form in recipe.forms.values() for group in settings_types(recipe, form, EnvironmentSettings)]
    return list(dict.fromkeys(groups))


def settings(groups: Any) -> dict[str, dataclasses.Field]:
    """An agent's `Config` may only declare a default for another group's setting."""
    fields = [field for group in groups for field in group.described()]
    return {field.name: field for field in sorted(fields, key=lambda field: bool(field.metadata))}


def _members(kind: type) -> Iterator[Entry]:
    ours = [owner for owner in kind.__mro__ if owner.__module__.startswith("all.")]
    for name in sorted({name for owner in ours for name in vars(owner)} - INTERNAL):
        member = inspect.getattr_static(kind, name)
        if not name.startswith("_") and (isinstance(member, property) or inspect.isroutine(member)):
            yield Entry(name, _signature(getattr(kind, name)), _doc(getattr(kind, name)))


def _signature(value: Any) -> str:
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return ""
    parameters = inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def _doc(value: Any) -> str:
    is_ours = isinstance(value, property) or getattr(value, "__module__", "").startswith("all.")
    text = value.__doc__ if is_ours and (callable(value) or isinstance(value, property)) else None
    is_made_up = dataclasses.is_dataclass(value) and text and text.startswith(f"{value.__name__}(")
    return "" if is_made_up else inspect.cleandoc(text or "")
