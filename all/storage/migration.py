"""From what earlier releases stored to today's format. No other module knows an earlier one.

Version 1 kept the agent inside its bodies, and named every entry after the private attribute that held it.
"""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.saving import parts_in, saved_names
from all.storage.files import read_tree

_COUNTER = {"agent", "steps", "lengths"}  # the layer between the bodies and the agent


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    if record["format_version"] > 1:
        return record
    settings = {name: value for name, value in record["settings"].items() if name != "constructors" or value}
    return {
        **record,
        "format_version": 2,
        "settings": settings,
        "id": hashlib.sha256(repr(record).encode()).hexdigest()[:32],
    }


def require_buildable(record: dict[str, Any]) -> None:
    """The results of such a run can still be read and compared."""
    if record["settings"].keys() & {"constructors", "hyperparameters"}:
        raise InputError(
            "this run's agent came from a Preset or from model constructors, which this release does not build; "
            "open it with all-rl 0.1, or write them as the agent's build(kit)"
        )


def upgraded_checkpoint(state: dict[str, Any], interaction: Any = None, journal: Any = None) -> dict[str, Any]:
    """The live objects tell which names to shorten. Without them, only the parts are put in their places."""
    if "interaction" not in state:
        return state
    old = state["interaction"]
    new = {name: value for name, value in state.items() if name != "interaction"}
    if "environment" in old:
        bodies, counter = _split(old["_agent"])
        new |= {name: value for name, value in old.items() if name != "_agent"} | counter
        new |= {"bodies": bodies, "pending": None, "scores": new.pop("_scores")}
    else:
        new["agent"] = old["_agent"]
    if "journal" in new:
        new["journal"] = {
            "longest": 0,
            "reward_per_step": None,
            "latest_returns": [],
            "recent_measures": {},
            **_renamed(journal, new["journal"]),
        }
    if "ranks" in new:
        new["ranks"] = {rank: own and upgraded_checkpoint(own, interaction) for rank, own in new["ranks"].items()}
    return _renamed(interaction, {**new, "loose": {}})


def own_state_of(checkpoint: Path, fresh: dict[str, Any]) -> dict[str, Any] | None:
    """A policy file of version 1 lacks a user's agent's own tensors and values, but its checkpoint has the latest."""
    if not checkpoint.exists():
        return None
    saved = upgraded_checkpoint(read_tree(checkpoint))["agent"]
    plain = [key for key, value in fresh.items() if not (isinstance(value, dict) and "model" in value)]
    return {"agents": [{key: saved[key] for key in plain if key in saved}], "loose": {}}


def _split(layer: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The bodies, with nothing inside, and the counter, which holds the agent."""
    if layer.keys() == _COUNTER:
        return {}, layer
    key = next(key for key in ("agent", *layer) if isinstance(layer.get(key), dict) and "agent" in layer[key])
    inner, counter = _split(layer[key])
    return {**layer, key: inner}, counter


def _renamed(live: Any, saved: Any) -> Any:
    if isinstance(live, dict) and parts_in(live):
        return {key: _renamed(live.get(key), value) for key, value in saved.items()}
    if isinstance(live, (list, tuple)) and parts_in(live):
        return [_renamed(*pair) for pair in zip(live, saved, strict=True)]
    if not (hasattr(type(live), "saved") and isinstance(saved, dict)):
        return saved
    saved = dict(saved)
    for key, name in saved_names(live).items():
        if name in saved or key in saved:
            saved[key] = _renamed(getattr(live, name), saved.pop(name if name in saved else key))
    return saved


def restore_reward_scaler(scaler: Any, checkpoint: Path) -> None:
    """A policy file of version 1 lacks the scale of its values, but its checkpoint has the latest."""
    with contextlib.suppress(InputError, KeyError):
        scaler.load_state_dict(upgraded_checkpoint(read_tree(checkpoint))["agent"]["reward_scaler"])
