"""Where each setting's value comes from. A value's source never changes another value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from all.agents import ReplayAgent
from all.drivers.learner import Learner
from all.environments.protocols import PROTOCOLS
from all.environments.settings import AtariSettings
from all.extensions.evolution import POPULATION
from all.parts import CriticSettings, ReplaySettings
from all.parts.cores import CoreSettings
from all.presets.families import Problem, default_family, lineage, table_values
from all.presets.registry import Recipe, action_kind, own_declarations
from all.presets.run_settings import RunSettings

Values = Mapping[str, Any]


@dataclass
class Settled:
    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    defaults: Values = field(default_factory=dict)  # the values before the call's own

    def add(self, source: str, values: Values) -> None:
        self.values |= values
        self.sources |= dict.fromkeys(values, source)


@dataclass(frozen=True)
class Repeated:
    """A run that another one repeats: the settings that it was `given`, and the rest, each after its source."""

    given: Values
    derived: Mapping[str, tuple[str, Any]]

    def impose(self, settled: Settled, before: Settled, found: Collection[str]) -> None:
        """A recorded value stands unless the call changes what it comes from. `before` is without those changes."""
        for name, (source, value) in self.derived.items():
            is_open = name not in found and settled.sources.get(name) != "given"
            if is_open and settled.values.get(name) == before.values.get(name):
                settled.add(source, {name: value})


def settle(recipe: Recipe, family: str, problem: Problem, known: Collection[str], asked: dict[str, Values]) -> Settled:
    """Each line overrides those before it. `asked` has, by source and in that order too, what the call itself gave."""
    kind = action_kind(problem.action_space)
    agent = recipe.forms[kind]
    own = {name: value for name, value in own_declarations(agent.Config).items() if name in known}
    above = {name: value for each in asked.values() for name, value in each.items()}
    usual, chosen = (lineage(each, problem.source) for each in (default_family(problem.source), family))
    traits, settled = problem.traits(recipe, own | above), Settled()
    if issubclass(agent, ReplayAgent):
        each = ReplaySettings.pick(own | above).hidden_bytes(CoreSettings.pick(own | above))
        problem = replace(problem, hidden_bytes=3 * each)  # an actor's and two critics'

    settled.add("agent", agent.Config.defaults())
    settled.add("agent", recipe.parents.get(kind, agent).Config.defaults() | dict(recipe.numbers))
    settled.add("preset", table_values(recipe, [each for each in chosen if each in usual], traits, problem))
    settled.add("subclass", own)
    settled.add("preset", table_values(recipe, [each for each in chosen if each not in usual], traits, problem))
    if "raw_frames" in known:  # an Atari game for one player
        protocol = PROTOCOLS[AtariSettings.pick(settled.values | above).protocol]
        settled.add("protocol", {**protocol.usual, **protocol.fixed})
    implied = _implied(settled.values, settled.values | above, issubclass(agent, ReplayAgent))
    settled.add("implied", {name: value for name, value in implied.items() if name not in own})
    settled.defaults = dict(settled.values)
    for source, values in asked.items():
        settled.add(source, values)
    return settled


def _implied(defaults: Values, values: Values, replays: bool) -> dict[str, Any]:
    """What some values mean for other settings."""
    implied: dict[str, Any] = {}
    if replays and values.get("cost"):
        implied["n_steps"] = 1
    if values.get("critic_only") and not replays:
        implied["share_encoder"] = False
    if values.get("evolve"):
        implied |= {"n_envs": POPULATION, "common_seeds": True}
    if values.get("dataset") is not None:
        implied |= {"steps": 0, "replay_start_size": 0, "random_start": False}
    if RunSettings.pick(values).eval_every == 0:
        implied["eval_episodes"] = 0
    if defaults["reward_scaler"] == values["reward_scaler"] == "adaptive":  # a support follows the factor on returns
        scale = Learner.Config.pick({"reward_scale": values["reward_scale"]}).reward_scale
        ends = {**CriticSettings.defaults(), **defaults} if values.get("q_head") == "categorical" else defaults
        implied |= {end: scale * ends[end] for end in ("v_min", "v_max") if end in ends and scale != 1}
    if not replays and shortest_rollout(values) > defaults["n_steps"]:
        implied["n_steps"] = shortest_rollout(values)
    return implied


def shortest_rollout(values: Values) -> int:
    """One that holds the sequences asked of a core."""
    core = CoreSettings.pick(values)
    return core.sequence_length if core.core != "none" and "sequence_length" in values else 1
