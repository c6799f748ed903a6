"""Text that is generated from the settings and the registry."""

import dataclasses
import shutil
import textwrap
import typing
from typing import Any

from gymnasium.spaces import Box, Discrete

from all.core.settings import flag
from all.environments.names import known_names
from all.environments.source import AtariSettings, EnvironmentSettings
from all.presets.families import Problem, choose_family, lineage, tables
from all.presets.precedence import settle
from all.presets.registry import ACTION_KINDS, RECIPES
from all.presets.run_builder import AUTO, RunBuilder
from all.presets.run_preset import settings_types

_COLUMN = 34
_MOST_USED = "steps seed teacher cost cost_limit env_kwargs dataset init discount_factor lr hidden n_envs".split()  # noqa: SIM905


def settings_help(builder: RunBuilder) -> str:
    """Every setting with its meaning and default: the resolved one, where the environment is known."""
    recipe = builder.recipe
    if builder.source:
        preset = builder.build()
        recipe = preset.recipe
        values, agent_type, environment = preset.hyperparameters, preset.agent_type, type(preset.environment)
        heading = f"Defaults are those of the preset {preset.family} on {builder.source.name}."
    else:
        kind, agent_type = next(iter(recipe.forms.items()))
        space = Discrete(2) if kind == "discrete" else Box(-1, 1)
        family = choose_family(builder.family, None)
        values = settle(recipe, family, Problem(Box(-1, 1), space), (), {"given": builder.settings}).values
        environment = AtariSettings if "atari" in lineage(family) else EnvironmentSettings
        heading = f"Defaults are those of the preset {family}. Name an ENV to see its own settings and defaults."
    entries: dict[str, tuple[Any, list[str]]] = {}
    for group in settings_types(recipe, agent_type, environment, builder.settings):
        for field in group.described():
            if field.metadata or field.name not in entries:  # an agent may declare a default for another group's
                entry = _entry(field, group.types()[field.name], values.get(field.name, field.default))
                entries[field.name] = "Agent" if group is agent_type.Config else group.__doc__, entry
    sections = {"Most used": [line for name in _MOST_USED if name in entries for line in entries.pop(name)[1]]}
    for title, entry in sorted(entries.values(), key=lambda each: each[0] != "Agent"):
        sections.setdefault(title, []).extend(entry)
    return "\n".join(["", heading, *(line for title, lines in sections.items() for line in ("", f"{title}:", *lines))])


def catalogue() -> dict[str, Any]:
    agents = {name: {"summary": recipe.summary, "actions": list(recipe.forms)} for name, recipe in RECIPES.items()}
    agents = {AUTO: {"summary": "studies the problem, and races the others", "actions": list(ACTION_KINDS)}, **agents}
    environments, games = known_names()
    return {"agents": agents, "presets": list(tables()), "environments": environments, "atari": games}


def catalogue_text() -> str:
    known = catalogue()
    lines = ["Agents:"]
    lines += [
        f"  {name:<9}{agent['summary']} ({', '.join(agent['actions'])})" for name, agent in known["agents"].items()
    ]
    for title, key in (("Presets", "presets"), ("Gymnasium environments", "environments"), ("Atari games", "atari")):
        lines += ["", f"{title}:", *_wrapped(" ".join(known[key]), "  ", "  ")]
    return "\n".join(lines)


def _entry(field: dataclasses.Field[Any], kind: Any, default: Any) -> list[str]:
    kind = typing.get_args(kind)[0] if type(None) in typing.get_args(kind) else kind
    meaning = field.metadata.get("help", "")
    if typing.get_origin(kind) is typing.Literal:
        meaning += f": {', '.join(typing.get_args(kind))}"
    is_list = typing.get_origin(kind) is tuple
    placeholder = {int: "N", float: "X", bool: "[true|false]"}.get(
        typing.get_args(kind)[0] if is_list else kind, "NAME"
    )
    if typing.get_origin(kind) is dict:
        placeholder = "JSON"
    if isinstance(default, (list, tuple)):
        default = " ".join(map(str, default)) or "none"
    shown = "auto" if default is None else str(default).lower() if isinstance(default, bool) else default
    usage = f"  {flag(field.name)} {placeholder}{'...' if is_list else ''}  "
    return _wrapped(f"{meaning} (default: {shown})".strip(), usage.ljust(_COLUMN), " " * _COLUMN)


def _wrapped(text: str, first: str, others: str) -> list[str]:
    width = max(shutil.get_terminal_size().columns - 1, 70)
    return textwrap.wrap(text, width, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)
