"""Empty cells: an episode's final observation, a value to forward-fill, or a place to truncate."""

from dataclasses import dataclass

import numpy as np

from all.core import InputError
from all.datasets.columns import Columns
from all.datasets.log import Labels
from all.datasets.steps import FLAGS

Parts = dict[str, list[np.ndarray]]  # the columns of each, in the order of time, with NaN for an empty cell
MISSING_HINT = '; in --columns, missing = "hold" keeps the last reading, and missing = "cut" ends the episode there'


@dataclass(frozen=True)
class Mended:
    kept: np.ndarray  # the rows that remain
    last: np.ndarray  # of those, the ones that end an episode for a reason other than a flag
    idle: np.ndarray  # and the ones that are only an observation
    notes: tuple[str, ...]


def hold(parts: Parts, ends: np.ndarray) -> int:
    """Fills each missing reading from earlier in its episode. Gives how many."""
    rows, starts, count = np.arange(len(ends)), np.append(True, ends[:-1]), 0
    for at, values in enumerate(parts["observations"]):
        if (empty := np.isnan(values)).any():
            parts["observations"][at] = values[np.maximum.accumulate(np.where(empty & ~starts, 0, rows))]
            count += int(empty.sum() - np.isnan(parts["observations"][at]).sum())
    for at, (values, before) in enumerate(zip(parts.get("next_observations", []), parts["observations"], strict=False)):
        parts["next_observations"][at] = np.where(np.isnan(values), before, values)
    return count


def mend(parts: Parts, last: np.ndarray, ended: np.ndarray, labels: Labels, columns: Columns) -> Mended:
    """Leaves no NaN in the kept rows of `parts`. `last` has the breaks of ids and time, and `ended` the flags."""
    empty = {role: _any_empty(columns) for role, columns in parts.items()}
    is_chained, none = "next_observations" in parts, np.zeros(len(last), bool)
    terminated = next((parts[role][0] == 1 for role in ("terminals", "dones") if role in parts), none)
    idle = empty["actions"] & (last | ended)  # nothing is done on a closing row
    # A function that looks at the next row has no reward for a last one, which needs none unless all is over.
    spare = idle | ((last | ended) & ~terminated & bool(columns.reward and not is_chained))
    blind = empty.pop("observations")
    lacking = {role: flags & ~(spare if role == "rewards" else idle) for role, flags in empty.items()}
    if columns.missing is None:
        _refuse({"observations": blind, **lacking}, parts, labels)
    broken = np.any(list(lacking.values()), 0) & ~blind
    idle = (idle | broken) & ~blind
    kept = ~blind & ~(idle & is_chained)

    # A closing row that says how the episode ended, or what that paid, speaks of the step before it.
    joins = np.flatnonzero(idle[1:] & ~broken[1:] & kept[:-1] & ~idle[:-1] & ~last[:-1])
    payouts = np.nan_to_num(parts["rewards"][0][joins + 1]) * ~ended[joins] * (not columns.reward)
    if payouts.any():
        parts["rewards"] = [parts["rewards"][0] + np.bincount(joins, payouts, len(last))]
    if "action_mask" in parts:  # simulators often allow nothing there
        is_blank = idle & ~np.any([values > 0 for values in parts["action_mask"]], 0)
        parts["action_mask"] = [np.where(is_blank, 1, values) for values in parts["action_mask"]]
    for role in (role for role in parts if role != "observations" and (empty[role].any() or idle.any())):
        parts[role] = [_filled(values, idle, joins, role, is_chained) for values in parts[role]]
    last = last | idle | np.append(~kept[1:], False)
    notes = {"rows left out for a missing reading": blind.sum(), "steps left out for an empty cell": broken.sum()}
    notes["rewards of a last row with no action, added to the step before"] = np.count_nonzero(payouts)
    return Mended(kept, last[kept], idle[kept], tuple(f"{text}: {count:,}" for text, count in notes.items() if count))


def _any_empty(columns: list[np.ndarray]) -> np.ndarray:
    return np.any([np.isnan(values) for values in columns], 0)


def _refuse(lacking: dict[str, np.ndarray], parts: Parts, labels: Labels) -> None:
    for role, flags in lacking.items():
        if flags.any():
            row = int(flags.argmax())
            at = next(at for at, values in enumerate(parts[role]) if np.isnan(values[row]))
            hint = MISSING_HINT if "observations" in role else '; in --columns, missing = "cut" ends the episode there'
            raise InputError(
                f"{labels.row(row)}, column {labels.column(role, (), (at,))}: the cell is empty, or not a number{hint}"
            )


def _filled(values: np.ndarray, idle: np.ndarray, joins: np.ndarray, role: str, is_chained: bool) -> np.ndarray:
    empty = np.isnan(values)
    if role not in FLAGS:  # any value that occurs is legal, and changes no range
        return np.where(empty, values[empty.argmin()] if not empty.all() else 0, values)
    values = np.nan_to_num(values)
    either = np.maximum(values[joins], values[joins + 1])
    values[idle] = 0
    values[joins] = either * is_chained
    values[joins + 1] = either
    return values
