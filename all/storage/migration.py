"""From what earlier releases stored to today's format. No other module knows an earlier one.

Version 1 kept the agent inside its bodies, and named every entry after the private attribute that held it.
Up to version 2, extensions were attributes of the agent, and replay listed each transition's length.
"""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from all.core import InputError
from all.core.saving import decode, encode, parts_in, saved_names
from all.core.tree import path_name, tree_paths
from all.memory.ring import Ring
from all.storage.files import read_tree

_COUNTER = {"agent", "steps", "lengths"}  # the layer between the bodies and the agent
_EXTENSIONS = {"novelty": "curiosity", "teaching": "teacher", "horizon": "horizon"}
# How runs behaved before these settings existed.
_UNRECORDED: dict[str, Any] = {
    "adapt_discount": False,
    "advantage_rollouts": 0,
    "bounded_gap": False,
    "conv_padding": False,
    "critic_only": (),
    "deliver": "last",
    "final_deviation": None,
    "held_noise": 0.0,
    "hindsight": 0.0,
    "huber": True,
    "observation_offset": {},
    "truncation": "cuts",
}


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    """`unrecorded` has values for settings that came later, which the run's agent may or may not have."""
    if record["format_version"] == 1:
        settings = {name: value for name, value in record["settings"].items() if name != "constructors" or value}
        record = {**record, "settings": settings, "id": hashlib.sha256(repr(record).encode()).hexdigest()[:32]}
    if record["format_version"] <= 2:
        unrecorded = {name: value for name, value in _UNRECORDED.items() if name not in record["settings"]}
        sources = dict.fromkeys(record.get("chosen", ()), "given")
        record = {"schema" if key == "legend" else key: value for key, value in record.items() if key != "chosen"}
        record |= {"format_version": 3, "unrecorded": unrecorded, "sources": sources}
    return record


def require_buildable(record: dict[str, Any]) -> None:
    """The results of such a run can still be read and compared."""
    if record["settings"].keys() & {"constructors", "hyperparameters"}:
        raise InputError(
            "this run's agent came from a Preset or from model constructors, which this release does not build; "
            "open it with all-rl 0.1, or write them as the agent's build(kit)"
        )


def upgraded_checkpoint(state: dict[str, Any], interaction: Any = None, journal: Any = None) -> dict[str, Any]:
    """The live objects tell which names to shorten. Without them, only the parts are put in their places."""
    state = _as_version_3(state)
    state = _from_version_1(state, interaction, journal) if "interaction" in state else state
    for own in (state, *state.get("ranks", {}).values()):
        _complete_history((own or {}).get("environment", {}).get("history"))
    return state


def _complete_history(history: dict[str, Any] | None) -> None:
    """Before version 3, every simulator was seeded alike, and only the end of a replay was checked."""
    if history and "habits" not in history:
        history |= {"habits": {}, "checksums": (), "changes": [], "failed": None, "keeps_all": False, "is_full": False}


def _from_version_1(state: dict[str, Any], interaction: Any, journal: Any) -> dict[str, Any]:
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


def _as_version_3(tree: Any) -> Any:
    """Agents and replay buffers are known by their keys, wherever bodies, players and ranks have put them."""
    if isinstance(tree, list):
        return [_as_version_3(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    tree = {key: _as_version_3(item) for key, item in tree.items()}
    if {"reward_scaler", "updates", "metrics"} <= tree.keys() and "changed_settings" not in tree:
        return _with_extensions(tree)
    spans = tree.get("spans", tree.get("_spans")) if "rows" in tree else None
    if spans and all(block["value"] is not None for block in spans["blocks"]):  # some readers leave the blocks out
        return _with_starts({str(key).removeprefix("_"): item for key, item in tree.items()})
    return tree


def _with_extensions(agent: dict[str, Any]) -> dict[str, Any]:
    extensions = {new: agent.pop(old) for old, new in _EXTENSIONS.items() if isinstance(agent.get(old), dict)}
    if any(isinstance(each, dict) for each in (agent.get("limits") or {}).values()):
        extensions["limits"] = {"limits": agent.pop("limits")}
    changed = {"discount_factor": extensions["horizon"]["discount_factor"]} if "horizon" in extensions else {}
    if "prefetcher" in agent and "curiosity" in extensions:  # what was drawn ahead has no bonus
        agent["prefetcher"]["waiting"] = []
    if isinstance(agent.get("held_noise"), dict):  # rollouts did not keep it, so likelihoods were not given it
        agent["held_noise"]["is_stored"] = False
    if "is_new" in (rollout := agent.get("memory", {}).get("rows") or {}):
        rollout["states"]["is_new"] = rollout.pop("is_new")
    agent["core_states"] = agent.pop("recall", None)
    return {**agent, "extensions": extensions, "changed_settings": changed}


def _with_starts(buffer: dict[str, Any]) -> dict[str, Any]:
    """Rows now say which follow the one before, and curiosity's flag stands in its own row."""
    spans, rows = buffer.pop("spans"), buffer["rows"]
    starts = _items(spans).reshape(-1, 2)[:, 0].astype(np.int64)
    buffer |= {"starts": _with_items(spans, starts), "lag": int(_items(spans).reshape(-1, 2)[:, 1].max(initial=0))}
    if not rows:
        return buffer
    *layout, example = decode(rows["layout"])
    names = [path_name("", path) for path, _ in tree_paths(example)]
    columns, width = dict(zip(names, rows.pop("rings"), strict=True)), layout[1]
    like = columns["['done']"]
    done = _items(like)
    before = np.arange(like["count"] - len(done), like["count"]) - width
    if "hidden" in buffer:  # sequences, where a cut was written into `done`
        follows = np.append(np.zeros(width, bool), ~done[:-width])
    else:
        is_open = before // width >= rows["count"] - 1 - np.array(buffer["open"])[before % width]
        follows = np.isin(before, starts) | is_open
    example["follows"], columns["['follows']"] = follows[:0], _with_items(like, follows)
    if "is_new" in example["choice"]:
        flags, newest = _items(columns.pop("['choice']['is_new']")), decode(buffer["choice"].pop("is_new"))
        example.setdefault("info", {})["is_new"] = example["choice"].pop("is_new")
        columns["['info']['is_new']"] = _with_items(like, np.append(flags[width:], newest))
    rows |= {"layout": [*layout, encode(example)], "columns": columns}
    return buffer


def _items(ring: dict[str, Any]) -> np.ndarray:
    return np.concatenate([block["value"].numpy() for block in ring["blocks"]] or [np.zeros(0)])


def _with_items(like: dict[str, Any], items: np.ndarray) -> dict[str, Any]:
    """A saved ring with the positions of `like`."""
    ring = Ring(like["size"])
    ring.refill(like["size"], [items] if len(items) else [], like["count"])
    return ring.state_dict()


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
