"""Each column's role, and those columns' cells from every file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from all.core import InputError
from all.datasets.columns import Columns
from all.datasets.log import Labels
from all.datasets.names import NAMES, assign, find, info_columns, listed, matched, plain, require_complete, stem
from all.datasets.schema import Schema
from all.datasets.steps import FLAGS
from all.datasets.tables.cells import Cells, decimal_evidence
from all.datasets.tables.files import open_sheets, within
from all.datasets.tables.sheet import HEAD_ROWS, Sheet
from all.datasets.tables.times import time_columns
from all.datasets.tables.unused import is_watched


@dataclass(frozen=True)
class Table:
    """Columns go by their positions in the header."""

    header: list[str]
    named: dict[str, list[str]]  # by the user, now or for the schema's log
    parts: dict[str, list[int]]
    infos: dict[str, int]
    times: list[list[int]]  # the candidates
    unused: list[int]
    watched: list[int]  # those of them that were read whole
    head: dict[int, Cells]  # the first rows of every column
    cells: dict[int, Cells]
    rows: Labels
    mark: str
    notes: tuple[str, ...]


def load_table(
    source: Path | pd.DataFrame, columns: Columns, schema: Schema | None, info_keys: Collection[str]
) -> Table:
    sheets = open_sheets(source, columns, lambda header: len(_assign(header, columns, schema)[1]))
    header = sheets[0].header
    with within(sheets[0].name):
        named, parts = _assign(header, columns, schema)
        require_complete(header, {role: names for role, names in named.items() if role != "ignore"}, parts)
        parts = _paired(header, parts, named, schema)
        infos = info_columns(header, info_keys)
    worded = [name for name, labels in columns.categories.items() if isinstance(labels[0], str)]
    ids, as_text = parts.get("episodes", []), find(header, worded)
    if columns.words:
        as_text += parts["actions"]
    numeric = [at for positions in parts.values() for at in positions if at not in [*ids, *as_text]]
    places = [_places(sheet, header, parts, columns, schema) for sheet in sheets]
    for sheet, own in zip(sheets, places, strict=True):
        written = (row[own[at]].strip() for row in sheet.sample for at in numeric if own[at] < len(row))
        sheet.decimal = columns.decimal or decimal_evidence(written)[0]
    everything = range(len(header))
    head = _gather(sheets, places, everything, [], HEAD_ROWS)[0]

    used = {*infos.values(), *(at for positions in parts.values() for at in positions)}
    used_or_ignored = {*used, *find(header, [name for name in named.get("ignore", []) if name != "*"])}
    free = [at for at in everything if header[at] and at not in used_or_ignored]
    has_ends = bool(parts.keys() & {"episodes", "next_observations", *FLAGS})
    if "time" in named:
        times = [find(header, named["time"])] if named["time"] else []
    else:
        times = time_columns(
            head, [*free, *(at for at in everything if not header[at])], parts["observations"], has_ends
        )
    timed = {at for candidate in times for at in candidate}
    unused = [] if "*" in named.get("ignore", []) else [at for at in free if at not in timed]
    watched = [at for at in unused if is_watched(head[at])]
    if columns.time_format:
        as_text += timed
    wanted = everything if columns.reward else sorted(used | timed | set(watched))
    # Text is slow to read, but an id of 1.10 is not 1.1. So ids are numbers only if they all turn out to be whole.
    counted = [at for at in ids if head[at].are_whole]
    cells, labels = _gather(sheets, places, wanted, [*as_text, *{*ids} - {*counted}], None)
    if not all(cells[at].are_whole for at in counted):
        cells, labels = _gather(sheets, places, wanted, [*as_text, *ids], None)
    mark = _decimal_mark(sheets, [cells[at] for at in [*numeric, *infos.values()]])
    notes = tuple(note for sheet in sheets for note in sheet.notes)
    return Table(header, named, parts, infos, times, unused, watched, head, cells, labels, mark, notes)


def _assign(
    header: list[str], columns: Columns, schema: Schema | None
) -> tuple[dict[str, list[str]], dict[str, list[int]]]:
    named = {}
    if schema:
        sides = {"observations": schema.observations, "actions": schema.actions}
        known = {**schema.parts, **{role: [each.name for each in fields] for role, fields in sides.items()}}
        for role, names in known.items():
            if names and (role == "ignore" or all(name and find(header, [name]) for name in names)):
                named[role] = names
    named |= columns.names
    if columns.time is not None:
        named["time"] = columns.time
    if columns.ignore:
        named["ignore"] = columns.ignore
    return named, assign(header, {role: named[role] for role in NAMES if role in named}, named.get("ignore", []))


def _paired(
    header: list[str], parts: dict[str, list[int]], named: dict[str, list[str]], schema: Schema | None
) -> dict[str, list[int]]:
    """With columns in the order of the schema's, and next observations in that of the observations."""
    parts = dict(parts)
    for role, fields in [("observations", schema.observations), ("actions", schema.actions)] if schema else []:
        if fields and fields[0].name:
            wanted, by_place = [each.name for each in fields], role in named or (role, len(fields)) == ("actions", 1)
            parts[role] = _in_order_of(wanted, header, parts[role], by_place, role, "the policy was trained on")
    if (role := "next_observations") in parts:
        wanted = [header[at] for at in parts["observations"]]
        is_numbered = all(stem(header[at]).isdigit() for at in parts[role])
        by_place = role in named or is_numbered or len(wanted) == 1
        parts[role] = _in_order_of(wanted, header, parts[role], by_place, role, "the observation is")
    return parts


