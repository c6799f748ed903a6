"""The numbers in `tables/`, one file for each family of environments.

A table may extend another. Its section `every` applies to all agents, `online` to those that need no dataset, and the
others to those whose recipe lists them. A section within a section applies where the task has that trait: a kind
of action; `online`; `vectors`, `grids` or `images`; images of `bytes`; a `short` or a `long` budget; `wide`; `crowded`;
`drifting`; `goals`; `limited`; `taught`; a `builtin` agent. `with.core` is for agents that have any core, `with.NAME`
for that one, and `on.NAME` for the environment of that name.

`general`, the default, lies over the table that the spaces choose, and takes nothing from a name but the budget.
"""

import functools
import math
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium import Space

from all.core import InputError
from all.core.errors import choose
from all.core.spaces import leaf_spaces
from all.drivers.horizon import discount_for
from all.environments.source import EnvironmentSettings, Source
from all.parts.cores import CoreSettings
from all.parts.task import has_images, is_grid
from all.presets.registry import Recipe, action_kind
from all.presets.run_settings import RunSettings

GENERAL = "general"
SHORT_RUN, DRIFTING_RUN, LONG_RUN = 10_000, 50_000, 200_000  # steps
WIDE_TASK, CROWDED_TASK = 14, 32  # numbers in an observation and an action


@functools.cache
def tables() -> dict[str, dict[str, Any]]:
    files = sorted(Path(__file__).with_name("tables").glob("*.toml"))
    return {file.stem: tomllib.loads(file.read_text("utf-8")) for file in files}


def choose_family(requested: str | None, source: Source | None) -> str:
    if requested:
        family = choose("preset", requested, tables())
        if source and not source.is_atari and "atari" in lineage(family):
            raise InputError(f"the preset {family} is for Atari games, and {source.name} is none")
        return family
    if source and source.is_atari:
        return "atari"
    return "turn_based" if source and source.game and source.game.is_turn_based else GENERAL


def lineage(family: str) -> list[str]:
    """The family and those that it extends, the most general first."""
    parent = tables()[family].get("extends")
    return [*lineage(parent), family] if parent else [family]


def numbers_for(
    recipe: Recipe,
    family: str,
    spaces: tuple[Space, Space],
    source: Source | None,
    chosen: Mapping[str, Any],
    has_goals: bool = False,
) -> dict[str, Any]:
    """`chosen` are the user's own settings, on which some defaults depend."""
    core = CoreSettings.pick(chosen).core
    pictures = [leaf for leaf in leaf_spaces(spaces[0]) if has_images(leaf)]
    inputs = "vectors" if not pictures else "grids" if all(map(is_grid, pictures)) else "images"
    traits = [action_kind(spaces[1]), *["online"] * (not recipe.offline), inputs]
    cores = ["with.none"] if core == "none" else ["with.core", f"with.{core}"]
    name = "on." + re.sub(r"-v\d+$", "", source.name if source else "")
    if GENERAL not in lineage(family):
        return _layered(recipe, lineage(family), [*traits, name, *cores])
    base = (
        "pixels" if inputs == "images" else "continuous" if traits[0] in ("continuous", "hybrid") else "classic_control"
    )
    usual = _layered(recipe, lineage(_benchmark_family(source) or base), [*traits, name, *cores])["steps"]
    steps = RunSettings.pick({"steps": usual, **chosen}).steps
    traits += ["short"] * (steps <= SHORT_RUN) + ["long"] * (steps >= LONG_RUN)
    width = sum(math.prod(leaf.shape) for space in spaces for leaf in leaf_spaces(space))
    # A crowded task's critic has a fixed support, which other scales of reward, or a user's own update, may not fit.
    is_rescaled = recipe.lenders or has_goals or chosen.keys() & {"reward_scaler", "reward_scale", "cost"}
    traits += ["wide"] * (width >= WIDE_TASK) + ["crowded"] * (width >= CROWDED_TASK and not is_rescaled)
    # Values drift upward in a plain head. A user's own update may be written for a single critic.
    is_plain = {**recipe.numbers, **chosen}.get("q_head", "mean") == "mean" and core == "none"
    traits += ["drifting"] * (steps > DRIFTING_RUN and is_plain and not recipe.lenders and not has_goals)
    is_taught = chosen.get("teacher") or (chosen.get("dataset") is not None and "replay" not in recipe.sections)
    traits += ["builtin"] * (not recipe.lenders)
    are_bytes = inputs == "images" and all(leaf.dtype == "uint8" and not is_grid(leaf) for leaf in pictures)
    # Augmentation would move an image against its pixels' statistics.
    traits += ["bytes"] * (are_bytes and not chosen.keys() & {"observation_scaler", "augment"})
    traits += ["goals"] * has_goals + ["limited"] * bool(chosen.get("cost")) + ["taught"] * bool(is_taught)
    numbers = _layered(recipe, [*lineage(base), *lineage(family)], [*traits, *cores]) | {"steps": usual}
    limit = EnvironmentSettings.pick(chosen).max_episode_steps or (source and source.time_limit)
    if numbers.get("adapt_discount") and limit:
        numbers["discount_factor"] = discount_for(limit)
    return numbers


def _benchmark_family(source: Source | None) -> str | None:
    if source and source.game and source.name.startswith("mpe/"):
        return "particles"
    return next((family for family in ("box2d", "mujoco") if source and f".{family}." in source.entry_point), None)


def _layered(recipe: Recipe, families: list[str], traits: list[str]) -> dict[str, Any]:
    numbers = dict(recipe.numbers)

    def apply(section: Mapping[str, Any]) -> None:
        numbers.update({key: value for key, value in section.items() if not isinstance(value, dict)})
        for trait in traits:
            group, _, name = trait.partition(".")
            if inner := section.get(group, {}).get(name) if name else section.get(group):
                apply(inner)

    for family in families:
        for name in ("every", *["online"] * (not recipe.offline), *recipe.sections):
            apply(tables()[family].get(name, {}))
    return numbers
