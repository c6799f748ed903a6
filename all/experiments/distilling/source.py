"""A tree as plain Python. Users' names get into it only as `repr` gives them, so they stay text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from all.core.spaces import lowest, space_tree
from all.core.tree import Tree, path_name, tree_map
from all.experiments.distilling.tree import Branch, Leaf, Node
from all.presets.run_preset import RunPreset
from all.serving.entries import action_names, entry_paths, entry_spaces, observation_names

_LIMITED = '''

class Limited:
    """Moves each continuous action towards the tree's, by no more than in training."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.last = {{}}

    def __call__(self, observation):
        action = tree(observation)
{moves}
        return {action}

    def towards(self, index, wanted, most):
        last = self.last.get(index, wanted)
        self.last[index] = min(max(wanted, last - most), last + most)
        return self.last[index]


rule = Limited()
'''


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def source_of(tree: Node, preset: RunPreset, remarks: list[str]) -> str:
    """It defines `rule(observation)`, and imports nothing. `remarks` are our own words."""
    limit, paths = preset.change_limit, entry_paths(preset.observation_space)
    inputs = [path_name("observation", path) for path in paths]
    notes = [
        f"  # {name!r}" if name != own else "" for name, own in zip(observation_names(preset), inputs, strict=True)
    ]

    def lines(node: Node, indent: str) -> Iterator[str]:
        if isinstance(node, Branch):
            yield f"{indent}if {inputs[node.entry]} <= {node.threshold!r}:{notes[node.entry]}"
            yield from lines(node.at_most, indent + "    ")
            yield from lines(node.above, indent)
        else:
            entries = _entries(node, preset)
            yield f"{indent}return {entries if limit else _arranged(entries, preset)!r}"

    head = ['"""A decision tree that was fitted to a trained policy.', "", *remarks, '"""', ""]
    if preset.schema and preset.schema.actions:
        head += [f"# The actions are {action_names(preset)!r}.", ""]
    text = "\n".join([*head, "", f"def {'tree' if limit else 'rule'}(observation):", *lines(tree, "    "), ""])
    if not limit:
        return text
    spaces = entry_spaces(preset.action_space)
    places = [place for place, leaf in enumerate(spaces) if isinstance(leaf, Box)]
    moves = [
        f"        action[{place}] = self.towards({place}, action[{place}], {change!r})"
        for place, change in zip(places, limit.changes.tolist(), strict=True)
    ]
    action = _arranged([_Code(f"action[{place}]") for place in range(len(spaces))], preset)
    return text + _LIMITED.format(moves="\n".join(moves), action=repr(action))


def _entries(leaf: Leaf, preset: RunPreset) -> list[Any]:
    """The flat action, in the environment's own values."""
    indices, values, entries = iter(leaf.indices), iter(leaf.values), []

    def add(space: Any) -> None:
        for first in lowest(space).ravel().tolist():
            if not isinstance(space, Box):
                entries.append(first + next(indices))
            else:
                entries.append(next(values) if space.dtype.kind == "f" else round(next(values)))

    tree_map(add, space_tree(preset.action_space))
    return entries


def _arranged(entries: list[Any], preset: RunPreset) -> Tree:
    remaining = iter(entries)

    def shaped(space: Any) -> Any:
        return np.array([next(remaining) for _ in np.ndindex(space.shape)], object).reshape(space.shape).tolist()

    return tree_map(shaped, space_tree(preset.action_space))