def _in_order_of(
    wanted: list[str], header: list[str], positions: list[int], by_place: bool, role: str, source: str
) -> list[int]:
    names = [header[at] for at in positions]
    order = matched(names, wanted)
    if order is None or not (by_place or set(map(stem, names)) == set(map(stem, wanted))):
        raise InputError(
            f"its {role} are {listed(names)}, but {source} {listed(wanted)}. In --columns, {NAMES[role][0]} = [...] "
            "lists the columns for those, in that order"
        )
    return [positions[at] for at in order]


def _places(
    sheet: Sheet, header: list[str], parts: dict[str, list[int]], columns: Columns, schema: Schema | None
) -> dict[int, int]:
    """Where a file has the first file's columns."""
    if sheet.header == header:
        return {at: at for at in range(len(header))}
    own = {plain(name): at for at, name in enumerate(sheet.header)}
    ours = {plain(header[at]) for positions in parts.values() for at in positions}
    with within(sheet.name):
        named, found = _assign(sheet.header, columns, schema)
        named.pop("ignore", None)
        require_complete(sheet.header, named, found)
        if odd := ours ^ {plain(sheet.header[at]) for positions in found.values() for at in positions}:
            raise InputError(f"column {min(odd)} is in some of the folder's files, but not in all")
    return {at: own[plain(name)] for at, name in enumerate(header) if name and plain(name) in own}


def _gather(
    sheets: list[Sheet], places: list[dict[int, int]], wanted: Sequence[int], as_text: list[int], rows: int | None
) -> tuple[dict[int, Cells], Labels]:
    pieces, files, start = [], [], 0
    for sheet, own in zip(sheets, places, strict=True):
        present = [at for at in wanted if at in own]
        with within(sheet.name):
            piece = sheet.read([own[at] for at in present], [own[at] for at in as_text if at in own], rows)
        if len(piece):
            pieces.append(piece.set_axis(present, axis=1).set_axis(piece.index + start))
            files.append((sheet.name, start))
            start = pieces[-1].index[-1] + 1
        if rows and sum(map(len, pieces)) >= rows:
            break
    if not pieces:
        raise InputError("there are no rows below its header")
    whole = pd.concat(pieces).reindex(columns=list(wanted))
    labels = Labels(rows=np.asarray(whole.index, np.int32), files=tuple(files) if sheets[0].name else ())
    columns = whole.reset_index(drop=True).items()
    names = [name or str(number) for number, name in enumerate(sheets[0].header, 1)]
    return {at: Cells(names[at], values, labels) for at, values in columns}, labels


def _decimal_mark(sheets: list[Sheet], numeric: list[Cells]) -> str:
    known, usual = {sheet.decimal for sheet in sheets} - {None}, {sheet.usual_decimal for sheet in sheets}
    if len(known) == 1:
        return str(known.pop())
    found = [(cells, *decimal_evidence(cells.text[cells.text.str.contains("[.,]")])) for cells in numeric]
    if settled := [mark for _, mark, _ in found if mark]:
        return settled[0]
    for cells, _, ambiguous in found:
        if ambiguous and usual != {"," if "," in ambiguous else "."}:
            problem = 'could be thousands or a fraction; in --columns, decimal = "," or "." says which mark is decimal'
            row = cells.spread(cells.text.reindex(cells.distinct[1].index) == ambiguous) == 1
            raise InputError(f"{cells.place(int(row.argmax()))}: {ambiguous} {problem}")
    return "," if usual == {","} else "."
