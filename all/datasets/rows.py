"""From a file's steps to the library's rows, in which an episode's last observation is a row of its own."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from all.core import InputError
from all.core.offsets import Offsets
from all.core.spaces import all_choices, choices, leaf_spaces, lowest, require_supported
from all.core.tree import Tree, tree_map, tree_paths
from all.datasets.inference import infer_actions, infer_space, keep_variation
from all.datasets.log import Labels, Log, Spaces
from all.datasets.recoding import recoded, with_numbers_of
from all.datasets.schema import Schema
from all.datasets.steps import positions
from all.datasets.validation import Column, fit


def assemble(
    log: Log, spaces: Spaces, schema: Schema | None = None, amounts: bool = False, offsets: Offsets | None = None
) -> dict[str, Any]:
    """The fields of a `Dataset`, checked against `spaces`, or else the file's own, or else inferred ones."""
    # Without its next observation, an episode's last step is a transition only if it terminated.
    is_left = ~log.terminated if log.idle is None else ~log.terminated | log.idle
    transitions = log.lengths if log.closed or log.successors is not None else log.lengths - is_left
    kept = transitions > 0
    if not kept.any():
        raise InputError("there is no transition: an episode needs two rows, or a last row that is terminated")
    stated_actions = spaces[1]
    if schema:
        log = recoded(log, schema)
        spaces = (
            schema.observation_space if spaces[0] is None else spaces[0],
            schema.action_space if spaces[1] is None else spaces[1],
        )
    elif not offsets:
        log = keep_variation(log, can_shift=spaces[0] is None and log.spaces[0] is None)
    if stated_actions is not None:
        log = with_numbers_of(log, stated_actions)
    step_labels = replace(log.labels, lengths=log.lengths)
    state_labels = replace(log.labels, lengths=log.lengths + log.closed)
    observation_space = _space(spaces[0], log.spaces[0], "observations")
    action_space = _space(spaces[1], log.spaces[1], "actions")
    inferred = []
    if observation_space is None:
        inferred.append("observations")
        observation_space = infer_space(log.observations, "observations", state_labels)
    if action_space is None:
        inferred.append("actions")
        log, action_space = infer_actions(log, step_labels, amounts)
    observations = fit(log.observations, observation_space, "observations", state_labels, offsets)
    actions = fit(log.actions, action_space, "actions", step_labels)
    results = [Column(log.rewards, "rewards", step_labels).scalars()]
    results += [Column(values, f"infos/{key}", step_labels).numbers() for key, values in log.infos.items()]
    extras = _extras(log, observations, action_space, state_labels)

    sizes, ends = transitions[kept] + 1, np.cumsum(log.lengths)[kept]
    last = np.cumsum(sizes) - 1
    steps = np.repeat(ends - log.lengths[kept], sizes) + positions(sizes)  # the step that starts from each row
    done, mask = np.zeros(len(steps), bool), np.ones(len(steps), np.float32)
    done[last], mask[last] = True, ~log.terminated[kept]
    rewards, *infos = results = [values[steps - 1].astype(np.float32, copy=False) for values in results]
    for values in results:
        values[last - sizes + 1] = 0
    actions = _take(actions, steps - done)
    if not log.closed:
        steps[last] = ends - 1
        observations, extras = _take((observations, extras), steps)
    elif not kept.all():
        observations, extras = _take((observations, extras), np.flatnonzero(np.repeat(kept, log.lengths + 1)))
    if "action_mask" in extras:
        _require_legal(actions, action_space, extras["action_mask"] | done[:, None], steps, step_labels)
    if log.successors is not None:
        successors = fit(log.successors, observation_space, "next_observations", step_labels, offsets)
        tree_map(lambda rows, values: rows.__setitem__(last, values[ends - 1]), observations, successors)
        if "action_mask" in extras:
            extras["action_mask"][last] = True  # the file has none for a successor
    notes = log.notes
    if not kept.all():
        notes += (f"episodes too short for a transition: {(~kept).sum():,}",)
    return {
        "observation_space": observation_space,
        "action_space": action_space,
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "done": done,
        "mask": mask,
        "extras": dict(zip(log.infos, infos, strict=True)) | extras,
        "schema": Schema(observation_space, action_space, *log.fields, log.parts),
        "inferred": tuple(inferred),
        "notes": notes,
    }


def _require_legal(actions: Tree, space: Space, legal: np.ndarray, steps: np.ndarray, labels: Labels) -> None:
    """A masked policy gives any other action no probability at all, so it could never learn from one."""
    rows, start = np.arange(len(legal)), 0
    for (path, values), leaf in zip(tree_paths(actions), leaf_spaces(space), strict=True):
        values = values.reshape(len(rows), -1)
        for control, count in enumerate(choices(leaf)):
            allowed = legal[rows, start + values[:, control] - lowest(leaf).flat[control]]
            if not allowed.all():
                row = allowed.argmin()
                raise InputError(
                    f"{labels.row(steps[row])}, column {labels.column('actions', path)}: "
                    f"{values[row, control]} is ruled out by the row's action_mask"
                )
            start += count


def _take(tree: Tree, rows: np.ndarray) -> Tree:
    return tree_map(lambda values: values.take(rows, axis=0), tree)


def _space(wanted: Space | None, stated: Space | None, role: str) -> Space | None:
    space = stated if wanted is None else wanted
    if space is None:
        return None
    require_supported(space, role)
    if role == "actions" and stated is not None and bool(all_choices(stated)) != bool(all_choices(space)):
        raise InputError(f"its actions are {type(stated).__name__}, but {type(space).__name__} actions are needed")
    return space


def _extras(log: Log, observations: Tree, action_space: Space, labels: Labels) -> dict[str, np.ndarray]:
    extras = {}
    counts = all_choices(action_space)
    observed = observations.get("action_mask") if isinstance(observations, dict) else None
    masks = log.extras.get("action_mask", observed)
    if counts and isinstance(masks, np.ndarray):
        legal = Column(masks, "action_mask", labels).numbers().reshape(len(masks), -1) != 0
        if legal.shape[1] != sum(counts):
            raise InputError(f"action_mask has {legal.shape[1]} entries a row, but there are {sum(counts)} choices")
        stuck = np.asarray(~np.logical_or.reduceat(legal, np.cumsum([0, *counts[:-1]]), axis=1).all(axis=1))
        if log.closed:  # nothing is chosen on a last row, and environments often allow nothing there
            last = np.cumsum(log.lengths + 1) - 1
            legal[last[stuck[last]]], stuck[last] = True, False
        if stuck.any():
            raise InputError(f"{labels.row(int(stuck.argmax()))}, column action_mask: no action is legal")
        extras["action_mask"] = legal
    if "lives" in log.extras:
        extras["lives"] = Column(log.extras["lives"], "lives", labels).scalars().astype(np.int64)
    return extras
