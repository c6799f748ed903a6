"""`auto`: the agent for a dataset, chosen from its actions."""

from typing import Any, NamedTuple

from gymnasium import Space

from all.presets.registry import action_kind
from all.presets.run_preset import RunPreset

AUTO = "auto"
HOLDOUT = 0.2
# At the paper's weight of 1, cql only takes the noise out of a log's rule. At 0.1 it gains more, but from a short log
# it may run a machine until it breaks. Longer returns keep values near those that the log has seen.
BOLDER_CQL = {"conservative_weight": 0.3, "n_steps": 3}


class Pick(NamedTuple):
    agent: str
    reason: str
    numbers: dict[str, Any]


def pick(action_space: Space, has_environment: bool) -> Pick:
    """With an environment to evaluate in, nothing need be held out."""
    numbers: dict[str, Any] = {} if has_environment else {"holdout": HOLDOUT}
    kind = action_kind(action_space)
    if kind == "continuous":
        return Pick("iql", "the actions are amounts", numbers)
    if kind == "discrete":
        return Pick("cql", "the action is one choice", numbers | BOLDER_CQL)
    return Pick("bc", f"no other offline agent takes {kind} actions; it copies the log, and cannot beat it", numbers)


def explanation(preset: RunPreset) -> list[str]:
    """A line on what `auto` picked, if this is its run."""
    agent, reason, _ = pick(preset.action_space, True)
    return [f"auto picked {agent}: {reason}"] if preset.name == AUTO else []
