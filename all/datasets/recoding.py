"""Re-encodes a log with the columns, labels and offsets of the dataset that a policy was trained on."""

from dataclasses import replace

import numpy as np
from gymnasium import Space

from all.core import InputError
from all.core.spaces import all_choices
from all.core.tree import Tree
from all.datasets.log import Field, Labels, Log
from all.datasets.names import listed, matched
from all.datasets.schema import Schema, columns_from, decoded, encoded, entry_names, spread


def recoded(log: Log, schema: Schema) -> Log:
    sides = zip(log.fields, (schema.observations, schema.actions), strict=True)
    (own, wanted), (own_actions, wanted_actions) = ((own, wanted or _raw(own)) for own, wanted in sides)
    labels, spaces = replace(log.labels, columns=dict(log.labels.columns), lengths=log.lengths), list(log.spaces)
    observations, successors, actions = log.observations, log.successors, log.actions
    if own != wanted:
        # Arrays have no labels, so theirs must be one-hot already.
        own = own or tuple(Field("", each.labels) for each in wanted)
        states = replace(labels, lengths=log.lengths + log.closed)
        observations, successors = (
            None if values is None else _recoded(values, spaces[0], "observations", own, wanted, states)
            for values in (observations, successors)
        )
        labels.columns["observations"], spaces[0] = entry_names(wanted), None
    if own_actions != wanted_actions:
        own_actions = own_actions or tuple(Field("", each.labels if each.is_text else ()) for each in wanted_actions)
        if not any(each.labels for each in wanted_actions):  # words are then only the user's names for 0, 1, ...
            own_actions = tuple(Field(each.name) if each.is_text else each for each in own_actions)
        actions = _recoded(actions, spaces[1], "actions", own_actions, wanted_actions, labels)
        labels.columns["actions"], spaces[1] = [each.name for each in wanted_actions], None
    return replace(
        log,
        observations=observations,
        successors=successors,
        actions=actions,
        labels=labels,
        spaces=(spaces[0], spaces[1]),
        fields=(wanted, wanted_actions),
    )


def with_numbers_of(log: Log, space: Space) -> Log:
    """Numbers such as 0, 50 and 100 stand for an environment's choices only if there are as many. Otherwise they are
    those of its own that the log happens to hold."""
    fields, counts = log.fields[1], all_choices(space)
    own = tuple(
        each if each.is_text or len(each.labels) in (0, count) else Field(each.name)
        for each, count in zip(fields, counts, strict=False)
    )
    if len(fields) != len(counts) or own == fields:
        return log
    actions = _recoded(log.actions, log.spaces[1], "actions", fields, own, replace(log.labels, lengths=log.lengths))
    return replace(log, actions=actions, spaces=(log.spaces[0], None), fields=(log.fields[0], own))


def _raw(fields: tuple[Field, ...]) -> tuple[Field, ...]:
    """A model with no schema of its own saw numbers as they were."""
    return tuple(replace(each, offset=0.0) for each in fields)


def _recoded(
    values: Tree, space: Space | None, role: str, own: tuple[Field, ...], wanted: tuple[Field, ...], labels: Labels
) -> np.ndarray:
    is_spread = role == "observations"
    names = entry_names(own) if is_spread else [each.name for each in own]
    if isinstance(values, np.ndarray):
        entries = list(values.reshape(len(values), -1).T)
    else:
        entries = columns_from(values, space, role, names) if space else []
    order = matched([each.name for each in own], [each.name for each in wanted])
    if order is None or len(entries) != len(names):
        has = listed([each.name for each in own]) if own[0].name else f"{len(entries)} numbers a row"
        needs = listed([each.name for each in wanted]) if wanted[0].name else f"{len(wanted)} columns"
        raise InputError(f"its {role} are {has}, but the policy was trained on {needs}")
    columns, start = [], 0
    for each in own:
        width = len(each.labels) if is_spread and each.labels else 0
        columns.append(decoded(each, np.argmax(entries[start : start + width], 0) if width else entries[start]))
        start += width or 1
    numbers = [encoded(each, columns[at], labels) for each, at in zip(wanted, order, strict=True)]
    return np.column_stack(list(map(spread, wanted, numbers)) if is_spread else numbers)
