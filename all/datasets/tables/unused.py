"""Unused columns that look like features, ids or end flags. Dropping one silently would misread the log."""

import json
import re
from collections.abc import Sequence

import numpy as np

from all.core import InputError
from all.datasets.names import END, plain
from all.datasets.ordering import Clock
from all.datasets.schema import TRUTH, folded
from all.datasets.tables.cells import Cells
from all.datasets.tables.stamps import DAY

KEY = re.compile(
    r"(ep|episode|trial|run|batch|lot|session|game|rollout|traj\w*|machine|unit|line|device|asset|env|patient|user)"
    r"(_?(id|no|num|number|name|index))?"
)
BOOKKEEPING = re.compile(
    r"(actions?|rewards?|infos?|episode|total|cumulative|behaviou?r|policy|log|is|next|unnamed:)[_./].*"
    r"|(.*_)?(id|index|idx|row|no|number|count|seed|version|step|steps|time|timestamp|date|prob|probability|at)"
    r"|t|ts|returns?|logp|logprob|propensity|value|q|advantage|cost|success|discount|epsilon|weight|notes?|comments?|remarks?|"
)


def is_flag(cells: Cells) -> bool:
    return all(folded(cell) in (*TRUTH, "0", "1") for cell in cells.values.dropna().unique()[:10])


def is_watched(head: Cells) -> bool:
    """Whether the whole column is needed to tell."""
    return bool(KEY.fullmatch(plain(head.name))) or (is_flag(head) and (head.values.notna().any() or _ends(head.name)))


def require_no_feature(unused: Sequence[Cells], mark: str) -> None:
    """`unused` need have only the first rows."""
    names = []
    for cells in unused:
        name = plain(cells.name)
        numbers, bad = cells.parsed(mark)
        steps = np.diff(numbers[~np.isnan(numbers)])
        is_counter = (steps == 1).all() and numbers[0] in (0, 1) and len(steps) > 1
        if steps.any() and not (bad.any() or is_counter or BOOKKEEPING.fullmatch(name) or KEY.fullmatch(name)):
            names.append(cells.name)
    if names:
        raise InputError(
            f"column {names[0]} looks like a feature, but is not used. In --columns, list it in observation = [...], "
            f"or give ignore = {_quoted(names)}"
        )


def require_no_ends(
    watched: Sequence[Cells], order: np.ndarray | None, last: np.ndarray, parts: set[str], mark: str
) -> None:
    """`last` has the known ends, in the rows' new `order`, and `parts` are those that the log or the user settled."""
    rows = slice(None) if order is None else order
    knows_how = bool(parts & {"terminals", "dones"})
    for cells in watched:
        name = _quoted(cells.name)
        if KEY.fullmatch(plain(cells.name)):
            codes = cells.distinct[0][rows]
            if "episodes" not in parts and 1 < codes.max() + 1 < len(codes) and np.diff(codes)[~last[:-1]].any():
                raise InputError(
                    f"column {cells.name} looks as if it tells episodes apart, but is not used. In --columns, give "
                    f"episode = {name}, or ignore = [{name}]"
                )
            continue
        numbers, bad = cells.parsed(mark)
        marked = (numbers == 1)[rows]
        if bad.any() or not marked.any() or marked.all() or not np.isin(np.nan_to_num(numbers), (0, 1)).all():
            continue
        is_new = bool((marked & ~last).any())
        if knows_how:
            is_asked = is_new and _ends(cells.name) and not parts & {"timeouts", "episodes"}
        elif "episodes" in parts:
            is_asked = not is_new or _ends(cells.name)
        else:
            is_asked = _ends(cells.name) or not (marked[1:] & marked[:-1]).any()
        if is_asked:
            key = "truncated" if knows_how else "terminated"
            raise InputError(
                f"column {cells.name} looks like a flag that ends episodes, but is not used. In --columns, give "
                f"{key} = {name}{'' if knows_how else ' (truncated, for a time limit)'}, or ignore = [{name}]"
            )


def require_one_source(heads: Sequence[Cells], clock: Clock) -> None:
    """Where each time has a row for each of a few rooms or tanks, those rows are no steps of one episode."""
    if not heads:
        return
    times, moments, rows = np.unique(clock.values[: len(heads[0].values)], return_inverse=True, return_counts=True)
    is_daily = clock.is_calendar and not (times % DAY).any()  # a number may then count the day's periods
    for cells in heads if len(rows) > 2 and np.median(rows) > 1 else ():
        codes, names = cells.distinct
        is_key = len(names) == rows.max() and len(set(zip(moments, codes, strict=True))) == len(codes)
        if is_key and not (is_daily and cells.is_numeric):
            raise InputError(
                f"column {clock.name} has each time once for each {cells.name}. In --columns, give episode = "
                f"{_quoted(cells.name)} if those are separate, or time = {_quoted(clock.name)} if they are steps"
            )


def _ends(name: str) -> bool:
    return bool(END.search(plain(name)))


def _quoted(names: str | list[str]) -> str:
    return json.dumps(names, ensure_ascii=False)
