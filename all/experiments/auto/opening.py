"""The agents that can take a problem at all, and the plain run that stands for a call of `auto`."""

from dataclasses import replace
from typing import Any, NamedTuple

from gymnasium import Space
from gymnasium.spaces import Discrete

from all.core import InputError
from all.core.ranks import torchrun_ranks
from all.datasets import Dataset
from all.environments.settings import GameSettings
from all.experiments.offline.training_data import read_for_spaces
from all.parts.cores import CoreSettings
from all.parts.task import has_goals, has_pictures
from all.presets.registry import action_kind
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset

HOLDOUT = 0.2
# At the paper's weight of 1, cql only takes the noise out of a log's rule. At 0.1 it gains more, but from a short log
# it may run a machine until it breaks. Longer returns keep values near those that the log has seen.
BOLDER_CQL = {"conservative_weight": 0.3, "n_steps": 3}


class Entrants(NamedTuple):
    """Agents that take the problem and the user's settings. `request` is the call with the first, as `preset`."""

    request: RunBuilder
    preset: RunPreset
    on_policy: list[str]
    off_policy: str | None
    evolves: bool = False


def races(builder: RunBuilder) -> bool:
    """A log has no simulator to race in, and ranks are all one run."""
    return builder.is_auto and builder.settings.get("dataset") is None and not torchrun_ranks()


def entrants(builder: RunBuilder) -> Entrants:
    """If none takes the user's settings, the error is the first one's."""
    if builder.source is None:
        raise InputError(f"{builder.title} needs an environment to train in, or a dataset")
    built: dict[str, RunPreset] = {}
    errors: list[InputError] = []

    def enter(*agents: str, **settings: Any) -> list[str]:
        for agent in agents:
            try:
                known = measured(next(iter(built.values()))) if built else {}
                built.setdefault(agent, replace(builder, agent=agent).hyperparameters(**known, **settings).build())
                return [agent]
            except InputError as error:
                errors.append(error)
        return []

    on_policy, off_policy, evolves = enter("ppo"), [], False
    if not built:
        off_policy = enter("ddqn", "xqc", "sac")
    elif isinstance(built["ppo"].environment, GameSettings):
        on_policy += enter("mappo")
    elif not _is_batched(built["ppo"]):  # or steps are too cheap for replay to pay, and copies cannot wait
        off_policy = enter(*_off_policy(built["ppo"]))
        evolves = not has_pictures(built["ppo"].observation_space) and bool(enter("ppo", evolve=1))
    if not built:
        raise errors[0]
    agent, preset = next(iter(built.items()))
    return Entrants(replace(builder, agent=agent), preset, on_policy, next(iter(off_policy), None), evolves)


def measured(preset: RunPreset) -> dict[str, Any]:
    """The settings that building a run has played the simulator to find, so that no other need do so."""
    environment = preset.environment
    sizes = {name: size for name in ("max_items", "max_edges") if (size := getattr(environment, name))}
    return {"observation_offset": environment.observation_offset or {}, **sizes}


def _is_batched(preset: RunPreset) -> bool:
    return preset.sources.get("n_envs") == "environment" and preset.environment.n_envs > 1


def _off_policy(preset: RunPreset) -> tuple[str, ...]:
    """In the order of preference. None trains a recurrent network as quickly as `ppo`."""
    if preset.parts[CoreSettings].core != "none":
        return ()
    if isinstance(preset.action_space, Discrete):
        return ("bbf", "ddqn") if has_pictures(preset.observation_space) else ("ddqn",)
    return ("sac",) if has_goals(preset.observation_space) else ("xqc", "sac")


def for_a_log(builder: RunBuilder) -> tuple[RunBuilder, Dataset | None]:
    """With the dataset, if that had to be read for its spaces."""
    any_agent = replace(builder, agent="bc", optional=frozenset(builder.settings))
    dataset = None if builder.source else read_for_spaces(any_agent)
    actions: Space = dataset.action_space if dataset else any_agent.build().action_space
    # With an environment to evaluate in, nothing need be held out. Estimates need steps of one length.
    chosen = {} if builder.source or builder.settings.get("duration") else {"holdout": HOLDOUT}
    kind = action_kind(actions)
    if kind == "continuous":
        return replace(builder, agent="iql", chosen=chosen, reason="the actions are continuous"), dataset
    if kind == "discrete":
        return replace(builder, agent="cql", chosen=chosen | BOLDER_CQL, reason="the actions are discrete"), dataset
    reason = f"no other offline agent takes {kind} actions; it copies the log, and cannot beat it"
    return replace(builder, agent="bc", chosen=chosen, reason=reason), dataset
