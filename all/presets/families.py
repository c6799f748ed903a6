"""The numbers in `tables/`, one file for each family of environments.

A table may extend another. Its section `every` applies to all agents, and the others to those whose recipe lists them.
Within a section, `on.NAME` applies to the environment of that name alone, `with.core` to agents that have any
core, and `with.NAME` to those that have that one.
"""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

from gymnasium import Space

from all.core import InputError
from all.core.errors import choose
from all.environments.source import Source
from all.parts.task import has_images
from all.presets.registry import Recipe, action_kind


@functools.cache
def tables() -> dict[str, dict[str, Any]]:
    files = sorted(Path(__file__).with_name("tables").glob("*.toml"))
    return {file.stem: tomllib.loads(file.read_text("utf-8")) for file in files}


def choose_family(
    requested: str | None, source: Source | None, observation_space: Space | None, action_space: Space
) -> str:
    if requested:
        family = choose("preset", requested, tables())
        if source and not source.is_atari and "atari" in lineage(family):
            raise InputError(f"the preset {family} is for Atari games, and {source.name} is none")
        return family
    if source and source.is_atari:
        return "atari"
    if source and source.game and source.game.is_turn_based:
        return "turn_based"
    if source and source.game and source.name.startswith("mpe/"):
        return "particles"
    if observation_space is not None and has_images(observation_space):
        return "pixels"
    for family in ("box2d", "mujoco"):
        if source and f".{family}." in source.entry_point:
            return family
    return "continuous" if action_kind(action_space) in ("continuous", "hybrid") else "classic_control"


def lineage(family: str) -> list[str]:
    """The family and those that it extends, the most general first."""
    parent = tables()[family].get("extends")
    return [*lineage(parent), family] if parent else [family]


def numbers_for(
    recipe: Recipe, family: str, action_space: Space, environment_name: str = "", core: str = "none"
) -> dict[str, Any]:
    """A section may also be narrowed to one kind of action space, as in `sac.discrete`."""
    numbers = dict(recipe.numbers)
    unversioned = re.sub(r"-v\d+$", "", environment_name)
    for table in map(tables().get, lineage(family)):
        for name in ("every", *recipe.sections):
            section = (table or {}).get(name, {})
            for layer in (
                section,
                section.get(action_kind(action_space), {}),
                section.get("on", {}).get(unversioned, {}),
                section.get("with", {}).get("none" if core == "none" else "core", {}),
                section.get("with", {}).get(core, {}),
            ):
                numbers |= {key: value for key, value in layer.items() if not isinstance(value, dict)}
    return numbers
