"""From a table's columns to steps."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from all.core import InputError
from all.core.tree import Tree
from all.datasets.clock_changes import without_clock_changes
from all.datasets.columns import Columns
from all.datasets.log import Field, Labels, Log, Spaces
from all.datasets.names import WIDE, abridged, find, plain
from all.datasets.ordering import Arrangement, Clock, arrange
from all.datasets.schema import TRUTH, Schema, entry_names, folded, spread
from all.datasets.steps import FLAGS, as_episodes
from all.datasets.tables.cells import Cells
from all.datasets.tables.missing import MISSING_HINT, Parts, hold, mend
from all.datasets.tables.rewards import computed_rewards
from all.datasets.tables.table import Table, load_table
from all.datasets.tables.times import arranged, clocks
from all.datasets.tables.unused import require_no_ends, require_no_feature, require_one_source

_log = logging.getLogger(__name__)


def read_table(
    source: Path | pd.DataFrame,
    columns: Columns,
    max_episode_steps: int | None,
    info_keys: Collection[str],
    spaces: Spaces,
    schema: Schema | None,
    amounts: bool,
) -> Log:
    table = load_table(source, columns, schema, info_keys)
    fields = _fields(table, columns, spaces, schema, amounts)
    table = _with_masks_in_order(table, fields[1])
    parts = _numbers(table, fields, columns)
    names = {role: [table.header[at] for at in positions] for role, positions in table.parts.items()}
    labels = replace(table.rows, columns={**names, "infos": [table.header[at] for at in table.infos.values()]})
    ended = np.zeros(len(parts["actions"][0]), bool)
    for role in parts.keys() & FLAGS:
        ended |= parts[role][0] == 1
    arrangement = _arrange(table, columns, ended, labels)
    order, last = arrangement.order, arrangement.last
    if order is not None:
        labels, ended = _take(parts, labels, order), ended[order]
    _ask(table, order, last | ended, is_open=spaces[0] is None and schema is None)
    if arrangement.clock and not table.named.keys() & {"time", "episodes"} and "episodes" not in table.parts:
        require_one_source([table.head[at] for at in (*table.unused, *table.parts["observations"])], arrangement.clock)

    notes = [*table.notes, *arrangement.notes()]
    if table.times and not arrangement.clock:
        passed = ", ".join(dict.fromkeys(table.cells[at].name for candidate in table.times for at in candidate))
        notes.append(f"rows keep the file's order, since no time passes within an episode in {passed}")
    if len(labels.files) > 1 and not (arrangement.clock or last[:-1].any() or "next_observations" in table.parts):
        closing = _last_in_files(labels)
        if not (ended & ~closing).any():  # or else they are parts of one log, which may be cut anywhere
            last = last | closing
            notes.append("each file is an episode, since no id or time joins them")
    if columns.missing == "hold" and (held := hold(parts, last | ended)):
        notes.append(f"missing readings held from the row before: {held:,}")
    if columns.reward:
        parts["rewards"] = [computed_rewards(*columns.reward, table, order, fields[0], parts["observations"])]
        labels.columns["rewards"] = [f"reward (from {columns.reward[1]})"]
    named = {role: names for role, names in table.named.items() if names and role not in ("observations", "actions")}
    keys = list(table.infos)
    del table, order, arrangement
    mended = mend(parts, last, ended, labels, columns)
    if not mended.kept.any():
        raise InputError("every row lacks a value")
    if not mended.kept.all():
        labels = _take(parts, labels, mended.kept)

    given: dict[str, Tree] = {"infos": dict(zip(keys, parts.pop("infos", []), strict=True))}
    for role in list(parts):
        if "observations" in role:
            parts[role] = list(map(spread, fields[0], parts[role]))
            labels.columns[role] = entry_names(
                [replace(a, name=b) for a, b in zip(fields[0], names[role], strict=True)]
            )
        given[role] = np.column_stack(parts.pop(role)) if role in WIDE else parts.pop(role)[0]
    log = as_episodes(given, mended.last, labels, None if "episodes" in names else max_episode_steps, mended.idle)
    return replace(log, fields=fields, parts=named, notes=(*notes, *mended.notes))


def _fields(
    table: Table, columns: Columns, spaces: Spaces, schema: Schema | None, amounts: bool
) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
    """Labels are the user's, or else the schema's, or else the column's own words, unless a space is given."""
    listed = {plain(name): tuple(labels) for name, labels in columns.categories.items()}
    sides = table.parts["observations"], table.parts["actions"]
    if odd := [name for name in columns.categories if not set(find(table.header, [name])) & {*sides[0], *sides[1]}]:
        raise InputError(f"categories in --columns has {odd[0]!r}, which is no column of the observation or the action")

    has_space = "action_low" in columns.limits or isinstance(columns.limits.get("action_choices"), list)
    if has_space and len(sides[1]) == 1 and plain(name := table.header[sides[1][0]]) in listed:
        raise InputError(f"in --columns, give {name} either categories, or action_choices, or bounds, but only one")

    def field(side: int, index: int, cells: Cells) -> Field:
        known = (schema.observations, schema.actions)[side] if schema else ()
        if labels := listed.get(plain(cells.name), columns.words if side else ()):
            return Field(cells.name, labels)
        if known and known[0].name:
            return Field(cells.name, known[index].labels if known[index].is_text else ())
        is_limited = any(key.startswith(("observation", "action")[side]) for key in columns.limits)
        words = () if schema or spaces[side] is not None or is_limited else cells.words()
        if words and not side and "next_observations" in table.parts:  # a terminal state may be only there
            later = table.cells[table.parts["next_observations"][index]].words()
            words = tuple(word for _, word in sorted({folded(word): word for word in (*later, *words)}.items()))
        truths = [TRUTH.get(folded(word)) for word in words]
        # Yes and no are 1 and 0. A lone action keeps its words, to answer with.
        if None not in truths and not (side and len(sides[1]) == 1 and truths == [0, 1] and not amounts):
            return Field(cells.name)
        return Field(cells.name, words)

    observations, actions = (
        tuple(field(side, index, table.cells[at]) for index, at in enumerate(sides[side])) for side in (0, 1)
    )
    return observations, actions


