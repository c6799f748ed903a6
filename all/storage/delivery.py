"""The one policy that a run delivers, which everything that opens the run takes unless told otherwise."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from all.core import InputError
from all.storage.files import Damaged, read_json
from all.storage.folder import RunFolder

Which = Literal["last", "best"]
OUTDATED = "trained_since_evaluation"  # in the summary of a run that stopped between evaluations
_log = logging.getLogger("all")


def override(best: bool, last: bool) -> Which | None:
    if best and last:
        raise InputError("--best and --last contradict each other")
    return "best" if best else "last" if last else None


def policy_file(folder: RunFolder, which: Which | None = None) -> Path:
    """By default the delivered policy's. It warns if that policy is not known to keep the run's limits."""
    try:
        summary = read_json(folder.summary) if folder.summary.exists() else {}
    except InputError as error:
        if which is None:
            raise Damaged(f"{error}. It names the policy to take, so choose --last or --best") from None
        summary = {}
    which = which or summary.get("delivered", "last")
    file = folder.best if which == "best" else folder.policy
    if not file.exists():
        when = "evaluation" if which == "best" else "checkpoint"
        raise InputError(f"{file} is missing: it is written at the first {when}")
    for warning in limit_warnings(summary, which):
        _log.warning("%s: %s", folder.path, warning)
    return file


def delivered_evaluation(summary: Mapping[str, Any]) -> dict[str, Any] | None:
    """`None` if an unfinished run delivers its last policy, whose evaluations may be newer than `summary`."""
    return summary.get("evaluation") if summary.get("finished") or summary.get("delivered") == "best" else None


def limit_warnings(summary: Mapping[str, Any], which: Which | None = None) -> list[str]:
    delivered = summary.get("delivered", "last")
    which, own, other = which or delivered, summary.get("evaluation"), summary.get("alternative")
    if which != delivered:
        own, other = other, own
    if summary.get(OUTDATED):
        own, other = (None, other) if which == "last" else (own, None)
    if summary.get("limits") and not own:
        return [f"The {which} policy was never evaluated, so its limits are unchecked."]
    if not (own and (faults := _faults(own))):
        return []
    warning = f"The {which} policy {'; it '.join(faults)}."
    if other and not _faults(other):
        warning += f" --{'last' if which == 'best' else 'best'} takes one that keeps it."
    elif other:
        warning += " No policy of this run is known to keep it."
    return [warning]


def _faults(evaluation: Mapping[str, Any]) -> list[str]:
    faults, costs = [], evaluation.get("costs", {})
    for name, limit in evaluation.get("limits", {}).items():
        if name not in costs:
            faults.append(f"has an unchecked limit: {name!r} never came in the environment's info")
        elif costs[name] > limit:
            faults.append(f"is over its limit: {name} is {costs[name]:.4g}, not {limit:g} or less")
        elif evaluation.get("cut_short"):
            faults.append(f"has an unchecked limit: {name} was counted in episodes that were cut short")
    return faults
