"""The presets: tables in `tables/`, which lie over each agent's own defaults. A table may extend another.

Its section `every` applies to all agents, `online` to those that need no dataset, and the others to those whose recipe
lists them. A section within a section applies where the problem has that trait: a kind of action; `online`; `vectors`,
`wide` ones, `grids` or `images`; images of `bytes`; `sets`; `goals`. `with.NAME` applies where that setting is on,
and `on.NAME` in the environment of that name.
"""

import functools
import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import Space

from all.core import InputError
from all.core.errors import choose
from all.core.padding import sets_in
from all.core.spaces import leaf_spaces
from all.environments.source import Source
from all.parts.cores import CoreSettings
from all.parts.footprint import observation_bytes
from all.parts.networks import SET_ENCODERS
from all.parts.task import has_goals, has_images, is_grid
from all.presets.bodies import BodySettings
from all.presets.registry import Recipe, action_kind

GENERAL = "general"
WIDE = 14  # numbers in an observation and an action
REPLAY_BYTES, FEWEST_KEPT, MOST_KEPT = 10**9, 100_000, 1_000_000


@dataclass(frozen=True)
class Problem:
    """`judges_goals` says that single copies of the environment can give the reward for any goal."""

    observation_space: Space
    action_space: Space
    source: Source | None = None
    judges_goals: bool = False
    hidden_bytes: int = 0  # that replay keeps of cores' states, for each transition

    def traits(self, recipe: Recipe, settings: Mapping[str, Any]) -> list[str]:
        """A later one's section overrides an earlier one's."""
        pictures = [leaf for leaf in leaf_spaces(self.observation_space) if has_images(leaf)]
        leaves = [*leaf_spaces(self.observation_space), *leaf_spaces(self.action_space)]
        grids, is_demonstrated = [*filter(is_grid, pictures)], settings.get("dataset") is not None
        is_bytes = bool(pictures) and not grids and all(leaf.dtype == "uint8" for leaf in pictures)
        found = {
            action_kind(self.action_space): True,
            "online": not recipe.offline,
            "on." + re.sub(r"-v\d+$", "", self.source.name if self.source else ""): True,
            "sets": settings.get("encoder") in SET_ENCODERS or any(sets_in(self.observation_space)),
            "with.core": CoreSettings.pick(settings).core != "none",
            "vectors": not pictures,
            "wide": not pictures and sum(math.prod(leaf.shape) for leaf in leaves) >= WIDE,
            "grids": pictures and len(grids) == len(pictures),
            "images": len(grids) < len(pictures),
            "bytes": is_bytes and not settings.get("augment"),  # which moves an image against its pixels' statistics
            "goals": has_goals(self.observation_space) and not self.obstacle_to_hindsight(settings),
            "with.cost": settings.get("cost"),
            "with.teacher": settings.get("teacher") is not None
            or (is_demonstrated and "replay" not in recipe.sections),
        }
        return [trait for trait, holds in found.items() if holds]

    def obstacle_to_hindsight(self, settings: Mapping[str, Any]) -> str | None:
        bodies = BodySettings.pick(settings)
        if not self.judges_goals:
            return "it needs single copies of an environment that has compute_reward"
        if CoreSettings.pick(settings).core != "none" or bodies.frame_stack > 1 or bodies.body:
            return "it cannot go with a --core, --frame-stack or --body"
        return None


@functools.cache
def tables() -> dict[str, dict[str, Any]]:
    files = sorted(Path(__file__).with_name("tables").glob("*.toml"))
    return {file.stem: tomllib.loads(file.read_text("utf-8")) for file in files}


def default_family(source: Source | None) -> str:
    if source and source.is_atari:
        return "atari"
    return "turn_based" if source and source.game and source.game.is_turn_based else GENERAL


def choose_family(requested: str | None, source: Source | None) -> str:
    family = choose("preset", requested, tables()) if requested else default_family(source)
    if source and not source.is_atari and "atari" in lineage(family):
        raise InputError(f"the preset {family} is for Atari games, and {source.name} is none")
    return family


def lineage(family: str, source: Source | None = None) -> list[str]:
    """The family and those that it extends, the most general first. `default` stands for the source's own."""
    parent = tables()[family].get("extends")
    return [*lineage(default_family(source) if parent == "default" else parent), family] if parent else [family]


def table_values(recipe: Recipe, families: list[str], traits: list[str], problem: Problem) -> dict[str, Any]:
    values: dict[str, Any] = {}

    def apply(section: Mapping[str, Any]) -> None:
        values.update({key: value for key, value in section.items() if not isinstance(value, dict)})
        for trait in traits:
            group, _, name = trait.partition(".")
            if inner := section.get(group, {}).get(name) if name else section.get(group):
                apply(inner)

    for family in families:
        for name in ("every", *recipe.sections):
            apply(tables()[family].get(name, {}))
        if family == GENERAL:
            values |= _sizes(recipe, traits, problem)
    return values


def _sizes(recipe: Recipe, traits: list[str], problem: Problem) -> dict[str, int]:
    """What `general` cannot put in its table: how many transitions fit in memory, and a benchmark's usual budget."""
    sizes, source = {}, problem.source
    if "vectors" in traits and "online" in traits:
        fit = REPLAY_BYTES // max(observation_bytes(problem.observation_space) + problem.hidden_bytes, 1)
        sizes["replay_buffer_size"] = min(max(fit, FEWEST_KEPT), MOST_KEPT)
    for family, mark in (("box2d", ".box2d."), ("mujoco", ".mujoco."), ("particles", "mpe/")):
        if source and mark in (source.name if source.game else source.entry_point):
            sizes["steps"] = table_values(recipe, [family], traits, problem)["steps"]
    return sizes