def _with_masks_in_order(table: Table, actions: tuple[Field, ...]) -> Table:
    """Columns such as `action_mask_sell` or `can_sell` go with the actions that they name."""
    masks, labels = table.parts.get("action_mask", []), [plain(str(x)) for each in actions for x in each.labels]
    words = [plain(table.header[at]).split("_") for at in masks]
    own = ("_".join(word for word in name if not all(word in other for other in words)) for name in words)
    by_label = dict(zip(own, masks, strict=True))
    if not masks or sorted(by_label) != sorted(labels) or not actions[0].is_text:
        return table
    return replace(table, parts=table.parts | {"action_mask": [by_label[label] for label in labels]})


def _numbers(table: Table, fields: tuple[tuple[Field, ...], tuple[Field, ...]], columns: Columns) -> Parts:
    choices = "the action_choices" if columns.words else "its categories"

    def numbers(role: str, index: int, cells: Cells) -> np.ndarray:
        if role in FLAGS:
            return cells.flags(table.mark)
        if role not in ("observations", "next_observations", "actions"):
            return cells.numbers(table.mark)
        if labels := fields[role == "actions"][index].labels:
            return cells.places(labels, table.mark, choices if role == "actions" else "its categories")
        key = "action_choices" if role == "actions" and len(fields[1]) == 1 else f'categories."{cells.name}"'
        values = cells.numbers(table.mark, f"; if the column holds labels, {key} = [...] in --columns lists them")
        if role == "observations" and not (columns.missing or cells.is_numeric):
            cells.refuse(np.isnan(values) & cells.values.notna().to_numpy(), f"is not a number{MISSING_HINT}")
        return values

    wanted = {**table.parts, "infos": list(table.infos.values()), "episodes": []}
    return {
        role: [numbers(role, index, table.cells[at]) for index, at in enumerate(positions)]
        for role, positions in wanted.items()
        if positions
    }


def _arrange(table: Table, columns: Columns, ended: np.ndarray, labels: Labels) -> Arrangement:
    ids = np.zeros(len(ended), int)
    for index, at in enumerate(table.parts.get("episodes", [])):
        own = table.cells[at].ids()
        ids = np.unique(ids.astype(int) * (own.max() + 1) + own, return_inverse=True)[1] if index else own
    candidates = [[table.cells[at] for at in candidate] for candidate in table.times]
    readings = clocks(candidates, replace(columns, time=table.named.get("time")), table.mark, ids)
    is_chained = "next_observations" in table.parts

    def by(clock: Clock | None) -> Arrangement:
        steady = clock and without_clock_changes(clock, ids, labels)
        return arrange(ids, ended, labels, columns.interleaved, steady, is_chained)

    return arranged(readings, by)


def _last_in_files(labels: Labels) -> np.ndarray:
    assert labels.rows is not None
    return np.diff(np.searchsorted([start for _, start in labels.files], labels.rows, "right"), append=0) != 0


def _take(parts: Parts, labels: Labels, rows: np.ndarray) -> Labels:
    for role in parts:
        parts[role] = [values[rows] for values in parts[role]]
    assert labels.rows is not None
    return replace(labels, rows=labels.rows[rows])


def _ask(table: Table, order: np.ndarray | None, ends: np.ndarray, is_open: bool) -> None:
    """Refuses unused columns that look important. Features are checked only if nothing else has settled them."""
    require_no_ends([table.cells[at] for at in table.watched], order, ends, {*table.parts, *table.named}, table.mark)
    if table.unused and "observations" not in table.named:
        if is_open:
            require_no_feature([table.head[at] for at in table.unused], table.mark)
        _log.warning("These columns are not used: %s.", abridged([table.header[at] for at in table.unused]))
